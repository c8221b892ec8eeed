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
void work_describe_repeat(const slabd_queue *queue, uint32_t index, struct slabd_message *ret);

/* Swaps a QUEUED word for a lease. Returns whether that worked. */
static ALWAYS_INLINE bool work_take(slabd_queue *queue, uint32_t index, uint64_t word,
				    int64_t time_ms, struct slabd_message *ret)
{
	slabd_cache *cache = queue->cache;
	const uint32_t deliveries = deliveries_of(word) + (queue->aside_kind != ASIDE_FAILED);
	const uint64_t lease =
		message_take(&cache->view, index, word, slot_of(cache->peer), deliveries);

	if (unlikely(!lease))
		return false;
	first_seen_store(&cache->view, index, lease, time_ms);
	*ret = (struct slabd_message){ .deliveries = deliveries };
	describe_taken(cache, index, handle_make(lease, index), &ret->object);
	__builtin_prefetch(ret->object.data);
	return true;
}
