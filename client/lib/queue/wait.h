/* What a send does when there is no room, and a receive when there is no message. */
#pragma once

#include "client/lib/queue/queue.h"

/* One call's wait, which may have several rounds. Start with the timeout and zeros. */
struct queue_wait {
	int timeout_ms;
	bool in_bulk, begun, has_slept;
	int64_t started_us, deadline_us, spin_end_us;
	struct crew_member member;
};

/* Returns 0 when it is worth trying again, or the error that the call ends with. */
int queue_await(slabd_queue *queue, enum direction direction, struct queue_wait *wait);

/* At the end of a receive that may have waited. */
void queue_wait_end(slabd_queue *queue, struct queue_wait *wait, bool has_received);

/* As queue_await(), for a receiver that waits for something that rings no bell. It looks again
 * soon. */
int queue_pause(slabd_queue *queue, struct queue_wait *wait, int64_t at_least_us);

/*
 * Looks afresh at the first position that a sender may not fill. If `wanted` is not below that, it
 * trims, and the result says no more than so.
 */
uint64_t queue_limit_refresh(slabd_queue *queue, uint64_t wanted);
/* For a subscriber, whose progress makes room only if it was the slowest. */
void queue_ring_if_room(const struct queue_view *view);

COLD int queue_look_for_receivers(slabd_queue *queue);

/*
 * A send that always finds room would never learn that its cache has been lost, and that nobody can
 * receive what it sends. So once a second it looks whether anybody has, and if not, asks.
 */
static inline int queue_check_receivers(slabd_queue *queue)
{
	if (likely(time(NULL) ==
			   atomic_load_explicit(&queue->send_checked_at, memory_order_relaxed) &&
		   !atomic_load_explicit(&queue->is_deserted, memory_order_relaxed)))
		return 0;
	return queue_look_for_receivers(queue);
}
