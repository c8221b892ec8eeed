#include "client/lib/alloc/slow.h"

#include <string.h>

#include "client/lib/alloc/magazine.h"
#include "client/lib/attach/attachment.h"
#include "client/lib/attach/locate.h"
#include "client/lib/debug/checker.h"
#include "client/lib/debug/debug.h"
#include "client/lib/link/deadline.h"
#include "proto/shm/cache/lease.h"
#include "proto/shm/cache/shortage.h"
#include "proto/shm/cache/ticket.h"

/* It resets the whole object, since a hand-off may pass on more than was asked for. */
static NEVER_INLINE int object_prepare(slabd_cache *cache, const struct slabd_object *object,
				       uint64_t whole_size, const void *caller)
{
	const uint32_t index = handle_index(object->handle);
	const size_t copied = cache->options.prototype_size;

	if (cache->debugged &&
	    debug_acquired(cache, object->handle, whole_size - object->size, caller) < 0)
		return -EUCLEAN;
	/* A red zone begins where the size that was asked for ends. */
	if (cache->options.red_zone)
		whole_size = object->size;
	if (cache->checked)
		checker_taken(cache, index, whole_size);
	memcpy(object->data, cache_prototype(cache), MIN(copied, whole_size));
	if (cache->options.zero && whole_size > copied)
		memset((char *)object->data + copied, 0, whole_size - copied);
	if (cache->checked)
		checker_taken(cache, index, object->size);
	return 0;
}

static NEVER_INLINE int acquire_by_search(slabd_cache *cache, size_t size, struct slabd_object *ret,
					  enum patience patience, int timeout_ms,
					  const void *caller)
{
	struct location location;
	slabd_handle handle;
	int r;

	if (cache->read_only)
		return fail(EROFS,
			    "cache \"%s\" was opened read-only, so nothing can be acquired from it",
			    cache->name);
	r = search_for_object(cache, class_for_size(&cache->view.geometry, size), patience,
			      timeout_ms, &handle);
	if (r < 0)
		return r;
	object_locate(cache, handle_index(handle), &location);
	*ret = (struct slabd_object){ handle, location.data, size };
	return cache->prepares ? object_prepare(cache, ret, location.class->size, caller) : 0;
}

/* If the top of the magazine is of no use, it stays for the search, which deals with every case. */
int acquire_slowly(slabd_cache *cache, size_t size, struct slabd_object *ret,
		   enum patience patience, int timeout_ms, const void *caller)
{
	const struct geometry *geometry = &cache->view.geometry;
	struct magazine *magazine;
	struct location location;
	uint32_t class, index;
	uint64_t seen;
	const int r = attachment_ensure(cache);

	if (unlikely(r < 0))
		return r;
	size = size ?: geometry->object_size;
	if (cache->is_simple || unlikely(cache->read_only))
		return acquire_by_search(cache, size, ret, patience, timeout_ms, caller);
	class = class_for_size(geometry, size);
	magazine = general_magazine_of(cache, class);
	if (unlikely(!magazine->count || magazine->tick != cache_tick(cache)))
		return acquire_by_search(cache, size, ret, patience, timeout_ms, caller);

	index = handle_index(magazine->handles[magazine->count - 1]);
	seen = object_acquire(&magazine->words[index], magazine->held);
	if (unlikely(!seen || !object_locate(cache, index, &location) ||
		     location.class != &cache->classes[class])) {
		if (seen)
			object_release(&magazine->words[index], handle_after(seen, index),
				       CAUSE_NONE);
		return acquire_by_search(cache, size, ret, patience, timeout_ms, caller);
	}
	magazine->count--;
	*ret = (struct slabd_object){ handle_after(seen, index), location.data, size };
	return unlikely(cache->prepares) ? object_prepare(cache, ret, location.class->size, caller)
					 : 0;
}

/*
 * As the fast path does, but also for a class, and for a lease, whose word has no tick to compare.
 */
static ALWAYS_INLINE bool release_into_magazine(slabd_cache *cache, slabd_handle handle)
{
	const uint32_t index = handle_index(handle);
	struct magazine *magazine = magazine_of(cache);
	uint64_t word;

	if (index < magazine->general_limit)
		magazine = general_magazine_of(
			cache, slab_class(&cache->view, index >> cache->view.geometry.slab_shift));
	else if (index >= magazine->limit)
		return false;
	if (unlikely(magazine->count == magazine->capacity))
		return false;
	word = word_peek(&magazine->words[index]);
	if (!word_is(word, handle, magazine->held) &&
	    !(word_is_leased_by(word, handle, slot_of(magazine->held)) &&
	      magazine->tick == cache_tick(cache)))
		return false;
	magazine_push_released(magazine, handle);
	object_release(&magazine->words[index], handle, CAUSE_RELEASED);
	if (waiters_need_telling(magazine->header))
		object_announce(&cache->view, index);
	return true;
}

/* The object's slab must be present. Returns NULL if the thread has no magazines. */
static struct magazine *magazine_with_room(slabd_cache *cache, uint32_t index)
{
	const uint32_t class = slab_class(&cache->view, index >> cache->view.geometry.slab_shift);
	struct magazine stand_in, *magazine = magazine_get(cache, class, &stand_in);

	if (magazine == &stand_in)
		return NULL;
	if (magazine->count == magazine->capacity)
		magazine_make_room(cache, magazine);
	return magazine;
}

static int release_borrowed(slabd_cache *cache, slabd_handle handle)
{
	const struct view *view = &cache->view;
	const uint32_t index = place_object(view, handle_index(handle));
	const bool has_freed = ticket_release(view, handle);
	struct magazine *magazine;

	if (cache->checked)
		checker_given_up(cache, index);
	/* What is left may be only failed messages, which a waiter can free. */
	if (!has_freed && unlikely(backlog_is_pending(&view->header->failed)))
		shortage_wake(view);
	if (!has_freed)
		return 0;
	magazine = atomic_load(&view->header->waiters) ? NULL : magazine_with_room(cache, index);
	if (magazine)
		magazine->handles[magazine->count++] = handle_make(0, index);
	else
		object_announce(view, index);
	return 0;
}

static NEVER_INLINE int release_with_checks(slabd_cache *cache, slabd_handle handle,
					    const void *caller)
{
	const uint32_t index = handle_index(handle);
	int r = attachment_ensure(cache);
	slabd_handle ticket;

	if (r < 0)
		return r;
	ticket = ticket_held_under(&cache->view, handle, cache->peer);
	if (ticket)
		return release_borrowed(cache, ticket);
	r = check_held(cache, handle);
	if (r < 0)
		return r;
	if (magazine_with_room(cache, index) && release_into_magazine(cache, handle))
		return 0;

	if (cache->debugged)
		r = debug_releasing(cache, handle, caller);
	object_release(&cache->view.words[index], handle, CAUSE_RELEASED);
	object_announce(&cache->view, index);
	if (cache->checked)
		checker_given_up(cache, index);
	return r;
}

int release_slowly(slabd_cache *cache, slabd_handle handle, const void *caller)
{
	const int r = likely(release_into_magazine(cache, handle))
			      ? 0
			      : release_with_checks(cache, handle, caller);

	deadline_end(cache, handle);
	return r;
}
