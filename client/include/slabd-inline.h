/*
 * slabd_acquire(), slabd_acquire_size() and slabd_release() without the call, for C99 and C++
 * under gcc and clang.
 *
 * The arguments, the results and the checks are those of the calls, and the two kinds mix freely.
 * Anything unusual falls back to the call, as does every use of a cache that resets or debugs, and
 * of an object above 64 KiB.
 *
 * This code is compiled into the program, so it ties the program to one format of shared memory.
 * The number that ends the other names is that format's. With a library of another format they
 * are undefined, so the program fails to start until it has been built again.
 *
 * Only the last three functions are for use.
 */
#ifndef SLABD_INLINE_H
#define SLABD_INLINE_H

#include <slabd.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * In shared memory: a stack of the free objects that one thread keeps. Another process that needs
 * them closes the gate, and then has the kernel put a memory barrier into this thread.
 */
struct __attribute__((__may_alias__)) slabd_magazine_3 {
	uint64_t gate;
	uint32_t count, padding;
};

/* A thread's use of one size class. */
struct __attribute__((__may_alias__)) slabd_class_3 {
	/* Its magazine, or NULL where a call is needed. */
	struct slabd_magazine_3 *acquires_from, *releases_to;
	uint32_t held, released; /* the low halves of the words that it writes */
	uint32_t capacity, stride;

	/* Only the library uses the rest. */
	struct slabd_magazine_3 *magazine;
	uint32_t tick;
	uint8_t keeps, is_fenced, recalls, refills;
};

/* A thread's use of one attachment. All zeros, it serves nobody. */
struct __attribute__((__may_alias__)) slabd_thread_3 {
	uint64_t *words;
	char *objects;
	uint32_t limit, slab_shift; /* the limit of indices is 0 with size classes */
	uint32_t object_size, slab_gap;
	struct slabd_class_3 plain;

	/* These are 0 without size classes. */
	const uint64_t *table;
	struct slabd_class_3 *last_used;
	uint64_t last_size, largest_size;
	uint32_t class_limit, unit_shift, first_rank;
	struct slabd_class_3 classes[128];
};

/* From any attachment to this thread's part of it. */
extern __thread size_t slabd_thread_offset_3 __attribute__((__tls_model__("initial-exec")));
/* For a release that has found the gate closed. */
void slabd_flush_3(slabd_cache *cache, struct slabd_class_3 *use);

#define SLABD_INLINE_3 static inline __attribute__((__always_inline__))
#define SLABD_SELDOM_3(condition) __builtin_expect(!!(condition), 0)
/* An object's word has the generation of its handle in the high half, and its state below that. */
#define SLABD_GENERATION_3 (UINT64_C(1) << 32)
#define SLABD_GATE_OPEN_3 (UINT64_C(1) << 32)

SLABD_INLINE_3 struct slabd_thread_3 *slabd_thread_of_3(slabd_cache *cache)
{
	return (struct slabd_thread_3 *)(void *)((char *)cache + slabd_thread_offset_3);
}

SLABD_INLINE_3 slabd_handle *slabd_entries_3(struct slabd_magazine_3 *magazine)
{
	return (slabd_handle *)(void *)(magazine + 1);
}

/* Stores the count, and then returns whether the gate is still open. */
SLABD_INLINE_3 int slabd_commit_3(struct slabd_magazine_3 *magazine, uint32_t count, int is_fenced)
{
	if (is_fenced) {
		__atomic_store_n(&magazine->count, count, __ATOMIC_SEQ_CST);
		return (__atomic_load_n(&magazine->gate, __ATOMIC_SEQ_CST) & SLABD_GATE_OPEN_3) !=
		       0;
	}
	__atomic_store_n(&magazine->count, count, __ATOMIC_RELEASE);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	return (__atomic_load_n(&magazine->gate, __ATOMIC_RELAXED) & SLABD_GATE_OPEN_3) != 0;
}

/* Makes the top object the caller's. Returns 0, with nothing changed, if it cannot. */
SLABD_INLINE_3 int slabd_pop_3(const struct slabd_thread_3 *thread, const struct slabd_class_3 *use,
			       struct slabd_magazine_3 *magazine, int is_fenced, slabd_handle *ret)
{
	uint32_t count;

	if (SLABD_SELDOM_3(!magazine))
		return 0;
	count = __atomic_load_n(&magazine->count, __ATOMIC_RELAXED) - 1;
	if (SLABD_SELDOM_3(count >= use->capacity))
		return 0;
	if (SLABD_SELDOM_3(!slabd_commit_3(magazine, count, is_fenced))) {
		__atomic_store_n(&magazine->count, count + 1, __ATOMIC_RELEASE);
		return 0;
	}
	*ret = __atomic_load_n(&slabd_entries_3(magazine)[count], __ATOMIC_RELAXED) +
	       SLABD_GENERATION_3;
	__atomic_store_n(&thread->words[(uint32_t)*ret - 1],
			 (*ret & -SLABD_GENERATION_3) | use->held, __ATOMIC_RELAXED);
	return 1;
}

