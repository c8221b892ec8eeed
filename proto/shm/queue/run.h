/*
 * Sending and receiving a run of ordinary messages: objects of a cache of one size, on their first
 * delivery through a work queue. The steps and the rules are those of ring.h and work.h. But each
 * step is made for the whole run before the next, since a swap waits for all earlier stores, and
 * swaps that follow each other are cheap.
 */
#pragma once

#include "proto/shm/queue/work.h"

#define RUN_MAX 64

/* A run stops at the end of the ring, so that its cells are adjacent and of one lap. */
static inline uint32_t run_limit(const struct queue_view *queue, uint64_t position, uint64_t wanted)
{
	const uint64_t left = queue->cell_mask + 1 - (position & queue->cell_mask);

	return wanted == 1 ? 1 : MIN(MIN(wanted, left), RUN_MAX);
}

/* Reads the cells from `tail` on. Returns how many of them are empty, or 0 if `tail` has moved. */
static ALWAYS_INLINE uint32_t run_find_room(const struct queue_view *queue, uint64_t tail,
					    uint32_t most, uint64_t *ret_cells)
{
	const atomic_word *cells = queue_cell(queue, tail);
	const uint64_t lap = queue_lap(queue, tail);
	uint32_t count = 0;

	for (uint32_t i = 0; i < most; i += CACHE_LINE / sizeof(*cells))
		prefetch_for_write(&cells[i]);
	while (count < most &&
	       ((ret_cells[count] = atomic_load(&cells[count])) & CELL_LAP) != lap &&
	       cell_handle(ret_cells[count]) != CELL_SEAL)
		count++;
	return queue_tail(queue) == tail ? count : 0;
}

/* Puts staged messages in the cells that were read. Returns how many, until another sender came
 * between. */
static ALWAYS_INLINE uint32_t run_fill(const struct queue_view *queue, uint64_t tail,
				       const uint64_t *seen, const uint64_t *handles,
				       uint32_t count)
{
	atomic_word *cells = queue_cell(queue, tail);
	const uint64_t lap = queue_lap(queue, tail);
	uint32_t filled = 0;

	while (filled < count &&
	       likely(word_swap(&cells[filled], seen[filled], cell_handle(handles[filled]) | lap)))
		filled++;
	return filled;
}

/* Reads the cells from `head` on. Returns how many of them are filled, or 0 if `head` has moved. */
static ALWAYS_INLINE uint32_t run_find_messages(const struct queue_view *queue, uint64_t head,
						uint32_t most, uint64_t *ret_cells)
{
	const atomic_word *cells = queue_cell(queue, head);
	const uint64_t lap = queue_lap(queue, head);
	uint32_t count = 0;

	while (count < most && ((ret_cells[count] = atomic_load(&cells[count])) & CELL_LAP) == lap)
		count++;
	return queue_head(queue) == head ? count : 0;
}

/* Leases the object that a cell names, if it waits in that queue for its first delivery. Else 0. */
static ALWAYS_INLINE uint64_t run_take(atomic_word *word, uint64_t cell, uint32_t number,
				       uint32_t slot)
{
	const uint64_t seen = word_peek(word), ignored = CELL_LAP | tag_make(SLOTS - 1, 0);
	const uint64_t lease = word_advanced(seen, LEASED, tag_make(slot, queue_detail(number, 1)));

	if (unlikely((seen ^ word_moved(cell, QUEUED, number)) & ~ignored))
		return 0;
	return likely(word_swap(word, seen, lease)) ? lease : 0;
}
