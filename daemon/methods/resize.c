/* Grow and Shrink. */
#include <inttypes.h>

#include "daemon/cache/registry.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/demand.h"
#include "daemon/memory/grow.h"
#include "daemon/memory/reap.h"
#include "daemon/methods/methods.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"

/* A Shrink sweeps and then reaps each of its caches in turn. */
struct shrink {
	struct snapshot snapshot;
	size_t next;
	struct call *call;
	struct reap_order order;
};

static void wake_to_grow(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	call_fail_if(call, handle_grow(call));
}

int handle_grow(struct call *call)
{
	const uint64_t objects = field_integer(call->parameters, "objects");
	struct waiter *waiter;
	struct need need;
	uint32_t class;
	struct cache *cache;
	int r = call_find_cache(call);

	if (r < 0)
		return r;
	cache = call->cache;
	/* As with an open file, an attachment outlasts the permission that it was made under. */
	if (!peer_find(cache, field_id(call->parameters, "peer")) &&
	    access_check_attach(call->caller, cache->name, &cache->options) < 0)
		return -EACCES;
	if (objects > cache->options.limit)
		return fail(EINVAL, "objects (%" PRIu64 ") is above limit (%" PRIu64 ")", objects,
			    cache->options.limit);

	if (call_find_class(call, &class) < 0)
		return -EINVAL;
	demand_read_reserves(cache);
	if (json_is_true(json_object_get(call->parameters, "ahead"))) {
		grow_ahead_to(cache, class, objects);
		return call_reply(call, json_object());
	}
	/* A request that cannot be met in full adds nothing. */
	need = grow_need(cache, class, objects);
	if (need.charged && work_is_pending(cache, WORK_GROW) && !call->has_waited) {
		/*
		 * The batch under way has been charged for, and is not yet among the live objects.
		 */
		call->has_waited = true;
		progress_follow(call);
		grow_to(cache, class, 0, call_waiter(call, wake_to_grow));
		return 0;
	}
	if (call_make_room(call, cache->options.owner, need, wake_to_grow))
		return 0;
	if (room_check(cache->account, need) < 0) {
		cache->ledger.counters->declined_growths++;
		return fail(ENOMEM, "cache \"%s\" cannot grow: %s", cache->name, error_last());
	}

	/* Nobody waits for a oneway call, so it need not hold up the connection. */
	waiter = call->request.oneway ? NULL : call_waiter(call, call_wake_to_reply);
	progress_follow(call);
	if (objects)
		grow_to(cache, class, objects, waiter);
	else
		grow_if_needed(cache, class, waiter);
	return waiter ? 0 : call_reply(call, json_object());
}

static void shrink_next(struct waiter *waiter, const struct failure *failure);

static void shrink_swept(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);
	struct shrink *shrink = call->state;

	shrink->order = (struct reap_order){ .waiter.wake = shrink_next, .bytes = UINT64_MAX };
	reap_to_order(call->cache, &shrink->order);
}

static void shrink_next(struct waiter *waiter, const struct failure *failure)
{
	struct shrink *shrink = container_of(waiter, struct shrink, order.waiter);
	struct call *call = shrink->call;

	while (shrink->next < shrink->snapshot.count) {
		struct cache *cache = shrink->snapshot.caches[shrink->next++];

		if (cache_is_ready(cache) && may_attach(call->caller, &cache->options)) {
			call_set_cache(call, cache);
			sweep_request(cache, call_waiter(call, shrink_swept));
			return;
		}
	}
	/* A cache that was destroyed meanwhile is an error only if it was asked for by name. */
	call_wake_to_reply(&call->waiter, field_string(call->parameters, "name") ? failure : NULL);
}

static void shrink_free(void *state)
{
	struct shrink *shrink = state;

	snapshot_free(&shrink->snapshot);
	free(shrink);
}

int handle_shrink(struct call *call)
{
	int r = field_string(call->parameters, "name") ? call_find_usable_cache(call) : 0;
	struct shrink *shrink;

	if (r < 0)
		return r;
	r = call_allocate_state(call, sizeof(*shrink));
	if (r < 0)
		return r;
	shrink = call->state;
	shrink->call = call;
	call->free_state = shrink_free;
	r = snapshot_take(&shrink->snapshot, call->cache);
	if (r == 0)
		shrink_next(&shrink->order.waiter, NULL);
	return r;
}
