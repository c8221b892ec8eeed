#include "proto/shm/queue/broadcast.h"

#include "proto/shm/cache/shortage.h"

int broadcast_join(const struct queue_view *queue, uint64_t subscription)
{
	const uint64_t retained = MIN(queue->options.retain, subscription_depth(subscription));

	for (uint32_t number = 0; number < queue->subscriptions_max; number++) {
		struct progress *progress = &queue->progress[number];

		if (!word_swap(&queue->subscriptions[number], 0, tag_of(subscription)))
			continue;
		atomic_raise(&queue->header->subscription_end, number + 1);
		atomic_store(&progress->dropped, 0);
		atomic_store(&progress->cursor, queue_head(queue));
		atomic_store(&queue->subscriptions[number], subscription);
		atomic_store(&progress->cursor, position_back(queue_end(queue), retained));
		atomic_fetch_add(&queue->header->joins, 1);
		return (int)number;
	}
	return -1;
}

/*
 * With many subscribers, most looks at them find that one holds everything up. So a look ends at
 * the first such, and the next begins there.
 */
static uint32_t subscription_in_turn(uint32_t first, uint32_t looked, uint32_t end)
{
	return first + looked < end ? first + looked : first + looked - end;
}

static uint32_t slowest_guess(const struct queue_view *queue, uint32_t end)
{
	const uint32_t number = atomic_load_explicit(&queue->header->slowest, memory_order_relaxed);

	return number < end ? number : 0;
}

static void slowest_note(const struct queue_view *queue, uint32_t guess, uint32_t number)
{
	if (number != guess)
		atomic_store_explicit(&queue->header->slowest, number, memory_order_relaxed);
}

uint64_t broadcast_limit(const struct queue_view *queue, uint64_t wanted)
{
	/* With `depth` messages kept, a send still has room; its trim then withdraws the oldest. */
	uint64_t limit = queue_head(queue) + queue->options.depth + 1;
	const uint32_t end = subscription_end(queue), first = slowest_guess(queue, end);

	for (uint32_t looked = 0; looked < end && limit > wanted; looked++) {
		const uint32_t number = subscription_in_turn(first, looked, end);
		const uint64_t subscription = atomic_load(&queue->subscriptions[number]);
		uint64_t own_limit;

		if (!subscription_depth(subscription) || subscription_drops(subscription))
			continue;
		own_limit = atomic_load(&queue->progress[number].cursor) +
			    subscription_depth(subscription);
		limit = MIN(limit, own_limit);
		if (limit <= wanted)
			slowest_note(queue, first, number);
	}
	return limit;
}

/* The oldest position that anybody may still want; or any that is not above `head`, if that is. */
static uint64_t trim_floor(const struct queue_view *queue, uint64_t reached, enum trim_kind kind,
			   bool *ret_any_drops)
{
	const uint64_t head = queue_head(queue);
	const uint32_t end = subscription_end(queue), first = slowest_guess(queue, end);
	uint64_t floor = position_back(reached, queue->options.retain);

	for (uint32_t looked = 0; looked < end && floor > head; looked++) {
		const uint32_t number = subscription_in_turn(first, looked, end);
		const uint64_t subscription = atomic_load(&queue->subscriptions[number]);
		uint64_t next;

		if (!subscription_depth(subscription))
			continue;
		if (subscription_drops(subscription) && kind == TRIM_FOR_ROOM)
			continue;
		*ret_any_drops |= subscription_drops(subscription);
		next = subscription_next(
			subscription,
			kind != TRIM_QUICKLY ? atomic_load(&queue->progress[number].cursor) : 0,
			reached);
		floor = MIN(floor, next);
		if (floor <= head && kind == TRIM_FULLY)
			slowest_note(queue, first, number);
	}
	return floor;
}

static void cell_withdraw(const struct queue_view *queue, uint64_t cell)
{
	for (int tries = 0; tries <= WAITING_WORD_CHANGES_MAX; tries++) {
		const uint64_t word = cell_word(queue, cell, PUBLISHED);

		if (!word || message_free(queue->cache, handle_index(cell), word, CAUSE_READ))
			return;
	}
}

bool broadcast_trim(const struct queue_view *queue, uint64_t reached, enum trim_kind kind,
		    uint64_t most)
{
	_Atomic uint32_t *has_droppable = &queue->cache->header->has_droppable;
	bool any_drops = false;
	const uint64_t floor = trim_floor(queue, reached, kind, &any_drops);

	if (any_drops && !atomic_load(has_droppable)) {
		atomic_store(has_droppable, true);
		shortage_wake(queue->cache);
	}

	for (; floor && most; most--) {
		const uint64_t head = queue_head(queue);
		uint64_t cell;

		if (head >= floor)
			return false;
		cell = atomic_load(queue_cell(queue, head));
		if (queue_head(queue) != head)
			continue;
		cell_withdraw(queue, cell);
		position_advance(&queue->header->head, head, head + 1);
	}
	return floor != 0;
}

/* An eighth at a time, since each try of the acquire that follows may scan the whole cache. */
bool broadcast_give_way(const struct queue_view *queue)
{
	const uint64_t head = queue_head(queue), end = queue_end(queue);

	broadcast_trim(queue, end, TRIM_FOR_ROOM,
		       1 + MIN(position_back(end, head), queue->cell_mask) / 8);
	return queue_head(queue) != head;
}
