/*
 * What a sweep does for a cache's queues, on behalf of the slots that were marked SWEEPING when it
 * began. A slot that dies later waits for the next sweep, since its words may have been passed by.
 *
 * 1. Adopt. Each word that is in a cell and names such a slot loses that slot.
 * 2. Words. A lease of such a slot goes back to its queue. A queued word that still names the slot
 *    is in no cell, so its send is finished. A destroyed queue's words are freed.
 * 3. Finish. The slots' subscriptions end, broadcasts are trimmed, and both bells are rung, for a
 *    client that died before it rang.
 *
 * Every step can be done again, so a new daemon starts from the top.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"

struct queue_sweep {
	struct task task; /* for steps 1 and 3 */
	struct cache *cache;
	uint32_t number;	/* of the queue that the step has reached */
	uint64_t position, end; /* the cells of that queue that are still to be adopted */

	/* These slots have words for which no cell was free. They stay marked for a later sweep. */
	BITSET(unfinished_slots, SLOTS);
	BITSET(full_queues, QUEUE_NUMBERS);
	bool unfinished;
};

static inline bool cache_has_had_queues(const struct cache *cache)
{
	return cache->ledger.header->queue_end;
}

/* Steps 1 and 3 each call `then` when they are done. */
void queue_sweep_adopt(struct queue_sweep *sweep, struct cache *cache, void (*then)(struct task *));
void queue_sweep_slab(struct queue_sweep *sweep, uint32_t slab, bool is_tick);
void queue_sweep_finish(struct queue_sweep *sweep, void (*then)(struct task *));

bool queue_sweep_left_unfinished(const struct queue_sweep *sweep, uint32_t slot);
/* After a sweep that left something unfinished: whether another could do more now. */
bool queue_sweep_can_go_on(const struct queue_sweep *sweep);
