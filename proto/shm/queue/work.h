/*
 * A work queue, in which each message goes to one receiver. With redelivery, the receiver holds it
 * under a lease, which ends as any holding does, or by going back to the queue.
 *
 * tests/model shows this rule to be needed:
 *
 * - A receiver swaps the word before it moves `head`. If the swap fails, it reads the word again.
 */
#pragma once

#include "proto/shm/queue/ring.h"

/* Swaps a QUEUED word for one that says that the object is `tag`'s. Returns that, or 0. */
static ALWAYS_INLINE uint64_t message_take(const struct queue_view *queue, uint32_t index,
					   uint64_t word, uint32_t tag)
{
	const uint32_t lease =
		tag_make(slot_of(tag), queue_detail(queue->number, deliveries_of(word) + 1));
	const uint64_t taken = queue->options.max_deliveries > 1
				       ? word_advanced(word, LEASED, lease)
				       : word_advanced(word, HELD, tag);

	return likely(word_swap(&queue->cache->words[index], word, taken)) ? taken : 0;
}

/*
 * Ends a lease unfinished, for its holder or after its death. Returns the word as QUEUED again,
 * which still needs a cell; or 0 if its deliveries were used up, and it is now free.
 */
uint64_t lease_give_back(const struct queue_view *queue, uint32_t index, uint64_t lease);
