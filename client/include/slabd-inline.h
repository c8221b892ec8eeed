/*
 * slabd_acquire() and slabd_release() without the call, for C99 and C++ under gcc and clang.
 *
 * The arguments, the results and the checks are those of the calls, and the two kinds mix freely.
 * Anything unusual falls back to the call, as does every use of a cache that resets, debugs or has
 * size classes.
 *
 * This code is compiled into the program, so it ties the program to one format of shared memory.
 * The number that ends the other names is that format's. With a library of another format they
 * are undefined, so the program fails to start until it has been built again.
 *
 * Only the last two functions are for use.
 */
#ifndef SLABD_INLINE_H
#define SLABD_INLINE_H

#include <slabd.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A thread's stack of objects that were free when it last saw them. All zeros, it serves nobody. */
struct __attribute__((__may_alias__)) slabd_magazine_3 {
	uint32_t count, capacity, limit, tick;
	uint64_t held;
	uint64_t *words;
	const uint32_t *header; /* the tick, and then whether anybody waits */
	char *objects;
	uint64_t object_size, stride, slab_gap;
	uint32_t slab_shift, for_the_library[5];
	slabd_handle handles[500];
};

/* From any attachment to this thread's magazine in it. */
extern __thread size_t slabd_magazine_offset_3 __attribute__((__tls_model__("initial-exec")));
/* Tells those who wait for an object that this one has been released. */
void slabd_announce_3(slabd_cache *cache, slabd_handle handle);

#define SLABD_INLINE_3 static inline __attribute__((__always_inline__))
#define SLABD_SELDOM_3(condition) __builtin_expect(!!(condition), 0)
/* An object's word has the generation of its handle in the high half, and its state below that. */
#define SLABD_GENERATION_3 (UINT64_C(1) << 32)
#define SLABD_RELEASED_3 UINT64_C(0x20000001)
#define SLABD_STATE_3 UINT64_C(0xe0000000)

SLABD_INLINE_3 struct slabd_magazine_3 *slabd_magazine_at_3(slabd_cache *cache, size_t offset)
{
	return (struct slabd_magazine_3 *)(void *)((char *)cache + offset);
}

/* Returns 0, with nothing changed, if it takes more than one swap of the top object's word. */
SLABD_INLINE_3 int slabd_pop_3(struct slabd_magazine_3 *magazine, struct slabd_object *ret)
{
	const uint32_t count = magazine->count;
	uint64_t *word, seen, generation;
	uint32_t index;

	if (SLABD_SELDOM_3(!count) ||
	    SLABD_SELDOM_3(magazine->tick !=
			   __atomic_load_n(&magazine->header[0], __ATOMIC_RELAXED)))
		return 0;
	index = (uint32_t)magazine->handles[count - 1] - 1;
	word = &magazine->words[index];
	generation = magazine->handles[count - 1] & -SLABD_GENERATION_3;
	seen = (generation - SLABD_GENERATION_3) | SLABD_RELEASED_3;
	/* Only for an object that this thread released is the word known without a look. */
	if (SLABD_SELDOM_3(!generation)) {
		seen = __atomic_load_n(word, __ATOMIC_RELAXED);
		generation = (seen | UINT32_MAX) + 1;
		if (SLABD_SELDOM_3((seen ^ SLABD_RELEASED_3) & SLABD_STATE_3))
			return 0;
	}
	if (SLABD_SELDOM_3(!__atomic_compare_exchange_n(word, &seen, generation | magazine->held, 0,
							__ATOMIC_SEQ_CST, __ATOMIC_RELAXED)))
		return 0;
	magazine->count = count - 1;
	ret->handle = generation + index + 1;
	ret->data = magazine->objects + index * magazine->stride +
		    (index >> magazine->slab_shift) * magazine->slab_gap;
	ret->size = magazine->object_size;
	return 1;
}

/* Returns 0, with nothing changed, unless there is room and the object was taken in this tick. */
SLABD_INLINE_3 int slabd_push_3(slabd_cache *cache, struct slabd_magazine_3 *magazine,
				slabd_handle handle)
{
	const uint32_t index = (uint32_t)handle - 1, count = magazine->count;
	const uint64_t generation = handle & -SLABD_GENERATION_3;
	uint64_t *word;

	if (SLABD_SELDOM_3(index >= magazine->limit) || SLABD_SELDOM_3(count == magazine->capacity))
		return 0;
	word = &magazine->words[index];
	if (SLABD_SELDOM_3(__atomic_load_n(word, __ATOMIC_RELAXED) !=
			   (generation | magazine->held)))
		return 0;
	magazine->handles[count] = handle + SLABD_GENERATION_3;
	magazine->count = count + 1;
	__atomic_store_n(word, generation | SLABD_RELEASED_3, __ATOMIC_RELEASE);
	/* The look for waiters must follow the store. */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	if (SLABD_SELDOM_3(__atomic_load_n(&magazine->header[1], __ATOMIC_RELAXED)))
		slabd_announce_3(cache, handle);
	return 1;
}

SLABD_INLINE_3 int slabd_acquire_inline(slabd_cache *cache, struct slabd_object *ret)
{
	return slabd_pop_3(slabd_magazine_at_3(cache, slabd_magazine_offset_3), ret)
		       ? 0
		       : slabd_acquire(cache, ret);
}

SLABD_INLINE_3 int slabd_release_inline(slabd_cache *cache, slabd_handle handle)
{
	return slabd_push_3(cache, slabd_magazine_at_3(cache, slabd_magazine_offset_3), handle)
		       ? 0
		       : slabd_release(cache, handle);
}

#ifdef __cplusplus
}
#endif

#endif
