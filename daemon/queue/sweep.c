#include "daemon/queue/sweep.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/core/log.h"
#include "daemon/peers/peers.h"
#include "daemon/queue/queue.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/shm/queue/work.h"

#define CELLS_A_STEP 1024
#define TRIMS_A_STEP 16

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
		if (sweep->position >= sweep->end ||
		    !queue_adopt_cell(queue, &sweep->position, false)) {
			sweep_next_queue(sweep);
			break;
		}
	}
	return true;
}

void queue_sweep_adopt(struct queue_sweep *sweep, struct cache *cache, void (*then)(struct task *))
{
	struct queue_record *records = cache->ledger.queues;
	bool anybody_died = false, clears_a_queue = false;

	for (uint32_t number = 1; number < cache->ledger.header->queue_end; number++) {
		struct queue *queue = queue_by_number(cache, number);

		if (queue && queue->creator &&
		    (!peer_find(cache, queue->creator) ||
		     atomic_load(&queue->view.header->closed))) {
			queue_end_now(queue, 0);
			queue = NULL;
		}
		if (records[number].state == QUEUE_DESTROYED)
			records[number].state = QUEUE_SWEEPING;
		clears_a_queue |= records[number].state == QUEUE_SWEEPING;
		if (queue)
			queue->abandoned_before_sweep = atomic_load(&queue->view.header->abandoned);
	}
	for (uint32_t slot = 1; slot < cache->ledger.header->slot_end; slot++)
		anybody_died |= slot_is_being_swept(cache, slot);

	*sweep = (struct queue_sweep){
		.task = { .step = adopt_step, .finish = then },
		.cache = cache,
		.number = anybody_died ? 1 : QUEUE_NUMBERS,
		.clears_a_queue = clears_a_queue,
	};
	task_start(&sweep->task, TASK_URGENT);
}

static void lease_sweep(struct queue_sweep *sweep, uint32_t place, uint64_t lease)
{
	const struct cache *cache = sweep->cache;
	const struct queue *queue = queue_by_number(cache, queue_number_of(lease));
	const struct slot_record *holder = &cache->ledger.slots[slot_of(lease)];

	if (!queue || (holder->closed && lease_ends_at_close(&cache->view, place, lease)))
		lease_acknowledge(&cache->view, place, lease, 0);
	else
		lease_set_aside(&queue->view, place, lease,
				holder->closed ? LEASE_CLOSED : LEASE_DIED, holder->peer);
}

static void failure_report(struct queue *queue, uint32_t place, uint64_t word)
{
	const struct cache *cache = queue->cache;
	const uint64_t note = word_peek(note_at(&cache->view, place));
	const uint64_t peer = atomic_exchange(&saved_at(&cache->view, place)->unreported_holder, 0);
	const struct slot_record *holder = &cache->ledger.slots[slot_of(peer)];
	const struct failed_message failed = { note & NOTE_SEQUENCE, holder->pid,
					       holder->peer == peer ? holder->process : NULL };

	if (!peer)
		return;
	queue->reported_abandoned =
		MIN(queue->reported_abandoned + 1, atomic_load(&queue->view.header->abandoned));
	event_emit_whole(
		&(struct cache_event){ EVENT_ABANDONED, cache->name, queue->name, 1, &failed });
	log_limited(LOG_WARNING,
		    "cache \"%s\", queue \"%s\": message %" PRIu64
		    " failed at delivery %u, when process %d (%s) %s; it is in \"%s" FAILED_SUFFIX
		    "\"",
		    cache->name, queue->name, failed.sequence, deliveries_of(word),
		    failed.process ? failed.pid : 0, failed.process ?: "unknown",
		    note & NOTE_DIED ? "died" : "gave it back", queue->name);
}

/* Returns the word as it is afterwards. */
static uint64_t dead_word_sweep(struct queue_sweep *sweep, uint32_t place, uint64_t word)
{
	const struct view *view = &sweep->cache->view;

	/* A broadcast that the service manager has lost was never adopted, and may have readers. */
	if (state_of(word) == QUEUED ||
	    (word_is_queued(word) && queue_by_number(sweep->cache, queue_number_of(word))))
		word = message_recall(view, place, word);
	if (state_of(word) == LEASED)
		lease_sweep(sweep, place, word);
	return atomic_load(word_at(view, place));
}

