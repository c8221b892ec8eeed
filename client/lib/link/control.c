/* The calls that are requests to the daemon. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "client/lib/attach/attachment.h"
#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"
#include "client/lib/link/options.h"
#include "proto/util/error.h"
#include "proto/varlink/options.h"

/* A prototype can be far larger than a message, so it travels in a file of its own. */
static int prototype_file(const char *bytes, size_t size, int *ret)
{
	struct rlimit limit;

	/* Writing past the limit would end the program with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
		return fail(
			EFBIG,
			"the prototype is larger than this process's limit on file size (ulimit -f)");
	*ret = memfd_create("slabd-prototype", MFD_CLOEXEC);
	if (*ret < 0)
		return fail_system("cannot make a file for the prototype");
	for (size_t done = 0; done < size;) {
		ssize_t written = write(*ret, bytes + done, size - done);

		if (written < 0 && errno != EINTR)
			return fail_system("cannot copy the prototype");
		done += MAX(written, 0);
	}
	return 0;
}

static int request_create(slabd *daemon, const char *name, const struct options *options,
			  const void *prototype, uint64_t *ret_id, bool *ret_created)
{
	NO_CANCELLATION;
	AUTO_CLOSE int fd = -1;
	json_auto_t *parameters = json_pack("{ss}", "name", name), *reply = NULL;
	struct call call = { .method = "io.slabd.CreateCache" };
	int r = parameters ? options_to_json(options, parameters) : fail_memory();

	if (r == 0 && prototype) {
		r = prototype_file(prototype, options->prototype_size, &fd);
		call.fd = &fd;
	}
	if (r < 0)
		return r;

	call.parameters = json_incref(parameters);
	r = link_call(daemon, &call, &reply);
	*ret_id = field_id(json_object_get(reply, "cache"), "id");
	*ret_created = field_is_true(reply, "created");
	return r;
}

/* A cache that we made and cannot map would stand in the way of a try with other options. */
static void create_undo(slabd *daemon, const char *name, uint64_t id)
{
	struct call call = {
		.method = "io.slabd.DestroyCache",
		.parameters = json_pack("{ss so sb}", "name", name, "id", id_to_json(id),
					"unless_attached", true),
	};
	char cause[ERROR_SIZE];

	snprintf(cause, sizeof(cause), "%s", error_last());
	link_call(daemon, &call, NULL);
	error_set("%s", cause);
}

static int cache_create(slabd *daemon, const char *name, const struct slabd_cache_options *options,
			slabd_cache **ret)
{
	struct options wanted;
	const void *prototype;
	slabd_cache *cache;
	bool created = false;
	uint64_t id = 0;
	int r = name_check(name);

	if (r < 0)
		return r;
	r = options_import(&wanted, options);
	if (r < 0)
		return r;
	if (wanted.prototype_size > wanted.object_size && wanted.object_size)
		return options_complete(&wanted) ?: -EINVAL;

	prototype = wanted.prototype_size ? options->prototype : NULL;
	r = request_create(daemon, name, &wanted, prototype, &id, &created);
	if (r < 0)
		return r;
	r = attachment_open(daemon, name, id, false, &cache);
	if (r < 0 && r != -ETIMEDOUT && created)
		create_undo(daemon, name, id);
	if (r < 0)
		return r;
	if (prototype && memcmp(prototype, cache_prototype(cache), wanted.prototype_size) != 0) {
		slabd_cache_close(cache);
		return fail(EEXIST, "cache \"%s\" exists with another prototype", name);
	}
	*ret = cache;
	return 0;
}

/* A temporary cache that we found may go, with its last user, before we have attached. */
int slabd_cache_create(slabd *daemon, const char *name, const struct slabd_cache_options *options,
		       slabd_cache **ret)
{
	const int64_t deadline = now_us() + link_timeout_us(daemon);
	int r;

	do
		r = cache_create(daemon, name, options, ret);
	while (r == -EIDRM && now_us() < deadline);
	return r;
}

int slabd_cache_open_flags(slabd *daemon, const char *name, unsigned flags, slabd_cache **ret)
{
	if (flags & ~SLABD_OPEN_READ_ONLY)
		return fail(EINVAL, "unknown flags %#x for opening a cache",
			    flags & ~SLABD_OPEN_READ_ONLY);
	return name_check(name)
		       ?: attachment_open(daemon, name, 0, flags & SLABD_OPEN_READ_ONLY, ret);
}

int slabd_cache_open(slabd *daemon, const char *name, slabd_cache **ret)
{
	return slabd_cache_open_flags(daemon, name, 0, ret);
}

int slabd_cache_destroy(slabd *daemon, const char *name)
{
	struct call call = { .method = "io.slabd.DestroyCache" };
	int r = name_check(name);

	if (r < 0)
		return r;
	call.parameters = json_pack("{ss}", "name", name);
	r = link_call(daemon, &call, NULL);
	return r == -ENOENT && call.repeated ? 0 : r;
}

int slabd_cache_shrink(slabd *daemon, const char *name)
{
	struct call call = { .method = "io.slabd.Shrink" };
	int r = name ? name_check(name) : 0;

	if (r < 0)
		return r;
	call.parameters = name ? json_pack("{ss}", "name", name) : json_object();
	return link_call(daemon, &call, NULL);
}

int slabd_cache_get_options(slabd_cache *cache, struct slabd_cache_options *ret)
{
	int r = attachment_ensure(cache);

	return r ?: options_export(ret, &cache->options, cache_prototype(cache));
}

static int stats_export(struct slabd_cache_stats *ret, const json_t *fields)
{
	const struct slabd_cache_stats stats = {
		.struct_size = sizeof(stats),
		.padded_size = field_integer(fields, "padded_size"),
		.active_objects = field_integer(fields, "active_objects"),
		.total_objects = field_integer(fields, "total_objects"),
		.slabs = field_integer(fields, "slabs"),
		.resident_bytes = field_integer(fields, "resident_bytes"),
		.attachments = field_integer(fields, "attachments"),
	};

	return struct_export(ret, &stats, "slabd_cache_stats");
}

int slabd_cache_get_stats(slabd_cache *cache, struct slabd_cache_stats *ret)
{
	json_auto_t *reply = NULL;
	struct call call = {
		.method = "io.slabd.GetCache",
		.parameters =
			json_pack("{ss so}", "name", cache->name, "id", id_to_json(cache->id)),
	};
	int r = link_call(cache->daemon, &call, &reply);

	return r ?: stats_export(ret, json_object_get(reply, "cache"));
}

static int call_with_text(slabd *daemon, struct call *call, const char *parameters, json_t **ret)
{
	json_error_t error;

	call->verbatim = true;
	call->parameters = json_loads(parameters ?: "{}", JSON_REJECT_DUPLICATES, &error);
	if (!call->parameters)
		return fail(EINVAL, "the parameters are not JSON: %s", error.text);
	return link_call(daemon, call, ret);
}

int slabd_call(slabd *daemon, const char *method, const char *parameters, char **ret_reply)
{
	json_auto_t *reply = NULL;
	int r = call_with_text(daemon, &(struct call){ .method = method }, parameters, &reply);

	if (r < 0 || !ret_reply)
		return r;
	*ret_reply = wire_encode(reply);
	return *ret_reply ? 0 : fail_memory();
}

struct subscriber {
	int (*each)(const char *reply, void *context);
	void *context;
	int result;
	/* A cancellation must free these. */
	char *text;
	json_t *last_reply;
};

/* The subscriber's own error must not be taken for one of the connection's. */
static int subscriber_deliver(const json_t *reply, void *context)
{
	struct subscriber *subscriber = context;

	free(subscriber->text);
	subscriber->text = wire_encode(reply);
	subscriber->result = subscriber->text
				     ? subscriber->each(subscriber->text, subscriber->context)
				     : fail_memory();
	return subscriber->result ? -ECANCELED : 0;
}

static int subscriber_run(struct subscriber *subscriber, slabd *daemon, const char *method,
			  const char *parameters)
{
	struct call call = { .method = method,
			     .each = subscriber_deliver,
			     .context = subscriber,
			     .interruptible = true };
	int r = call_with_text(daemon, &call, parameters, &subscriber->last_reply);

	if (r == 0)
		r = subscriber_deliver(subscriber->last_reply, subscriber);
	if (r == -EINTR)
		return fail(EINTR, "a signal interrupted %s", method);
	return r == -ECANCELED ? MIN(subscriber->result, 0) : r;
}

static void subscriber_release(void *context)
{
	struct subscriber *subscriber = context;

	free(subscriber->text);
	json_decref(subscriber->last_reply);
}

int slabd_subscribe(slabd *daemon, const char *method, const char *parameters,
		    int (*each)(const char *reply, void *context), void *context)
{
	struct subscriber subscriber = { .each = each, .context = context };
	int r;

	pthread_cleanup_push(subscriber_release, &subscriber);
	r = subscriber_run(&subscriber, daemon, method, parameters);
	pthread_cleanup_pop(true);
	return r;
}

const char *slabd_last_error(void)
{
	return error_last();
}
