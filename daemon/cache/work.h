/*
 * Schedules the work that changes which of a cache's slabs are live. A request only marks a piece
 * of work as wanted. The cache runs one piece at a time, and after each it starts the most pressing
 * one that is wanted. So no two pieces ever disagree about a slab, and growth never waits behind
 * more than one batch of a long reap.
 *
 *	idle --work_request()--> running one piece --work_finish()--> the next piece, or idle
 *
 *	piece	 wanted by			does
 *	MEND	 a restart, a refused DESTROY	refills the live slabs that were left half closed
 *	WIPE	 a sweep, a restart		replaces the pages of what the dead held, and frees
 *it DESTROY	 DestroyCache, a reload		closes every slab, or refuses if one is in use GROW
 *ASSESS, REAP, a prewarm, Grow	allocates slabs, a batch at a time, up to a goal ASSESS	 a client
 *that is running out	counts free objects, and may set a goal for GROW REAP	 a tick, Shrink, the
 *shrinker	gives one batch of idle slabs back to the kernel SCRUB	 REAP, a failed GROW, a
 *restart	punches stray pages out of absent slabs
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
