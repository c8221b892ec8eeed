/* Acquire and Release for clients without the library: the same transitions, made for them. */
#include <inttypes.h>

#include "daemon/cache/slab.h"
#include "daemon/memory/grow.h"
#include "daemon/methods/methods.h"
#include "daemon/peers/peers.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/refusal.h"
#include "proto/shm/cache/transitions.h"

#define HINTS_TRIED 64
#define ATTEMPTS_MAX 100

struct search {
	uint32_t class;
	uint64_t found;
	unsigned attempts;
	bool saw_absent;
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

/* The peer may have died and been swept since the call began, so look each time. */
static bool search_take(struct call *call, uint32_t index)
{
	struct cache *cache = call->cache;
	const uint64_t peer = call_peer(call);
	const struct slot_record *record = peer_find(cache, peer);
	uint64_t seen = 0;

	if (record)
		seen = object_acquire(&cache->view.words[index],
				      held_under(slot_of(peer), cache->ledger.header->tick));
	if (seen)
		search_of(call)->found = handle_after(seen, index);
	return seen;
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

static bool search_slab(struct walk *walk, uint32_t slab)
{
	struct call *call = call_of_walk(walk);
	const struct view *view = &walk->cache->view;
	const uint32_t end = slab_stop(view, slab);

	if (slab_class(view, slab) != search_of(call)->class)
		return true;
	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		const enum state state = state_of(word_peek(&view->words[index]));

		search_of(call)->saw_absent |= state == ABSENT;
		if (state == FREE && search_take(call, index)) {
			slab_announce(view, slab);
			return false;
		}
	}
	return true;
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

static void search_end(struct walk *walk)
{
	struct call *call = call_of_walk(walk);
	struct cache *cache = walk->cache;

	if (search_of(call)->found) {
		reply_with_object(call);
	} else if (cache->live_objects < cache->options.limit || search_of(call)->saw_absent) {
		/* Only a cache that has been scribbled on can go round and round. */
		if (search_of(call)->attempts++ < ATTEMPTS_MAX)
			grow_if_needed(cache, search_of(call)->class,
				       call_waiter(call, wake_to_acquire));
		else
			call_fail_if(call, fail(EBUSY, "cache \"%s\" grew, but no object came free",
						cache->name));
	} else if (peer_check(call) < 0) {
		call_fail_if(call, -ESRCH);
	} else if (room_make(call)) {
		call_fail_if(call, acquire_try(call));
	} else {
		cache_update_peak(cache, cache->options.limit);
		atomic_fetch_add(&cache->view.header->failed_acquires, 1);
		call_fail_if(call, fail_at_limit(cache->name, cache->options.limit));
	}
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

	for (int tried = 0; tried < HINTS_TRIED; tried++) {
		const struct leaf leaf = hints_take(&cache->view, search_of(call)->class, 1);
		uint32_t index;

		if (!leaf.bits)
			break;
		index = leaf.first + __builtin_ctzll(leaf.bits);
		if (slab_is_live(cache, index >> cache->view.geometry.slab_shift) &&
		    index < slab_stop(&cache->view, index >> cache->view.geometry.slab_shift) &&
		    search_take(call, index))
			return reply_with_object(call);
	}
	search_of(call)->saw_absent =
		has_classes(&cache->view.geometry) || cache->live_objects < cache->options.limit;
	walk_start(&call->walk, call->cache, TASK_ORDINARY, search_slab, search_end);
	return 0;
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
