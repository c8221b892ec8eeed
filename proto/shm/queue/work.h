/*
 * A work queue, in which each message goes to one receiver. The receiver holds it under a lease,
 * which ends as any holding does, or by coming back unfinished. ../cache/lease.h has what becomes
 * of it then.
 *
 * A receiver swaps the word before it moves `head`. If the swap fails, it reads the word again.
 * tests/model shows both to be needed.
 */
#pragma once

#include "proto/shm/cache/lease.h"
#include "proto/shm/queue/ring.h"

static inline uint64_t note_make(const struct queue_view *queue, uint64_t position)
{
	return (queue->options.max_deliveries == 1 ? NOTE_NO_REPEATS : 0) |
	       (queue->options.keep_failed ? NOTE_KEEP_FAILED : 0) | (position & NOTE_SEQUENCE);
}

/* A sender does this before each try at a cell, since the message is no longer its own after that.
 */
static inline void message_note(const struct queue_view *queue, uint32_t place, uint64_t position)
{
	atomic_store_explicit(note_at(queue->cache, place), note_make(queue, position),
			      memory_order_relaxed);
}

/* Swaps a QUEUED word for a lease with that many deliveries. Returns the lease, or 0. */
static ALWAYS_INLINE uint64_t message_take(const struct view *view, uint32_t place, uint64_t word,
					   uint32_t slot, uint32_t deliveries)
{
	const uint64_t lease = word_advanced(
		word, LEASED, tag_make(slot, queue_detail(queue_number_of(word), deliveries)));

	return likely(word_swap(word_at(view, place), word, lease)) ? lease : 0;
}

/*
 * For a dead sender's word that is in no cell. Makes it the lease that it was, or else plainly
 * HELD, and returns it as that.
 */
uint64_t message_recall(const struct view *view, uint32_t place, uint64_t queued);

enum lease_end {
	LEASE_REQUEUED,
	LEASE_CLOSED, /* its holder closed the cache */
	LEASE_DIED,
};

/* Whether a lease that ends so has failed, or had already. */
bool lease_fails(const struct queue_view *queue, uint32_t place, uint64_t lease,
		 enum lease_end how);
/* For its holder, or after its end for the daemon. The message must then be announced. */
enum aside_kind lease_set_aside(const struct queue_view *queue, uint32_t place, uint64_t lease,
				enum lease_end how, uint64_t holder);
/* Tells those who wait for such a message, or for its memory. */
void aside_announce(const struct queue_view *queue, enum aside_kind kind);
/* Puts a lease that has not failed at the back of the ring. Returns false if no cell is free. */
bool lease_requeue(const struct queue_view *queue, uint32_t place, uint64_t lease);
/* For a queue that is shut: makes a failed message that the caller has leased a repeat with no
 * deliveries. */
void lease_retry(const struct queue_view *queue, uint32_t place, uint64_t lease, uint64_t length);
/* For a queue that is shut and whose ring is empty: whether any message may still come back. */
bool queue_may_refill(const struct queue_view *queue);
