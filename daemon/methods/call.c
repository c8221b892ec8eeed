#include "daemon/methods/call.h"

#include <inttypes.h>

#include "daemon/cache/registry.h"
#include "daemon/memory/shrinker.h"
#include "daemon/peers/peers.h"

static void call_free(struct request *request)
{
	struct call *call = container_of(request, struct call, request);

	list_remove(&call->progress_link);
	if (call->state)
		call->free_state(call->state);
	cache_put(call->cache);
	free(call);
}

struct call *call_begin(struct connection *connection, json_t *message, const char **ret_method)
{
	struct call *call = calloc(1, sizeof(*call));

	if (!call) {
		struct request stand_in;

		if (request_begin(&stand_in, connection, message, NULL))
			request_fail(&stand_in, FAILURE_OF(fail_memory()));
		return NULL;
	}
	list_init(&call->progress_link);
	*ret_method = request_begin(&call->request, connection, message, call_free);
	if (!*ret_method)
		return NULL;
	call->caller = &connection->caller;
	call->parameters = call->request.parameters;
	return call;
}

int call_allocate_state(struct call *call, size_t size)
{
	call->state = calloc(1, size);
	call->free_state = free;
	return call->state ? 0 : fail_memory();
}

int call_reply(struct call *call, json_t *parameters)
{
	return request_reply(&call->request, parameters);
}

void call_fail_if(struct call *call, int result)
{
	if (result < 0)
		request_fail(&call->request, FAILURE_OF(result));
}

struct waiter *call_waiter(struct call *call, void (*wake)(struct waiter *, const struct failure *))
{
	call->waiter.wake = wake;
	return &call->waiter;
}

void call_wake_to_reply(struct waiter *waiter, const struct failure *failure)
{
	struct call *call = call_of_waiter(waiter);

	if (failure)
		request_fail(&call->request, failure);
	else
		call_reply(call, json_object());
}

static void call_wake_from_shrink(struct waiter *waiter, const struct failure *fruitless)
{
	struct call *call = call_of_waiter(waiter);

	call->shrinks = fruitless ? SHRINKS_MAX : call->shrinks + 1;
	call->after_shrink(waiter, NULL);
}

bool call_make_room(struct call *call, uid_t owner, struct need need,
		    void (*wake)(struct waiter *, const struct failure *))
{
	struct account *account = call->shrinks == SHRINKS_MAX ? NULL : account_get(owner);
	const bool begun =
		account &&
		shrinker_make_room(account, need, need,
				   call->cache && !has_classes(&call->cache->view.geometry)
					   ? call->cache
					   : NULL,
				   call_waiter(call, call_wake_from_shrink));

	account_put(account);
	call->after_shrink = wake;
	return begun;
}

void call_set_cache(struct call *call, struct cache *cache)
{
	struct cache *previous = call->cache;

	call->cache = cache_hold(cache);
	cache_put(previous);
}

int call_find_cache(struct call *call)
{
	const char *name = field_string(call->parameters, "name");
	const uint64_t id = field_id(call->parameters, "id");
	struct cache *cache;
	int r = name_check(name);

	if (r < 0)
		return r;
	cache = id ? registry_find_by_id(name, id) : registry_find(name);
	if (id && !cache)
		return fail(
			EIDRM,
			"cache \"%s\" was destroyed, or lost when the daemon stopped; close it, "
			"then create or open it again",
			name);
	if (!cache || !cache_is_ready(cache))
		return fail(ENOENT, "there is no cache named \"%s\"", name);
	call_set_cache(call, cache);
	return 0;
}

int call_find_usable_cache(struct call *call)
{
	int r = call_find_cache(call);

	return r ?: access_check_attach(call->caller, call->cache->name, &call->cache->options);
}

int call_find_own_cache(struct call *call)
{
	int r = call_find_cache(call);

	return r ?: access_check_manage(call->caller, call->cache->name, &call->cache->options);
}

int call_find_attached_cache(struct call *call)
{
	const struct slot_record *record;
	int r = call_find_cache(call);

	if (r < 0)
		return r;
	record = peer_find(call->cache, field_id(call->parameters, "peer"));
	if (record && caller_is_user(call->caller, record->uid))
		return 0;
	return access_check_attach(call->caller, call->cache->name, &call->cache->options);
}

int call_find_class(const struct call *call, uint32_t *ret)
{
	const struct geometry *geometry = &call->cache->view.geometry;
	const bool given = json_is_integer(json_object_get(call->parameters, "size"));
	const uint64_t size =
		given ? (uint64_t)field_integer(call->parameters, "size") : geometry->object_size;

	if (size - 1 >= geometry->object_size)
		return fail(EINVAL,
			    "size must be from 1 to the object_size of cache \"%s\", %" PRIu64,
			    call->cache->name, geometry->object_size);
	*ret = class_for_size(geometry, size);
	return 0;
}

int call_check_can_pass_fds(struct call *call)
{
	if (!call->request.oneway && !connection_has_unread_fds(call->request.connection))
		return 0;
	return fail(EINVAL,
		    "the reply to each Attach or OpenQueue must be read before the next is called");
}