/* For an object that the caller owns. Returns 0, with nothing changed, if there is no room. */
SLABD_INLINE_3 int slabd_push_3(slabd_cache *cache, struct slabd_class_3 *use,
				struct slabd_magazine_3 *magazine, int is_fenced, uint64_t *word,
				slabd_handle handle)
{
	const uint64_t released = (handle & -SLABD_GENERATION_3) | use->released;
	uint32_t count;

	if (SLABD_SELDOM_3(!magazine))
		return 0;
	count = __atomic_load_n(&magazine->count, __ATOMIC_RELAXED);
	if (SLABD_SELDOM_3(count >= use->capacity))
		return 0;
	__atomic_store_n(&slabd_entries_3(magazine)[count], handle, __ATOMIC_RELAXED);
	__atomic_store_n(word, released, __ATOMIC_RELEASE);
	if (SLABD_SELDOM_3(!slabd_commit_3(magazine, count + 1, is_fenced)))
		slabd_flush_3(cache, use);
	return 1;
}

SLABD_INLINE_3 int slabd_acquire_3(slabd_cache *cache, struct slabd_object *ret)
{
	const struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	slabd_handle handle;
	uint64_t index;

	if (!slabd_pop_3(thread, &thread->plain, thread->plain.acquires_from, 0, &handle))
		return 0;
	index = (uint32_t)handle - 1;
	ret->data = thread->objects + index * thread->plain.stride +
		    (index >> thread->slab_shift) * thread->slab_gap;
	ret->size = thread->object_size;
	ret->handle = handle;
	return 1;
}

/* There are four classes to each doubling. */
SLABD_INLINE_3 struct slabd_class_3 *slabd_class_for_3(struct slabd_thread_3 *thread, size_t size)
{
	const uint64_t units = (size - 1) >> thread->unit_shift;
	const uint32_t doublings = (uint32_t)(61 - __builtin_clzll(units | 4));
	const uint32_t rank = 4 * doublings + (uint32_t)(units >> doublings);

	return &thread->classes[rank > thread->first_rank ? rank - thread->first_rank : 0];
}

/* A slab's entry in the table has its class on top, and its first page in the lowest 40 bits. */
SLABD_INLINE_3 int slabd_acquire_size_3(slabd_cache *cache, size_t size, struct slabd_object *ret)
{
	struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	struct slabd_class_3 *use = thread->last_used;
	slabd_handle handle;
	uint64_t index, slab;

	if (size - 1 >= thread->largest_size) {
		if (size - 1 >= thread->object_size || !slabd_acquire_3(cache, ret))
			return 0;
		ret->size = size;
		return 1;
	}
	if (size != thread->last_size) {
		thread->last_used = use = slabd_class_for_3(thread, size);
		thread->last_size = size;
	}
	if (!slabd_pop_3(thread, use, use->acquires_from, 0, &handle))
		return 0;
	index = (uint32_t)handle - 1;
	slab = index >> thread->slab_shift;
	ret->data = thread->objects +
		    (__atomic_load_n(&thread->table[slab], __ATOMIC_RELAXED) << 24 >> 12) +
		    (index - (slab << thread->slab_shift)) * use->stride;
	ret->size = size;
	ret->handle = handle;
	return 1;
}

/* NULL if the index is beyond the slabs that this thread has met. */
SLABD_INLINE_3 struct slabd_class_3 *slabd_class_at_3(struct slabd_thread_3 *thread, uint32_t index)
{
	struct slabd_class_3 *use, *guess;

	if (!SLABD_SELDOM_3(index >= thread->limit))
		return &thread->plain;
	if (SLABD_SELDOM_3(index >= thread->class_limit))
		return NULL;
	use = &thread->classes[__atomic_load_n(&thread->table[index >> thread->slab_shift],
					       __ATOMIC_RELAXED) >>
				       56 &
			       127];
	/* With a right guess the CPU need not wait for the table. The compiler must not see through
	 * it. */
	guess = thread->last_used;
	__asm__("" : "+r"(guess));
	if (use != thread->last_used)
		return use;
	__asm__ volatile("");
	return guess;
}

/* Only for an object that was taken in this tick, so that older ones leave the high slabs. */
SLABD_INLINE_3 int slabd_release_3(slabd_cache *cache, slabd_handle handle)
{
	struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	const uint32_t index = (uint32_t)handle - 1;
	struct slabd_class_3 *use = slabd_class_at_3(thread, index);

	if (SLABD_SELDOM_3(!use) ||
	    SLABD_SELDOM_3(__atomic_load_n(&thread->words[index], __ATOMIC_RELAXED) !=
			   ((handle & -SLABD_GENERATION_3) | use->held)))
		return 0;
	return slabd_push_3(cache, use, use->releases_to, 0, &thread->words[index], handle);
}

SLABD_INLINE_3 int slabd_acquire_inline(slabd_cache *cache, struct slabd_object *ret)
{
	return slabd_acquire_3(cache, ret) ? 0 : slabd_acquire(cache, ret);
}

SLABD_INLINE_3 int slabd_acquire_size_inline(slabd_cache *cache, size_t size,
					     struct slabd_object *ret)
{
	return slabd_acquire_size_3(cache, size, ret) ? 0 : slabd_acquire_size(cache, size, ret);
}

SLABD_INLINE_3 int slabd_release_inline(slabd_cache *cache, slabd_handle handle)
{
	return slabd_release_3(cache, handle) ? 0 : slabd_release(cache, handle);
}

#ifdef __cplusplus
}
#endif

#endif
