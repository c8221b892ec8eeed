/*
 * What a sweep does for a cache's queues, on behalf of the slots that were marked SWEEPING when it
 * began. A slot that dies later waits for the next sweep, since its words may have been passed by.
 *
 * 1. Adopt. Their queues for replies end. Each word that is in a cell and names such a slot loses
 * that slot.
 * 2. Words. A queued word that still names the slot is in no cell, so its send is taken back. A
 * lease of such a slot is set aside. A destroyed queue's words are freed.
 * 3. Finish. The slots' subscriptions end, broadcasts are trimmed, what is set aside is announced,
 * and the bells are rung, for a client that died before it did those things.
 *
 * Every step can be done again, so a new daemon starts from the top.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "proto/shm/cache/lease.h"

struct queue_sweep {
	struct task task; /* for steps 1 and 3 */
	struct cache *cache;
	uint32_t number;	/* of the queue that the step has reached */
	uint64_t position, end; /* the cells of that queue that are still to be adopted */

	bool clears_a_queue;
	BITSET(has_aside[ASIDE_KINDS], QUEUE_NUMBERS);
	BITSET(still_leased,
	       QUEUE_NUMBERS); /* destroyed queues whose numbers cannot be used again yet */
};

/* Steps 1 and 3 each call `then` when they are done. */
void queue_sweep_adopt(struct queue_sweep *sweep, struct cache *cache, void (*then)(struct task *));
/* What is only to be freed, it leaves HELD by the dead slot, for the ordinary sweep of the slab. */
void queue_sweep_slab(struct queue_sweep *sweep, uint32_t slab);
void queue_sweep_finish(struct queue_sweep *sweep, void (*then)(struct task *));
