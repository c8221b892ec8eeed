#include "daemon/queue/sweep.h"

#include <inttypes.h>

#include "daemon/cache/events.h"
#include "daemon/core/log.h"
#include "daemon/peers/first_seen.h"
#include "daemon/queue/queue.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/shm/queue/work.h"

#define CELLS_A_STEP 1024
#define TRIMS_A_STEP 16
/* Enough to get past a bulk send that has not moved `tail`, and to lose some races after that. */
#define FILL_TRIES (4 * QUEUE_BULK_MAX)

static bool slot_is_being_swept(const struct cache *cache, uint32_t slot)
{
	return slot && cache->ledger.slots[slot].state == SLOT_SWEEPING;
}

/* Moves on to the next ready queue from `number` on. Returns it, or NULL after the last. */
static struct queue *sweep_find_queue(struct queue_sweep *sweep)
{
	for (; sweep->number < sweep->cache->queues_size; sweep->number++) {
		struct queue *queue = queue_by_number(sweep->cache, sweep->number);

		if (queue)
			return queue;
		sweep->position = sweep->end = 0;
	}
	return NULL;
}

static void sweep_next_queue(struct queue_sweep *sweep)
{
	sweep->number++;
	sweep->position = sweep->end = 0;
}

/* Returns whether the cell was filled, so that the next may be too. */
static bool cell_adopt(struct queue_sweep *sweep, const struct queue_view *view)
{
	const uint64_t cell = atomic_load(queue_cell(view, sweep->position));
	const uint64_t head = queue_head(view);
	uint64_t word;

	if (head > sweep->position) {
		sweep->position = head;
		return true;
	}
	if (!cell_is_filled(view, cell, sweep->position))
		return false;
	word = cell_word(view, cell, queue_waiting_state(view));
	if (word && slot_is_being_swept(sweep->cache, slot_of(word)))
		message_adopt(view->cache, handle_index(cell_handle(cell)), word);
	sweep->position++;
	return true;
}

/*
 * The dead filled their cells before this began, so those lie within a lap of `head` as it was
 * then.
 */
static bool adopt_step(struct task *task)
{
	struct queue_sweep *sweep = container_of(task, struct queue_sweep, task);
	const struct queue *queue = sweep_find_queue(sweep);

	if (!queue)
		return false;
	if (!sweep->end) {
		sweep->position = queue_head(&queue->view);
		sweep->end = sweep->position + queue->view.cell_mask + 1;
	}
	for (int cells = 0; cells < CELLS_A_STEP; cells++) {
		if (sweep->position >= sweep->end || !cell_adopt(sweep, &queue->view)) {
			sweep_next_queue(sweep);
			break;
		}
	}
	return true;
}

void queue_sweep_adopt(struct queue_sweep *sweep, struct cache *cache, void (*then)(struct task *))
{
	struct queue_record *records = cache->ledger.queues;
	bool anybody_died = false;

	for (uint32_t number = 1; number < cache->ledger.header->queue_end; number++)
		if (records[number].state == QUEUE_DESTROYED)
			records[number].state = QUEUE_SWEEPING;
	for (uint32_t slot = 1; slot < cache->ledger.header->slot_end; slot++)
		anybody_died |= slot_is_being_swept(cache, slot);

	*sweep = (struct queue_sweep){
		.task = { .step = adopt_step, .finish = then },
		.cache = cache,
		.number = anybody_died ? 1 : QUEUE_NUMBERS,
	};
	task_start(&sweep->task, TASK_URGENT);
}

/*
 * Nobody has a destroyed queue open, and no lease of it was left, so nobody else moves these words.
 */
static void word_clear(const struct view *view, uint32_t index, uint64_t word)
{
	if (state_of(word) == PUBLISHED)
		object_withdraw(view, index, word);
	else
		object_free(view, index, word, CAUSE_REVOKED);
}

static void send_finish(struct queue_sweep *sweep, const struct queue_view *view, uint32_t index,
			uint64_t word)
{
	if (!bitset_has(sweep->full_queues, view->number) &&
	    queue_fill_spare(view, handle_make(word, index), FILL_TRIES)) {
		message_adopt(view->cache, index, word);
		return;
	}
	bitset_add(sweep->full_queues, view->number);
	bitset_add(sweep->unfinished_slots, slot_of(word));
	sweep->unfinished = true;
}

static void word_sweep(struct queue_sweep *sweep, uint32_t index, uint64_t word)
{
	const struct cache *cache = sweep->cache;
	const struct queue *queue = queue_by_number(cache, queue_number_of(word));

	if (!queue) {
		word_clear(&cache->view, index, word);
		return;
	}
	if (!slot_is_being_swept(cache, slot_of(word)))
		return;
	if (state_of(word) == LEASED) {
		word = lease_give_back(&queue->view, index, word);
		if (!word)
			return;
		atomic_fetch_add(&queue->view.header->redeliveries, 1);
	}
	send_finish(sweep, &queue->view, index, word);
}

