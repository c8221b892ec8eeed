#include "proto/shm/queue/work.h"

#include "proto/shm/cache/first_seen.h"
#include "proto/shm/cache/shortage.h"

uint64_t message_recall(const struct view *view, uint32_t place, uint64_t queued)
{
	const uint64_t word = lease_behind(view, place, queued)
				      ?: word_moved(queued, HELD, tag_make(slot_of(queued), 0));

	message_unstage(view, place, word);
	return word;
}

bool lease_fails(const struct queue_view *queue, uint32_t place, uint64_t lease, enum lease_end how)
{
	return lease_note(queue->cache, place, lease) & NOTE_FAILED ||
	       deliveries_of(lease) >=
		       (how == LEASE_CLOSED ? DELIVERIES_MAX : queue->options.max_deliveries);
}

static uint64_t note_ended(uint64_t note, enum lease_end how)
{
	return (note & ~(NOTE_ASIDE | NOTE_DIED | NOTE_REQUEUED)) |
	       (how == LEASE_DIED ? NOTE_DIED : NOTE_REQUEUED);
}

enum aside_kind lease_set_aside(const struct queue_view *queue, uint32_t place, uint64_t lease,
				enum lease_end how, uint64_t holder)
{
	const struct view *view = queue->cache;
	const bool fails = lease_fails(queue, place, lease, how);
	/* The new generation ends the handle that the holder had. */
	const uint64_t word = word_advanced(lease, QUEUED, detail_of(lease));
	uint64_t note = lease_note(view, place, lease);

	/* One that has been read from the failed queue keeps the reason for which it went there. */
	if (!(note & NOTE_FAILED)) {
		note = note_ended(note, how) | NOTE_ASIDE | (fails ? NOTE_FAILED : 0);
		atomic_store(&saved_at(view, place)->unreported_holder, fails ? holder : 0);
		atomic_fetch_add(fails ? &queue->header->abandoned : &queue->header->redeliveries,
				 1);
	}
	lease_restore(view, place, lease, note);
	first_seen_store(view, place, word, now_ms());
	atomic_store(word_at(view, place), word);
	return fails ? ASIDE_FAILED : ASIDE_REPEAT;
}

void aside_announce(const struct queue_view *queue, enum aside_kind kind)
{
	struct queue_header *header = queue->header;

	backlog_add(&header->aside[kind]);
	bell_ring(kind == ASIDE_FAILED ? &header->failure : &header->data, &queue->event);
	if (kind == ASIDE_FAILED && !queue->options.keep_failed) {
		backlog_add(&queue->cache->header->failed);
		shortage_wake(queue->cache);
	}
}

bool lease_requeue(const struct queue_view *queue, uint32_t place, uint64_t lease)
{
	const struct view *view = queue->cache;
	const uint64_t queued = word_advanced(lease, QUEUED, tag_of(lease));

	/* If this process dies before a cell is filled, the daemon finds the lease by what is
	 * saved. */
	lease_save(view, place, lease);
	lease_restore(view, place, lease,
		      note_ended(lease_note(view, place, lease), LEASE_REQUEUED));
	atomic_store(word_at(view, place), queued);
	if (!queue_fill_spare(queue, handle_make(queued, place), UINT32_MAX)) {
		message_unstage(view, place, lease);
		return false;
	}
	atomic_fetch_add(&queue->header->redeliveries, 1);
	queue_call_receivers(queue, queue_tail(queue), 1);
	return true;
}

void lease_retry(const struct queue_view *queue, uint32_t place, uint64_t lease, uint64_t length)
{
	const struct view *view = queue->cache;

	lease_save(view, place, lease);
	atomic_store(length_at(view, place), length);
	atomic_store(note_at(view, place),
		     lease_note(view, place, lease) & ~(NOTE_FAILED | NOTE_DIED | NOTE_REQUEUED));
	atomic_store(word_at(view, place), word_advanced(lease, QUEUED, queue->number));
	aside_announce(queue, ASIDE_REPEAT);
}

static bool message_may_come_back(const struct queue_view *queue, uint32_t place, uint64_t word)
{
	const struct view *view = queue->cache;

	if (state_of(word) != LEASED && !slot_of(word))
		return queue_number_of(word) == queue->number &&
		       aside_kind_of(view, place, word) == ASIDE_REPEAT;
	if (state_of(word) != LEASED)
		word = lease_behind(view, place, word);
	return queue_number_of(word) == queue->number &&
	       !(lease_note(view, place, word) & NOTE_FAILED) &&
	       !atomic_load(&queue->roles[slot_of(word)].at_end);
}

bool queue_may_refill(const struct queue_view *queue)
{
	const struct view *view = queue->cache;

	if (queue->options.max_deliveries == 1)
		return false;
	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++) {
		if (!slab_can_be_read(view, slab))
			continue;
		for_each_message(scan, view, slab)
			if (message_may_come_back(queue, scan.place, scan.word))
				return true;
	}
	return false;
}
