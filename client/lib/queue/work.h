/* Receiving from a work queue, or from its failed messages. proto/shm/queue/work.h has the rules.
 */
#pragma once

#include "client/lib/debug/debug.h"
#include "client/lib/handoff.h"
#include "client/lib/queue/queue.h"
#include "proto/shm/cache/first_seen.h"

/* Takes the lowest message that is set aside. Returns 1, 0 if there is none, or an error. */
int work_receive_aside(slabd_queue *queue, struct slabd_message *ret);
/* Returns how many are set aside, or an error. */
int work_count_aside(slabd_queue *queue);
/* Fills in what a repeat's note says. */
void work_describe_repeat(const slabd_queue *queue, uint32_t place, struct slabd_message *ret);

/* The same as the next, for any message. */
int work_take_in_general(slabd_queue *queue, uint32_t place, uint64_t word, int64_t time_ms,
			 struct slabd_message *ret);

/* Swaps a QUEUED word for a lease. Returns 1, 0 if the word has changed, or an error. */
static ALWAYS_INLINE int work_take(slabd_queue *queue, uint32_t place, uint64_t word,
				   int64_t time_ms, struct slabd_message *ret)
{
	slabd_cache *cache = queue->cache;
	const uint32_t deliveries = deliveries_of(word) + 1;
	uint64_t length, lease;

	if (place_is_ticket(&cache->view, place) ||
	    unlikely((length = word_peek(&cache->view.lengths[place])) & LENGTH_HAS_ENVELOPE))
		return work_take_in_general(queue, place, word, time_ms, ret);
	lease = message_take(&cache->view, place, word, slot_of(cache->peer), deliveries);
	if (unlikely(!lease))
		return 0;
	first_seen_store(&cache->view, place, lease, time_ms);
	*ret = (struct slabd_message){ .deliveries = deliveries };
	describe_taken(cache, place, handle_make(lease, place), length, &ret->object);
	__builtin_prefetch(ret->object.data);
	return 1;
}
