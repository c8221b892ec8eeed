/*
 * A broadcast queue. What is sent is PUBLISHED, and each subscriber borrows it with a ticket and
 * moves a cursor of its own. `head` is the oldest message that anybody may still want. To trim is
 * to move it on, withdrawing each message so that it is freed with its last ticket.
 *
 * The rules, each of which tests/model shows to be needed:
 *
 * - A trim uses a position that was reached before it read the subscriptions.
 * - A joiner first pins `head` with its cursor, and only then chooses where to start. It does so
 *   from the real end of the queue, since `tail` may be behind what another's trim knows.
 * - A trim withdraws a message before it moves `head` past it.
 * - A subscriber borrows a message before it moves its cursor past it.
 * - A sweep ends the subscriptions of the dead, and then trims.
 */
#pragma once

#include "proto/shm/queue/ring.h"

/*
 * A subscription is one word, so that taking and clearing it are each one step:
 *
 *	63       33   32   31    29 28          0
 *	|  depth  | drops |   0    | peer's tag |
 *
 * It is 0 if it is unused. Its depth is 0 while its owner is joining, and it then counts for
 * nothing.
 */
static inline uint64_t subscription_make(uint64_t peer, uint32_t depth, bool drops)
{
	return (uint64_t)depth << 33 | (uint64_t)drops << 32 | tag_of(peer);
}

static inline uint32_t subscription_depth(uint64_t subscription)
{
	return subscription >> 33;
}

static inline bool subscription_drops(uint64_t subscription)
{
	return subscription >> 32 & 1;
}

static inline uint32_t subscription_end(const struct queue_view *queue)
{
	const uint32_t end = atomic_load(&queue->header->subscription_end);

	return MIN(end, queue->subscriptions_max);
}

static inline uint64_t position_back(uint64_t position, uint64_t count)
{
	return position - MIN(position, count);
}

/* Where a subscriber reads next, given a position that has been reached. */
static inline uint64_t subscription_next(uint64_t subscription, uint64_t cursor, uint64_t reached)
{
	return subscription_drops(subscription)
		       ? MAX(cursor, position_back(reached, subscription_depth(subscription)))
		       : cursor;
}

/* For a ticket that was sent. No earlier read of its record can move after this. */
static inline bool message_is_still_there(const struct view *view, uint64_t sent)
{
	return generation_of(atomic_fetch_add(word_at(view, handle_index(sent)), 0)) ==
	       generation_of(sent);
}

/* Returns the number of the subscription, or -1 if all are taken. */
int broadcast_join(const struct queue_view *queue, uint64_t subscription);
/* The first position that a sender may not fill; or any that is not above `wanted`, if that is. */
uint64_t broadcast_limit(const struct queue_view *queue, uint64_t wanted);

enum trim_kind {
	/* For a sender that has room. It reads no cursor, and so no line that subscribers write. */
	TRIM_QUICKLY,
	TRIM_FULLY,
	TRIM_FOR_ROOM, /* it pays no heed to subscribers that drop */
};

/* Trims up to `most` messages. Returns whether there are more to trim. */
bool broadcast_trim(const struct queue_view *queue, uint64_t reached, enum trim_kind kind,
		    uint64_t most);

/* Frees some of the oldest messages that only subscribers who drop still want. Returns whether any.
 */
bool broadcast_give_way(const struct queue_view *queue);