void queue_sweep_slab(struct queue_sweep *sweep, uint32_t slab, bool is_tick)
{
	const struct view *view = &sweep->cache->view;
	const uint32_t end = slab_stop(view, slab);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if (likely(!word_names_a_queue(word)))
			continue;
		/* A lease has no tick in its word, so ListHolders takes its age from here. */
		if (is_tick && state_of(word) == LEASED)
			first_seen_record(view, index);
		word_sweep(sweep, index, word);
	}
}

/* This comes after the words, so that a dead subscriber's tickets are free before its subscription
 * is. */
static void queue_forget_the_dead(const struct queue *queue)
{
	const struct queue_view *view = &queue->view;
	const struct ledger *ledger = &queue->cache->ledger;

	for (uint32_t number = 0; number < view->subscriptions_max; number++) {
		const uint64_t subscription = atomic_load(&view->subscriptions[number]);
		const uint32_t state = ledger->slots[slot_of(subscription)].state;

		if (subscription && (state == SLOT_SWEEPING || state == SLOT_UNUSED))
			word_swap(&view->subscriptions[number], subscription, 0);
	}
	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++)
		if (slot_is_being_swept(queue->cache, slot))
			view->roles[slot].senders = view->roles[slot].receivers = 0;
}

/* Returns by how much the counter has risen since the last time. */
static uint64_t counter_report(const struct queue *queue, enum event_kind kind,
			       const atomic_word *counter, uint64_t *reported)
{
	const uint64_t now = atomic_load(counter), risen = now - MIN(now, *reported);

	*reported = now;
	if (risen)
		event_emit_for_queue(kind, queue->cache->name, queue->name, risen);
	return risen;
}

static void queue_report(struct queue *queue)
{
	const struct queue_header *header = queue->view.header;
	uint64_t abandoned;

	counter_report(queue, EVENT_REDELIVERED, &header->redeliveries,
		       &queue->reported_redeliveries);
	counter_report(queue, EVENT_SKIPPED, &header->dropped, &queue->reported_dropped);
	abandoned = counter_report(queue, EVENT_ABANDONED, &header->abandoned,
				   &queue->reported_abandoned);
	if (abandoned)
		log_limited(LOG_WARNING,
			    "cache \"%s\", queue \"%s\": gave up on %" PRIu64 " after %" PRIu64
			    " deliveries each",
			    queue->cache->name, queue->name, abandoned,
			    queue->view.options.max_deliveries);
}

/*
 * Here `position` counts the messages that have been trimmed, so that a scribbler cannot keep it
 * going.
 */
static bool finish_step(struct task *task)
{
	struct queue_sweep *sweep = container_of(task, struct queue_sweep, task);
	struct queue *queue = sweep_find_queue(sweep);
	const struct queue_view *view;

	if (!queue)
		return false;
	view = &queue->view;
	if (!sweep->position)
		queue_forget_the_dead(queue);
	sweep->position += TRIMS_A_STEP;
	if (view->options.broadcast &&
	    broadcast_trim(view, queue_end(view), TRIM_FULLY, TRIMS_A_STEP) &&
	    sweep->position <= view->cell_mask)
		return true;

	bell_ring(&view->header->data, &view->event);
	bell_ring(&view->header->room, &view->event);
	queue_report(queue);
	sweep_next_queue(sweep);
	return true;
}

void queue_sweep_finish(struct queue_sweep *sweep, void (*then)(struct task *))
{
	struct queue_record *records = sweep->cache->ledger.queues;

	for (uint32_t number = 1; number < sweep->cache->ledger.header->queue_end; number++)
		if (records[number].state == QUEUE_SWEEPING)
			records[number].state = QUEUE_UNUSED;
	sweep->task = (struct task){ .step = finish_step, .finish = then };
	sweep->number = 1;
	sweep->position = 0;
	task_start(&sweep->task, TASK_URGENT);
}

bool queue_sweep_left_unfinished(const struct queue_sweep *sweep, uint32_t slot)
{
	return bitset_has(sweep->unfinished_slots, slot);
}

bool queue_sweep_can_go_on(const struct queue_sweep *sweep)
{
	for (uint32_t number = 1; number < sweep->cache->queues_size; number++) {
		const struct queue *queue = queue_by_number(sweep->cache, number);

		if (bitset_has(sweep->full_queues, number) &&
		    (!queue ||
		     queue_end(&queue->view) <= queue_head(&queue->view) + queue->view.cell_mask))
			return true;
	}
	return false;
}