static void word_sweep(struct queue_sweep *sweep, uint32_t place, uint64_t word)
{
	const struct view *view = &sweep->cache->view;
	struct queue *queue = queue_by_number(sweep->cache, queue_number_of(word));
	const enum aside_kind kind = aside_kind_of(view, place, word);

	/* What a cell named was adopted when its queue ended, so a word with a slot is still its
	 * sender's. */
	if (state_of(word) == LEASED || (!queue && state_of(word) == QUEUED && slot_of(word))) {
		bitset_add(sweep->still_leased, queue_number_of(word));
	} else if (!queue) {
		message_free(view, place, word, CAUSE_REVOKED);
	} else if (kind != NOT_ASIDE) {
		bitset_add(sweep->has_aside[kind], queue_number_of(word));
		if (kind == ASIDE_FAILED)
			failure_report(queue, place, word);
	}
	/* A send that finds no room makes the word a lease again. */
	if (sweep->clears_a_queue && word_is_queued(word) && slot_of(word))
		bitset_add(sweep->still_leased, queue_number_of(lease_behind(view, place, word)));
}

void queue_sweep_slab(struct queue_sweep *sweep, uint32_t slab)
{
	for_each_message(scan, &sweep->cache->view, slab) {
		const uint64_t word = slot_is_being_swept(sweep->cache, slot_of(scan.word))
					      ? dead_word_sweep(sweep, scan.place, scan.word)
					      : scan.word;

		if (word_names_a_queue(word))
			word_sweep(sweep, scan.place, word);
	}
}

/* This comes after the words, so that a dead subscriber's tickets are free before its subscription
 * is. */
static void queue_forget_the_dead(struct queue *queue)
{
	const struct queue_view *view = &queue->view;
	const struct ledger *ledger = &queue->cache->ledger;

	for (uint32_t number = 0; number < view->subscriptions_max; number++) {
		const uint64_t subscription = atomic_load(&view->subscriptions[number]);
		const uint32_t state = ledger->slots[slot_of(subscription)].state;

		if (subscription && (state == SLOT_SWEEPING || state == SLOT_UNUSED))
			word_swap(&view->subscriptions[number], subscription, 0);
	}
	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		struct queue_roles *roles = &view->roles[slot];

		if (!slot_is_being_swept(queue->cache, slot))
			continue;
		if (roles->senders && !ledger->slots[slot].closed) {
			memcpy(queue->dead_sender, ledger->slots[slot].process,
			       sizeof(queue->dead_sender));
			queue->end_at_senders_death = queue_end(view);
		}
		roles->senders = roles->receivers = roles->at_end = 0;
		roles->pollers[0] = roles->pollers[1] = 0;
	}
}

/* Returns by how much the counter has risen since the last time. */
static uint64_t counter_report(const struct queue *queue, enum event_kind kind, uint64_t now,
			       uint64_t *reported)
{
	const uint64_t risen = now - MIN(now, *reported);

	*reported += risen;
	if (risen)
		event_emit_for_queue(kind, queue->cache->name, queue->name, risen);
	return risen;
}

static void queue_report(struct queue *queue)
{
	const struct queue_header *header = queue->view.header;
	uint64_t unseen;

	counter_report(queue, EVENT_REDELIVERED, atomic_load(&header->redeliveries),
		       &queue->reported_redeliveries);
	counter_report(queue, EVENT_SKIPPED, atomic_load(&header->dropped),
		       &queue->reported_dropped);
	unseen = counter_report(queue, EVENT_ABANDONED, queue->abandoned_before_sweep,
				&queue->reported_abandoned);
	if (unseen)
		log_limited(LOG_WARNING,
			    "cache \"%s\", queue \"%s\": %" PRIu64
			    " more failed, and have since been received or have given way",
			    queue->cache->name, queue->name, unseen);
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

	for (int kind = 0; kind < ASIDE_KINDS; kind++)
		if (bitset_has(sweep->has_aside[kind], view->number))
			aside_announce(view, kind);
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
			records[number].state = bitset_has(sweep->still_leased, number)
							? QUEUE_DESTROYED
							: QUEUE_UNUSED;
	sweep->task = (struct task){ .step = finish_step, .finish = then };
	sweep->number = 1;
	sweep->position = 0;
	task_start(&sweep->task, TASK_URGENT);
}
