/*
 * Acquire and release from the thread's magazine, with the code of slabd-inline.h. Whatever is
 * unusual, from an empty magazine to a bad handle, falls into slow.c, which assumes nothing.
 */
#include <inttypes.h>

#include "client/lib/alloc/magazine.h"
#include "client/lib/alloc/slow.h"
#include "client/lib/attach/attachment.h"
#include "client/lib/debug/debug.h"
#include "client/lib/link/deadline.h"

static ALWAYS_INLINE int acquire(slabd_cache *cache, struct slabd_object *ret,
				 enum patience patience, int timeout_ms)
{
	return likely(slabd_acquire_3(cache, ret))
		       ? 0
		       : acquire_slowly(cache, 0, ret, patience, timeout_ms, CALLER);
}

static NEVER_INLINE int acquire_size_slowly(slabd_cache *cache, size_t size,
					    struct slabd_object *ret, enum patience patience,
					    int timeout_ms, const void *caller)
{
	/* In a forked child, another thread may be attaching, and so writing the geometry. */
	const int r = attachment_ensure(cache);

	if (unlikely(r < 0))
		return r;
	if (unlikely(size - 1 >= cache->view.geometry.object_size))
		return size_refuse(cache, size);
	return acquire_slowly(cache, size, ret, patience, timeout_ms, caller);
}

static ALWAYS_INLINE int acquire_size(slabd_cache *cache, size_t size, struct slabd_object *ret,
				      enum patience patience, int timeout_ms)
{
	return likely(slabd_acquire_size_3(cache, size, ret))
		       ? 0
		       : acquire_size_slowly(cache, size, ret, patience, timeout_ms, CALLER);
}

/* As the inline release, but also for a lease. */
static ALWAYS_INLINE int release(slabd_cache *cache, slabd_handle handle)
{
	struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	const uint32_t index = handle_index(handle);
	struct slabd_class_3 *use = slabd_class_at_3(thread, index);
	uint64_t word;

	if (unlikely(!use))
		return release_slowly(cache, handle, CALLER);
	word = word_peek((atomic_word *)&thread->words[index]);
	if ((likely(word == ((handle & -SLABD_GENERATION_3) | use->held)) ||
	     (word_is_leased_by(word, handle, slot_of(use->held)) &&
	      !atomic_load_explicit(&deadlines_are_used, memory_order_relaxed))) &&
	    likely(slabd_push_3(cache, use, use->releases_to, 0, &thread->words[index], handle)))
		return 0;
	return release_slowly(cache, handle, CALLER);
}

int slabd_acquire(slabd_cache *cache, struct slabd_object *ret)
{
	return acquire(cache, ret, WAIT_FOR_GROWTH, 0);
}

int slabd_try_acquire(slabd_cache *cache, struct slabd_object *ret)
{
	return acquire(cache, ret, WAIT_FOR_NOTHING, 0);
}

int slabd_acquire_wait(slabd_cache *cache, int timeout_ms, struct slabd_object *ret)
{
	return timeout_check(timeout_ms) ?: acquire(cache, ret, WAIT_FOR_RELEASE, timeout_ms);
}

int slabd_acquire_size(slabd_cache *cache, size_t size, struct slabd_object *ret)
{
	return acquire_size(cache, size, ret, WAIT_FOR_GROWTH, 0);
}

int slabd_acquire_size_wait(slabd_cache *cache, size_t size, int timeout_ms,
			    struct slabd_object *ret)
{
	return timeout_check(timeout_ms)
		       ?: acquire_size(cache, size, ret,
				       timeout_ms ? WAIT_FOR_RELEASE : WAIT_FOR_NOTHING,
				       timeout_ms);
}

int slabd_release(slabd_cache *cache, slabd_handle handle)
{
	return release(cache, handle);
}

