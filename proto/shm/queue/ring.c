#include "proto/shm/queue/ring.h"

/* A broadcast keeps one more than its depth, and a migration may have sends to finish. */
#define SPARE_CELLS 16
/* For messages that are requeued while the queue is full. */
#define SPARE_CELLS_FOR_REDELIVERY 4096

static void *region_place(char *base, uint64_t *end, uint64_t size)
{
	const uint64_t at = *end;

	*end = round_up(at + size, _Alignof(struct progress));
	return base ? base + at : NULL;
}

void queue_view_init(struct queue_view *view, const struct view *cache,
		     const struct queue_options *options, uint32_t number, void *base)
{
	const uint32_t subscriptions = options->broadcast ? cache->geometry.max_readers : 0;
	const uint64_t leases = options->max_deliveries > 1
					? MIN(cache->geometry.limit, SPARE_CELLS_FOR_REDELIVERY)
					: 0;
	uint64_t end = 0;

	*view = (struct queue_view){
		.cache = cache,
		.number = number,
		.options = *options,
		.event.fd = -1,
		.subscriptions_max = subscriptions,
	};
	while (UINT64_C(1) << view->lap_shift < options->depth + MAX(leases, SPARE_CELLS))
		view->lap_shift++;
	view->cell_mask = (UINT64_C(1) << view->lap_shift) - 1;

	view->header = region_place(base, &end, sizeof(*view->header));
	view->roles = region_place(base, &end, SLOTS * sizeof(*view->roles));
	view->subscriptions =
		region_place(base, &end, subscriptions * sizeof(*view->subscriptions));
	view->progress = region_place(base, &end, subscriptions * sizeof(*view->progress));
	view->cells = region_place(base, &end, (view->cell_mask + 1) * sizeof(*view->cells));
	view->size = end;
}

uint64_t queue_end(const struct queue_view *queue)
{
	uint64_t position = queue_tail(queue);

	for (uint64_t steps = 0; steps < 2 * (uint64_t)QUEUE_BULK_MAX; steps++) {
		const uint64_t cell = atomic_load(queue_cell(queue, position));
		const uint64_t tail = queue_tail(queue);

		if (tail > position)
			position = tail;
		else if (cell_is_filled(queue, cell, position))
			position++;
		else
			break;
	}
	return position;
}

bool queue_fill_spare(const struct queue_view *queue, uint64_t handle, unsigned tries)
{
	uint64_t position = queue_tail(queue);

	/* One cell is kept for the seal. */
	for (; tries && position < queue_head(queue) + queue->cell_mask && !queue_is_shut(queue);
	     tries--) {
		if (queue_try_fill(queue, handle, &position)) {
			position_advance(&queue->header->tail, queue_tail(queue), position);
			return true;
		}
	}
	return false;
}

bool queue_seal(const struct queue_view *queue)
{
	for (int tries = 0; tries < ADVANCE_TRIES_MAX; tries++) {
		const uint64_t end = queue_end(queue), seen = atomic_load(queue_cell(queue, end));

		if (queue_tail(queue) <= end && !cell_is_filled(queue, seen, end) &&
		    (cell_handle(seen) == CELL_SEAL ||
		     word_swap(queue_cell(queue, end), seen, (seen & CELL_LAP) | CELL_SEAL)))
			return true;
	}
	return false;
}

void queue_shut(const struct queue_view *queue)
{
	atomic_store(&queue->header->shut, true);
	queue_seal(queue);
	bell_ring(&queue->header->data, &queue->event);
	bell_ring(&queue->header->room, &queue->event);
}

void queue_start_at(const struct queue_view *queue, uint64_t position)
{
	for (uint64_t i = 0; i <= queue->cell_mask; i++)
		atomic_store(queue_cell(queue, position + i),
			     queue_lap(queue, position + i) ^ CELL_LAP);
	atomic_store(&queue->header->head, position);
	atomic_store(&queue->header->tail, position);
}

void message_adopt(const struct view *view, uint32_t place, uint64_t word)
{
	const uint64_t use = word >> DETAIL_BITS;

	for (int tries = 0; tries < WAITING_WORD_CHANGES_MAX && word >> DETAIL_BITS == use; tries++)
		if (atomic_compare_exchange_strong(
			    word_at(view, place), &word,
			    word_moved(word, state_of(word), detail_of(word))))
			return;
}
