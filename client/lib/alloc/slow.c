#include "client/lib/alloc/slow.h"

#include <inttypes.h>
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

int size_refuse(const slabd_cache *cache, size_t size)
{
	if (!size)
		return fail(EINVAL, "an object of cache \"%s\" cannot have a size of 0",
			    cache->name);
	return fail(EMSGSIZE, "a size of %zu is above the object_size of cache \"%s\", %" PRIu64,
		    size, cache->name, cache->view.geometry.object_size);
}

int acquire_slowly(slabd_cache *cache, size_t size, struct slabd_object *ret,
		   enum patience patience, int timeout_ms, const void *caller)
{
	struct slabd_class_3 *use;
	struct location location;
	slabd_handle handle;
	uint32_t class;
	int r = attachment_ensure(cache);

	if (unlikely(r < 0))
		return r;
	if (unlikely(cache->read_only))
		return fail(EROFS,
			    "cache \"%s\" was opened read-only, so nothing can be acquired from it",
			    cache->name);
	size = size ?: cache->view.geometry.object_size;
	class = class_for_size(&cache->view.geometry, size);
	use = class_use(cache, class);
	handle = use ? magazine_pop(cache, use) : 0;
	if (!handle && (r = search_for_object(cache, class, patience, timeout_ms, &handle)) < 0)
		return r;
	object_locate(cache, handle_index(handle), &location);
	*ret = (struct slabd_object){ handle, location.data, size };
	return cache->prepares ? object_prepare(cache, ret, location.class->size, caller) : 0;
}

/* As the fast path does, but also into a fenced magazine, and for a lease, which has no tick. */
static ALWAYS_INLINE bool release_into_magazine(slabd_cache *cache, slabd_handle handle)
{
	struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	const uint32_t index = handle_index(handle);
	struct slabd_class_3 *use = slabd_class_at_3(thread, index);
	uint64_t word;

	if (!use || !use->capacity)
		return false;
	word = word_peek(&cache->view.words[index]);
	return (word_is_leased_by(word, handle, slot_of(use->held)) ||
		word_is(word, handle, use->held)) &&
	       slabd_push_3(cache, use, use->magazine, use->is_fenced, &thread->words[index],
			    handle);
}

/* The last ticket leaves the object available, so only a magazine that does not keep can list it.
 */
static void freed_object_list(slabd_cache *cache, uint32_t index, uint32_t class)
{
	struct slabd_class_3 *use = slabd_class_at_3(slabd_thread_of_3(cache), index);
	uint32_t count;

	if (!cache->is_simple || !use || !use->capacity ||
	    magazine_held_count(use) >= use->capacity)
		use = magazine_with_room(cache, class);
	if (!use || use->keeps) {
		object_announce(&cache->view, index);
		return;
	}
	count = magazine_held_count(use);
	atomic_store_explicit(&magazine_of(use)->handles[count],
			      handle_make(word_peek(&cache->view.words[index]), index),
			      memory_order_relaxed);
	if (!slabd_commit_3(use->magazine, count + 1, use->is_fenced))
		slabd_flush_3(cache, use);
}

static int release_borrowed(slabd_cache *cache, slabd_handle handle)
{
	const struct view *view = &cache->view;
	const uint32_t index = place_object(view, handle_index(handle));
	const uint32_t class = class_of_object(view, index); /* while the slab cannot be reaped */
	const bool has_freed = ticket_release(view, handle);

	if (cache->checked)
		checker_given_up(cache, index);
	if (has_freed)
		freed_object_list(cache, index, class);
	/* What is left may be only failed messages, which a waiter can free. */
	else if (unlikely(backlog_is_pending(&view->header->failed)))
		shortage_wake(view);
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
	if (!cache->debugged && !cache->checked &&
	    magazine_with_room(cache, class_of_object(&cache->view, index)) &&
	    release_into_magazine(cache, handle))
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
