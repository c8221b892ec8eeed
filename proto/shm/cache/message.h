/*
 * A message is a word that names a queue: an object's own, or one of its tickets. Its *place* is
 * the index in its handle, so the places of tickets follow those of objects. This finds what
 * belongs to a place.
 *
 * Each place has a record, for its envelopes and a ticket's bookkeeping. The records would take
 * more address space than all the rest, and few are touched. So they are mapped only as they are
 * needed, and charged for only as they are allocated. Check view_has_records() before touching one.
 */
#pragma once

#include "proto/shm/cache/ticket.h"

/*
 * A length also says which of the place's two envelopes the message has. A sender writes the other,
 * so that a lease keeps its own until the send is complete.
 */
#define LENGTH_HAS_ENVELOPE (UINT64_C(1) << 63)
#define LENGTH_SECOND_ENVELOPE (UINT64_C(1) << 62)
#define LENGTH_BYTES (LENGTH_SECOND_ENVELOPE - 1)

/* For an object's index. Returns false if they cannot be mapped. */
static inline bool view_has_records(const struct view *view, uint32_t index)
{
	return likely(index < atomic_load_explicit(&view->recorded, memory_order_acquire)) ||
	       (view->map_records && view->map_records(view, index));
}

/* Whether the word at this place can be read as a message. */
static inline bool view_has_records_for(const struct view *view, uint32_t place)
{
	return !place_is_ticket(view, place) || view_has_records(view, place_object(view, place));
}

static inline struct record *record_at(const struct view *view, uint32_t place)
{
	const struct geometry *geometry = &view->geometry;
	const uint64_t index = place_object(view, place);
	const uint64_t row =
		index / RECORDS_A_ROW * (geometry->max_readers + 1) +
		(place_is_ticket(view, place) ? 1 + place - ticket_place(view, index, 0) : 0);

	return (struct record *)(atomic_load_explicit(&view->records, memory_order_acquire) +
				 (row * RECORDS_A_ROW + index % RECORDS_A_ROW) *
					 geometry->record_size);
}

/* The one that this length chooses. */
static inline struct envelope *envelope_at(const struct view *view, uint32_t place, uint64_t length)
{
	const size_t size = (view->geometry.record_size - sizeof(struct record)) / 2;

	return (struct envelope *)((char *)(record_at(view, place) + 1) +
				   (length & LENGTH_SECOND_ENVELOPE ? size : 0));
}

static inline atomic_word *length_at(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place) ? &record_at(view, place)->length
					    : &view->lengths[place];
}

static inline atomic_word *note_at(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place) ? &record_at(view, place)->note : &view->notes[place];
}

static inline atomic_word *first_seen_at(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place) ? &record_at(view, place)->first_seen
					    : &view->first_seen[place];
}

static inline struct saved_lease *saved_at(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place) ? &record_at(view, place)->saved
					    : &view->saved_leases[place];
}

/* Goes through the messages of some objects. */
struct message_scan {
	uint32_t place;
	uint64_t word;

	uint32_t next_index, end;
	uint32_t next_ticket, tickets_end; /* as places */
};

static inline bool message_scan_next(const struct view *view, struct message_scan *scan)
{
	do {
		if (unlikely(scan->next_ticket < scan->tickets_end)) {
			scan->place = scan->next_ticket++;
			scan->word = atomic_load(word_at(view, scan->place));
			continue;
		}
		if (scan->next_index >= scan->end)
			return false;
		scan->place = scan->next_index++;
		scan->word = atomic_load(&view->words[scan->place]);
		if (unlikely(is_shared(scan->word)) && atomic_load(&view->header->has_clones) &&
		    view_has_records(view, scan->place)) {
			scan->next_ticket = ticket_place(view, scan->place, 0);
			scan->tickets_end =
				scan->next_ticket + tickets_in_use(&view->geometry, scan->word);
		}
	} while (!word_names_a_queue(scan->word));
	return true;
}

#define for_each_message(scan, view, slab)                                                   \
	for (struct message_scan scan = { .next_index = slab_start(&(view)->geometry, slab), \
					  .end = slab_stop(view, slab) };                    \
	     message_scan_next(view, &(scan));)
