/*
 * Acquire and release in a simple cache. An acquire pops the thread's magazine and swaps one word;
 * a release checks that word, stores it and pushes the object back. That code is in slabd-inline.h.
 * Whatever is unusual, from an empty magazine to a bad handle, falls into slow.c, which assumes
 * nothing.
 */
#include <inttypes.h>
#include <slabd-inline.h>

#include "client/lib/alloc/magazine.h"
#include "client/lib/alloc/slow.h"
#include "client/lib/attach/attachment.h"
#include "client/lib/debug/debug.h"
#include "proto/shm/cache/hints.h"

static inline bool magazine_is_current(const struct magazine *magazine)
{
	return magazine->tick ==
	       atomic_load_explicit(&magazine->header->tick, memory_order_relaxed);
}

/* Programs have these compiled in, so a change to any of them makes a new format. */
#define ASSERT_INLINE_FIELD(name)                                                                  \
	_Static_assert(offsetof(struct magazine, name) == offsetof(struct slabd_magazine_3, name), \
		       #name)
ASSERT_INLINE_FIELD(count);
ASSERT_INLINE_FIELD(capacity);
ASSERT_INLINE_FIELD(limit);
ASSERT_INLINE_FIELD(tick);
ASSERT_INLINE_FIELD(held);
ASSERT_INLINE_FIELD(words);
ASSERT_INLINE_FIELD(header);
ASSERT_INLINE_FIELD(objects);
ASSERT_INLINE_FIELD(object_size);
ASSERT_INLINE_FIELD(stride);
ASSERT_INLINE_FIELD(slab_gap);
ASSERT_INLINE_FIELD(slab_shift);
ASSERT_INLINE_FIELD(handles);
_Static_assert(SLABD_RELEASED_3 == (FREE << STATE_SHIFT | CAUSE_RELEASED), "a released word");
_Static_assert(SLABD_STATE_3 == (uint32_t)~TAG_MASK, "the state in a word");

static ALWAYS_INLINE bool acquire_fast(slabd_cache *cache, struct slabd_object *ret)
{
	return slabd_pop_3(slabd_magazine_at_3(cache, slabd_magazine_offset_3), ret);
}

static ALWAYS_INLINE int acquire(slabd_cache *cache, struct slabd_object *ret,
				 enum patience patience, int timeout_ms)
{
	return likely(acquire_fast(cache, ret))
		       ? 0
		       : acquire_slowly(cache, 0, ret, patience, timeout_ms, CALLER);
}

static COLD int size_refuse(const slabd_cache *cache, size_t size)
{
	if (!size)
		return fail(EINVAL, "an object of cache \"%s\" cannot have a size of 0",
			    cache->name);
	return fail(EMSGSIZE, "a size of %zu is above the object_size of cache \"%s\", %" PRIu64,
		    size, cache->name, cache->view.geometry.object_size);
}

static ALWAYS_INLINE int acquire_size(slabd_cache *cache, size_t size, struct slabd_object *ret,
				      enum patience patience, int timeout_ms)
{
	/* In a forked child, another thread may be attaching, and so writing the geometry. */
	const int r = attachment_ensure(cache);

	if (unlikely(r < 0))
		return r;
	if (unlikely(size - 1 >= cache->view.geometry.object_size))
		return size_refuse(cache, size);
	if (!acquire_fast(cache, ret))
		return acquire_slowly(cache, size, ret, patience, timeout_ms, CALLER);
	ret->size = size;
	return 0;
}

static ALWAYS_INLINE int release(slabd_cache *cache, slabd_handle handle)
{
	return likely(slabd_push_3(cache, slabd_magazine_at_3(cache, slabd_magazine_offset_3),
				   handle))
		       ? 0
		       : release_slowly(cache, handle, CALLER);
}

void slabd_announce_3(slabd_cache *cache, slabd_handle handle)
{
	object_announce(&cache->view, handle_index(handle));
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

/* The fast path over and over, with what it looks up kept in registers. Returns how far it got. */
static size_t acquire_run(slabd_cache *cache, struct slabd_object *ret, size_t wanted)
{
	struct magazine *magazine = magazine_of(cache);
	size_t done = 0;

	if (!magazine->count || !magazine_is_current(magazine))
		return 0;

	const struct geometry shape = { .object_size = magazine->object_size,
					.stride = magazine->stride,
					.slab_gap = magazine->slab_gap,
					.slab_shift = magazine->slab_shift };
	const slabd_handle *top = magazine->handles + magazine->count;
	const uint64_t held = magazine->held;
	atomic_word *const words = magazine->words;
	char *const objects = magazine->objects;

	for (wanted = MIN(wanted, magazine->count); done < wanted; done++) {
		const uint32_t index = handle_index(*--top);
		const uint64_t seen = object_acquire(&words[index], held);

		if (unlikely(!seen))
			break;
		ret[done] = (struct slabd_object){ handle_after(seen, index),
						   objects + object_offset(&shape, index),
						   shape.object_size };
	}
	magazine->count = top - magazine->handles;
	return done;
}

static size_t release_run(slabd_cache *cache, const struct slabd_object *objects, size_t count)
{
	struct magazine *magazine = magazine_of(cache);
	const uint32_t limit = magazine->limit;
	const uint64_t held = magazine->held;
	slabd_handle *const top = magazine->handles + magazine->count;
	atomic_word *const words = magazine->words;
	size_t done = 0;

	if (!limit)
		return 0;
	for (count = MIN(count, magazine->capacity - magazine->count); done < count; done++) {
		const slabd_handle handle = objects[done].handle;
		const uint32_t index = handle_index(handle);

		if (unlikely(index >= limit || !word_is(word_peek(&words[index]), handle, held)))
			break;
		object_release(&words[index], handle, CAUSE_RELEASED);
		top[done] = handle_of_next_use(handle);
	}
	magazine->count += done;
	for (size_t i = 0; i < done && waiters_need_telling(magazine->header); i++)
		object_announce(&cache->view, handle_index(top[i]));
	return done;
}

/*
 * Hints may be false, so it makes sure of the rest again whenever it has used them up. In a cache
 * that looks full it first tries for one object, since that failure is remembered.
 */
static NEVER_INLINE int acquire_bulk_slow(slabd_cache *cache, struct slabd_object *ret,
					  size_t count, const void *caller)
{
	int r = attachment_ensure(cache);
	uint32_t largest;
	size_t done = 0;

	if (r < 0)
		return r;
	largest = cache->view.geometry.classes - 1;
	if (count > cache->options.limit)
		return fail(ENOSPC, "%zu objects are more than the limit of cache \"%s\", %" PRIu64,
			    count, cache->name, cache->options.limit);
	if (cache->read_only || search_looks_full(cache)) {
		r = acquire_slowly(cache, 0, ret, WAIT_FOR_GROWTH, 0, caller);
		done = r == 0;
	}
	for (bool is_sure = false; r == 0 && done < count; is_sure = true) {
		if (!is_sure || !hints_count(&cache->view, largest, 1))
			r = search_ensure_stock(cache, largest, count - done);
		if (r == 0)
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
	const size_t done = magazine_of(cache)->count < count ? 0 : acquire_run(cache, ret, count);
	int r;

	if (likely(done == count))
		return 0;
	r = acquire_bulk_slow(cache, ret + done, count - done, CALLER);
	if (r < 0)
		slabd_release_bulk(cache, ret, done);
	return r;
}

int slabd_release_bulk(slabd_cache *cache, const struct slabd_object *objects, size_t count)
{
	int error = 0;

	for (size_t i = 0; i < count && (i += release_run(cache, objects + i, count - i)) < count;
	     i++)
		error = release(cache, objects[i].handle) ?: error;
	return error;
}
