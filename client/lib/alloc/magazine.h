/* Gives each thread its magazines. proto/shm/cache/magazine.h has the rules for sharing them. */
#pragma once

#include <slabd-inline.h>

#include "client/lib/cache.h"
#include "proto/shm/cache/magazine.h"

/* The most that a thread which only releases lists. */
#define BATCH_OBJECTS 64

static inline struct magazine *magazine_of(const struct slabd_class_3 *use)
{
	return (struct magazine *)use->magazine;
}

static inline uint32_t magazine_held_count(const struct slabd_class_3 *use)
{
	return atomic_load_explicit(&magazine_of(use)->count, memory_order_relaxed);
}

/* A quick check of a handle of a cache of one size: this attachment took it since the last tick. */
static inline bool is_freshly_held(const struct slabd_thread_3 *thread, slabd_handle handle)
{
	const uint32_t index = handle_index(handle);

	return likely(index < thread->limit) &&
	       likely(word_is(word_peek((atomic_word *)&thread->words[index]), handle,
			      thread->plain.held));
}

/* Brings the calling thread's part up to date. NULL if there are too many threads for it to have
 * one. */
struct slabd_class_3 *class_use(slabd_cache *cache, uint32_t class);
/* Makes its magazine open, and if `keeps` fit to acquire from. Returns false if that cannot be. */
bool magazine_ensure(slabd_cache *cache, struct slabd_class_3 *use, uint32_t class, bool keeps);
/* As the inline pop, for any magazine. When it returns 0, all that was in it is in the hints. */
slabd_handle magazine_pop(slabd_cache *cache, struct slabd_class_3 *use);
/* The calling thread's use of the class, if its magazine can take one more; or
 * NULL. */
struct slabd_class_3 *magazine_with_room(slabd_cache *cache, uint32_t class);

/* For an attachment that can make no barrier, or must not: has the cache do without them. */
int magazines_do_without_barriers(slabd_cache *cache, bool may_wait);
/* Claims and maps the magazines of the first threads, and has the cache do without barriers. */
int magazines_prefault(slabd_cache *cache);
/* Empties every thread's, at the end of the attachment. */
void magazines_retire_all(slabd_cache *cache);
