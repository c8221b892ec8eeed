/*
 * Schedules the work that changes which of a cache's slabs are live. A request only marks a piece
 * of work as wanted. The cache runs one piece at a time, and after each it starts the most pressing
 * one that is wanted. So no two pieces ever disagree about a slab, and growth never waits behind
 * more than one batch of a long reap.
 *
 *	idle --work_request()--> running one piece --work_finish()--> the next piece, or idle
 *
 * - MEND refills the slabs that were left half closed, after a restart or a refused DESTROY.
 * - WIPE replaces the pages of what the dead held, and frees it, after a sweep or a restart.
 * - DESTROY closes every slab, or refuses if one is in use, for DestroyCache or a reload.
 * - GROW allocates slabs in batches up to a goal, for ASSESS, REAP, a prewarm or Grow.
 * - ASSESS counts free objects and may set that goal, for a client that is running out.
 * - REAP gives one batch of idle slabs back to the kernel, for a tick, Shrink or the shrinker.
 * - SCRUB punches stray pages out of absent slabs, after REAP, a failed GROW or a restart.
 *
 * Each piece keeps its state in a struct of its own, which begins with a struct work.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"

struct work {
	struct cache *cache;
	void (*start)(struct work *work); /* leads, then or later, to work_finish() */
	bool wanted;			  /* cleared as it starts */
	struct list waiters;		  /* which the piece wakes when it has served them */
};

/* Allocates `size` zeroed bytes of state for a piece of work. They are freed with the cache. */
int work_create(struct cache *cache, enum work_kind kind, size_t size,
		void (*start)(struct work *work));
/* The waiter may be NULL. If the cache is destroyed first, it is woken with -EIDRM. */
void work_request(struct cache *cache, enum work_kind kind, struct waiter *waiter);
void work_finish(struct work *work);

static inline bool work_is_pending(const struct cache *cache, enum work_kind kind)
{
	return cache->works[kind]->wanted || cache->running_work == cache->works[kind];
}
