/* Acquire and Release for clients without the library: the same transitions, made for them. */
#include <inttypes.h>

#include "daemon/cache/slab.h"
#include "daemon/memory/grow.h"
#include "daemon/methods/methods.h"
#include "daemon/peers/peers.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/refusal.h"
#include "proto/shm/cache/stock.h"
#include "proto/shm/cache/transitions.h"

#define ATTEMPTS_MAX 100

struct search {
	struct stock_request request;
	struct call *call;
	uint32_t class;
	uint64_t found;
	unsigned attempts;
};

static int acquire_try(struct call *call);

static struct search *search_of(const struct call *call)
{
	return call->state;
}

static uint64_t call_peer(const struct call *call)
{
	return field_id(call->parameters, "peer");
}

static int peer_check(struct call *call)
{
	const uint64_t peer = call_peer(call);
	const struct slot_record *record = peer_find(call->cache, peer);

	if (record && !caller_is_user(call->caller, 0) &&
	    !caller_is_user(call->caller, record->uid))
		return fail_access(call->caller, "peer %016" PRIx64 " is another user's", peer);
	if (record && slot_probe(call->cache, slot_of(peer)))
		return 0;
	return fail(ESRCH,
		    "peer %016" PRIx64
		    " is not attached to cache \"%s\"; keep its descriptor open or mapped",
		    peer, call->cache->name);
}

static void search_take(struct call *call, uint32_t index)
{
	const struct cache *cache = call->cache;
	const uint64_t held = held_under(slot_of(call_peer(call)), cache->ledger.header->tick);
	const uint64_t seen = object_acquire(&cache->view.words[index], held);

	if (seen)
		search_of(call)->found = handle_after(seen, index);
}

static int reply_with_object(struct call *call)
{
	const struct view *view = &call->cache->view;
	const uint32_t index = handle_index(search_of(call)->found);
	json_auto_t *handle = id_to_json(search_of(call)->found);
	const uint32_t slab = index >> view->geometry.slab_shift;
	const struct size_class shape = size_class_of(&view->geometry, search_of(call)->class);
	const uint64_t offset = view->geometry.at[ARRAY_OBJECTS] +
				slab_extent(call->cache, slab).offset +
				(index - slab_start(&view->geometry, slab)) * shape.stride;
	json_t *reply = json_pack(
		"{sO sI sI}", "handle", handle, "offset", (json_int_t)offset, "size",
		(json_int_t)(field_integer(call->parameters, "size") ?: (int64_t)shape.size));

	if (!reply)
		object_free(view, index, word_peek(&view->words[index]), CAUSE_NONE);
	return call_reply(call, reply);
}

static uint64_t look_and_take(struct stock_request *request)
{
	struct search *search = container_of(request, struct search, request);
	const struct view *view = &search->call->cache->view;

	for_each_leaf(hinted, view, search->class) {
		for (struct leaf leaf = hinted; leaf.bits && !search->found;) {
			const uint32_t index = leaf_pop(&leaf);

			if (index < slab_stop(view, index >> view->geometry.slab_shift))
				search_take(search->call, index);
		}
		hints_correct(view, hinted);
		if (search->found)
			return 1;
	}
	return 0;
}

/* As the library does when the cache cannot grow. */
static bool room_make(struct call *call)
{
	struct cache *cache = call->cache;

	return !cache_is_destroyed(cache) && search_of(call)->attempts++ < ATTEMPTS_MAX &&
	       (queues_give_way(cache) ||
		failed_give_way(&cache->view, search_of(call)->class, 1, cache_may_punch(cache)));
}

static void wake_to_acquire(struct waiter *waiter, const struct failure *failure)
{
	struct call *call = call_of_waiter(waiter);

	if (failure && !room_make(call))
		request_fail(&call->request, failure);
	else
		call_fail_if(call, acquire_try(call));
}

/* With size classes it leaves the limit to growth, which can make room. */
static int acquire_or_grow(struct call *call)
{
	struct cache *cache = call->cache;
	struct search *search = search_of(call);
	int r;

	search->call = call;
	search->request = (struct stock_request){ search->class, 1, .look = look_and_take };
	do
		r = stock_search(&cache->view, &search->request);
	while (r == -ENOSPC && !has_classes(&cache->view.geometry) && room_make(call));
	if (r == 0)
		return reply_with_object(call);
	if (r == -ENOSPC && !has_classes(&cache->view.geometry)) {
		cache_update_peak(cache, cache->options.limit);
		atomic_fetch_add(&cache->view.header->failed_acquires, 1);
		return fail_at_limit(cache->name, cache->options.limit);
	}
	/* Only a cache that has been scribbled on can go round and round. */
	if (search->attempts++ >= ATTEMPTS_MAX)
		return fail(EBUSY, "cache \"%s\" grew, but no object came free", cache->name);
	grow_if_needed(cache, search->class, call_waiter(call, wake_to_acquire));
	return 0;
}

static int acquire_try(struct call *call)
{
	const struct cache *cache;
	int r = call_find_usable_cache(call) ?: peer_check(call);

	if (r < 0)
		return r;
	cache = call->cache;
	if (call_find_class(call, &search_of(call)->class) < 0)
		return -EINVAL;
	if (options_touch_objects(&cache->options))
		return fail(
			EINVAL,
			"cache \"%s\" writes to its objects at every acquire, which only libslabd can do",
			cache->name);
	return acquire_or_grow(call);
}

int handle_acquire(struct call *call)
{
	return call_allocate_state(call, sizeof(struct search)) ?: acquire_try(call);
}

int handle_release(struct call *call)
{
	const uint64_t handle = field_id(call->parameters, "handle"), peer = call_peer(call);
	const struct view *view;
	int r = call_find_usable_cache(call) ?: peer_check(call);

	if (r < 0)
		return r;
	view = &call->cache->view;
	if (!object_is_held_by(view, handle, peer)) {
		handle_refuse(view, call->cache->name, handle, peer);
		return -ESTALE;
	}
	object_release(&view->words[handle_index(handle)], handle, CAUSE_RELEASED);
	object_announce(view, handle_index(handle));
	return call_reply(call, json_object());
}
