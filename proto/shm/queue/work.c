#include "proto/shm/queue/work.h"

uint64_t lease_give_back(const struct queue_view *queue, uint32_t index, uint64_t lease)
{
	/* The new generation ends the handle that the receiver had. */
	const uint64_t queued = word_advanced(lease, QUEUED, tag_of(lease));

	if (deliveries_of(lease) >= queue->options.max_deliveries) {
		object_free(queue->cache, index, lease, CAUSE_PEER_GONE);
		atomic_fetch_add(&queue->header->abandoned, 1);
		return 0;
	}
	atomic_store(&queue->cache->words[index], queued);
	return queued;
}
