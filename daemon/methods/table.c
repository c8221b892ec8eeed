/* The methods of the protocol. proto/varlink/io.slabd.varlink.in describes them. */
#include <string.h>

#include "daemon/methods/methods.h"
#include "daemon/varlink/service.h"

struct method {
	const char *name;
	int (*handle)(struct call *call);
	struct parameter parameters[6];
	const struct option_table *options;
};

/* clang-format off */
#define REQUIRED(field, kind) { .name = field, .type = PARAMETER_##kind, .required = true }
#define OPTIONAL(field, kind) { .name = field, .type = PARAMETER_##kind }
#define NAME REQUIRED("name", STRING)
#define ID OPTIONAL("id", ID)
#define PEER OPTIONAL("peer", ID)
#define QUEUE REQUIRED("queue", STRING)

static const struct method methods[] = {
	{ "io.slabd.CreateCache", handle_create_cache, { NAME }, .options = &cache_option_table },
	{ "io.slabd.DestroyCache", handle_destroy_cache, { NAME, ID, OPTIONAL("force", BOOL), OPTIONAL("unless_attached", BOOL) } },
	{ "io.slabd.SetCache", handle_set_cache, { NAME }, .options = &cache_option_table },
	{ "io.slabd.Reload", handle_reload },
	{ "io.slabd.ListCaches", handle_list_caches },
	{ "io.slabd.GetCache", handle_get_cache, { NAME, ID, OPTIONAL("map", BOOL) } },
	{ "io.slabd.FindCache", handle_find_cache, { NAME, ID } },
	{ "io.slabd.GetMemory", handle_get_memory },
	{ "io.slabd.ListHolders", handle_list_holders, { NAME, OPTIONAL("older_than_ms", COUNT) } },
	{ "io.slabd.Verify", handle_verify, { NAME, OPTIONAL("clear", BOOL) } },
	{ "io.slabd.Monitor", handle_monitor },
	{ "io.slabd.Attach", handle_attach, { NAME, ID, OPTIONAL("layout", COUNT), OPTIONAL("process", STRING) } },
	{ "io.slabd.Grow", handle_grow, { NAME, ID, PEER, OPTIONAL("objects", COUNT), OPTIONAL("size", COUNT), OPTIONAL("ahead", BOOL) } },
	{ "io.slabd.WatchCache", handle_watch_cache, { NAME, ID, PEER } },
	{ "io.slabd.WakeWatchers", handle_wake_watchers, { NAME, ID, PEER } },
	{ "io.slabd.RecallMagazines", handle_recall_magazines, { NAME, ID, PEER } },
	{ "io.slabd.Shrink", handle_shrink, { OPTIONAL("name", STRING) } },
	{ "io.slabd.Acquire", handle_acquire, { NAME, ID, REQUIRED("peer", ID), OPTIONAL("size", COUNT) } },
	{ "io.slabd.Release", handle_release, { NAME, ID, REQUIRED("peer", ID), REQUIRED("handle", ID) } },
	{ "io.slabd.CreateQueue", handle_create_queue, { NAME, ID, PEER, OPTIONAL("queue", STRING) }, .options = &queue_option_table },
	{ "io.slabd.OpenQueue", handle_open_queue, { NAME, ID, PEER, QUEUE } },
	{ "io.slabd.DestroyQueue", handle_destroy_queue, { NAME, ID, PEER, QUEUE } },
	{ "io.slabd.DropMessages", handle_drop_messages, { NAME, ID, PEER } },
	{ "io.slabd.GetQueue", handle_get_queue, { NAME, ID, QUEUE } },
	{ "io.slabd.ListQueues", handle_list_queues, { OPTIONAL("name", STRING), ID } },
};
/* clang-format on */

static const struct method *method_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (strcmp(methods[i].name, name) == 0)
			return &methods[i];
	return NULL;
}

void methods_serve(struct connection *connection, json_t *message)
{
	const struct method *method;
	const char *name;
	struct call *call = call_begin(connection, message, &name);

	if (!call)
		return;
	method = method_find(name);
	if (!method) {
		service_serve(&call->request, name);
	} else if (request_check(&call->request, method->parameters, method->options)) {
		call->handler = method->handle;
		call_handle(call);
	}
}