/* Pops up to so many with one look at the gate. Returns how many. */
static ALWAYS_INLINE size_t acquire_run(slabd_cache *cache, struct slabd_object *ret, size_t wanted)
{
	const struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	const struct slabd_class_3 *use = &thread->plain;
	const uint32_t count =
		use->keeps && use->capacity && cache->is_simple ? magazine_held_count(use) : 0;
	const uint64_t held = use->held, stride = use->stride, size = thread->object_size,
		       gap = thread->slab_gap;
	const uint32_t slab_shift = thread->slab_shift;
	atomic_word *const words = cache->view.words;
	char *const objects = thread->objects;
	const atomic_word *top;

	if (unlikely(count - 1 >= use->capacity))
		return 0;
	wanted = MIN(wanted, count);
	if (unlikely(!slabd_commit_3(use->magazine, count - wanted, use->is_fenced))) {
		atomic_store(&magazine_of(use)->count, count);
		return 0;
	}
	top = magazine_of(use)->handles + count;
	for (const struct slabd_object *end = ret + wanted; ret < end; ret++) {
		const slabd_handle handle = word_peek(--top) + SLABD_GENERATION_3;
		const uint64_t index = handle_index(handle);

		object_acquire_kept(&words[index], handle, held);
		*ret = (struct slabd_object){
			handle, objects + index * stride + (index >> slab_shift) * gap, size
		};
	}
	return wanted;
}

/* The same for pushes, up to the first that is unusual. */
static size_t release_run(slabd_cache *cache, const struct slabd_object *objects, size_t wanted)
{
	struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	struct slabd_class_3 *use = &thread->plain;
	const uint32_t limit = thread->limit, count = use->capacity ? magazine_held_count(use) : 0;
	const uint64_t held = use->held, released = use->released;
	atomic_word *words, *top;
	size_t done = 0;

	if (count >= use->capacity)
		return 0;
	words = cache->view.words;
	top = magazine_of(use)->handles + count;
	for (wanted = MIN(wanted, use->capacity - count); done < wanted; done++) {
		const slabd_handle handle = objects[done].handle;
		const uint64_t generation = handle & -SLABD_GENERATION_3;
		const uint32_t index = handle_index(handle);

		if (unlikely(index >= limit || word_peek(&words[index]) != (generation | held)))
			break;
		atomic_store_explicit(&top[done], handle, memory_order_relaxed);
		object_release_as(&words[index], generation | released);
	}
	if (unlikely(!slabd_commit_3(use->magazine, count + done, use->is_fenced)))
		slabd_flush_3(cache, use);
	return done;
}

/* It makes sure of the stock first, so that a bulk which must fail takes nothing from others. */
static NEVER_INLINE int acquire_bulk_slowly(slabd_cache *cache, struct slabd_object *ret,
					    size_t count, const void *caller)
{
	int r = attachment_ensure(cache);
	size_t done = 0;

	if (r < 0)
		return r;
	if (count > cache->options.limit)
		return fail(ENOSPC, "%zu objects are more than the limit of cache \"%s\", %" PRIu64,
			    count, cache->name, cache->options.limit);
	if (count && !cache->read_only)
		r = search_ensure_stock(cache, cache->view.geometry.classes - 1, count);
	while (r == 0 && done < count) {
		r = acquire_slowly(cache, 0, &ret[done], WAIT_FOR_GROWTH, 0, caller);
		if (r == 0)
			done += 1 + acquire_run(cache, ret + done + 1, count - done - 1);
	}
	if (r < 0)
		slabd_release_bulk(cache, ret, done);
	return r;
}

int slabd_acquire_bulk(slabd_cache *cache, struct slabd_object *ret, size_t count)
{
	const struct slabd_class_3 *use = &slabd_thread_of_3(cache)->plain;

	if (likely(use->capacity && magazine_held_count(use) >= count &&
		   acquire_run(cache, ret, count)))
		return 0;
	return acquire_bulk_slowly(cache, ret, count, CALLER);
}

int slabd_release_bulk(slabd_cache *cache, const struct slabd_object *objects, size_t count)
{
	int error = 0;

	for (size_t i = 0; i < count && (i += release_run(cache, objects + i, count - i)) < count;
	     i++)
		error = release(cache, objects[i].handle) ?: error;
	return error;
}
