/* The verbs that change things. They are silent unless asked for JSON. */
#include "client/cli/verbs.h"
#include "proto/varlink/options.h"

static int change(const struct invocation *invocation, const char *method, json_t *parameters)
{
	json_auto_t *reply = NULL;
	int r = ask(invocation, method, parameters, &reply);

	return r == 0 && invocation->json ? print_json(reply) : r;
}

static json_t *option_parameters(const struct invocation *invocation)
{
	json_auto_t *parameters = cache_parameters(invocation);

	if (!parameters || options_to_json(&invocation->options, parameters) < 0)
		return NULL;
	return json_incref(parameters);
}

int verb_create(const struct invocation *invocation)
{
	return change(invocation, "io.slabd.CreateCache", option_parameters(invocation));
}

int verb_set(const struct invocation *invocation)
{
	return change(invocation, "io.slabd.SetCache", option_parameters(invocation));
}

int verb_reload(const struct invocation *invocation)
{
	return change(invocation, "io.slabd.Reload", json_object());
}

int verb_destroy(const struct invocation *invocation)
{
	json_auto_t *nothing = json_object();
	int r;

	if (invocation->force) {
		json_t *parameters = cache_parameters(invocation);

		json_object_set_new(parameters, "force", json_true());
		return change(invocation, "io.slabd.DestroyCache", parameters);
	}
	/* Unlike a plain call, this knows that a cache may be gone because its first try worked. */
	r = from_library(slabd_cache_destroy(invocation->daemon, invocation->operands[0]));
	return r == 0 && invocation->json ? print_json(nothing) : r;
}

int verb_shrink(const struct invocation *invocation)
{
	return change(invocation, "io.slabd.Shrink",
		      invocation->operand_count ? cache_parameters(invocation) : json_object());
}
