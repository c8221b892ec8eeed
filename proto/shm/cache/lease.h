/*
 * What a cache knows of the messages of its work queues. It is here and not in the queue's file,
 * since an acquire must be able to free a failed message of a queue that it has not opened.
 *
 * A message that comes back unfinished is set aside: its word is QUEUED, with no slot, and is in no
 * cell. Its note says whether it waits there as a repeat or has failed. Receivers find such words
 * by a scan, so there is no list that could fill up or be left half changed.
 *
 * The rules, each of which tests/model/leases.pml shows to be needed:
 *
 * - Only the message's holder writes its note and length, and it does so before it changes the
 * word.
 * - Before a lease is handed on, its note and length are saved, since the hand-off overwrites them.
 * - To acknowledge a lease forgets what was saved, or a later send would pass for that one.
 * - Whoever sets a message aside adds to its backlog afterwards. A sweep does so for all that it
 * sees.
 * - A scan clears a backlog only as far as it had been added to before the scan began.
 */
#pragma once

#include "proto/shm/cache/message.h"

/* A note is a message's sequence, and these. The first two are its queue's options. */
#define NOTE_NO_REPEATS (UINT64_C(1) << 63)
#define NOTE_KEEP_FAILED (UINT64_C(1) << 62)
#define NOTE_ASIDE (UINT64_C(1) << 61)
#define NOTE_FAILED (UINT64_C(1) << 60) /* it stays so until it is sent again */
#define NOTE_DIED (UINT64_C(1) << 59)	/* this or the next says how its last lease ended */
#define NOTE_REQUEUED (UINT64_C(1) << 58)
#define NOTE_SEQUENCE (NOTE_REQUEUED - 1)

#define DELIVERIES_MAX 63

enum aside_kind {
	ASIDE_REPEAT,
	ASIDE_FAILED,
	ASIDE_KINDS,
	NOT_ASIDE = ASIDE_KINDS,
};

/* What was read from the note is true of `word` only if a swap of that word then succeeds. */
static inline enum aside_kind aside_kind_of(const struct view *view, uint32_t place, uint64_t word)
{
	uint64_t note;

	if (likely(state_of(word) != QUEUED || slot_of(word)))
		return NOT_ASIDE;
	note = word_peek(note_at(view, place));
	if (!(note & NOTE_ASIDE))
		return NOT_ASIDE;
	return note & NOTE_FAILED ? ASIDE_FAILED : ASIDE_REPEAT;
}

/* Whether it is a failed message that is freed when its memory is needed. */
static inline bool message_may_give_way(const struct view *view, uint32_t place, uint64_t word)
{
	return aside_kind_of(view, place, word) == ASIDE_FAILED &&
	       !(word_peek(note_at(view, place)) & NOTE_KEEP_FAILED);
}

static inline bool backlog_is_pending(const struct backlog *backlog)
{
	return atomic_load(&backlog->added) != atomic_load(&backlog->cleared);
}

static inline void backlog_add(struct backlog *backlog)
{
	atomic_fetch_add(&backlog->added, 1);
}

/* A late store of an old value only costs somebody a scan. */
static inline void backlog_clear(struct backlog *backlog, uint64_t added_before_the_scan)
{
	atomic_store(&backlog->cleared, added_before_the_scan);
}

/* For the owner, before it writes the length or the note for a hand-off. `word` is the message's.
 */
static inline void lease_save(const struct view *view, uint32_t place, uint64_t word)
{
	struct saved_lease *saved = saved_at(view, place);

	if (likely(state_of(word) != LEASED) || word_peek(&saved->word) == word)
		return;
	atomic_store_explicit(&saved->note, word_peek(note_at(view, place)), memory_order_relaxed);
	atomic_store_explicit(&saved->length, word_peek(length_at(view, place)),
			      memory_order_relaxed);
	atomic_store_explicit(&saved->word, word, memory_order_release);
#ifndef __SANITIZE_THREAD__ /* which refuses fences */
	atomic_thread_fence(memory_order_release);
#endif
}

/*
 * After a send of a lease that could have come again, so that nobody who waits for the end of its
 * queue takes the send to be still under way. It is a swap, since the next holder may be saving its
 * own.
 */
static inline void lease_forget(const struct view *view, uint32_t place, uint64_t lease)
{
	struct saved_lease *saved = saved_at(view, place);

	if (unlikely(state_of(lease) == LEASED) && !(word_peek(&saved->note) & NOTE_NO_REPEATS))
		word_swap(&saved->word, lease, 0);
}

/* The lease that a queued word was made from by its sender, or 0. */
uint64_t lease_behind(const struct view *view, uint32_t place, uint64_t queued);
/* A lease's own note, whatever a hand-off has written since. */
uint64_t lease_note(const struct view *view, uint32_t place, uint64_t lease);
/* The same for its length. */
uint64_t lease_length(const struct view *view, uint32_t place, uint64_t lease);
/* Puts its length back, and gives it this note. */
void lease_restore(const struct view *view, uint32_t place, uint64_t lease, uint64_t note);
/* Makes the object plainly HELD, by the same owner and under the same handle. */
void lease_acknowledge(const struct view *view, uint32_t place, uint64_t lease, uint32_t tick);

/* Whether a clean close of the cache acknowledges the lease. */
static inline bool lease_ends_at_close(const struct view *view, uint32_t place, uint64_t lease)
{
	return (lease_note(view, place, lease) & (NOTE_NO_REPEATS | NOTE_FAILED)) ==
	       NOTE_NO_REPEATS;
}

/* Messages that are set aside, as a scan found them. It starts as zeros. */
struct aside_list {
	struct aside_entry {
		uint64_t word;
		uint64_t age_ms, sequence;
		uint32_t place;
	} * entries;
	uint32_t count, capacity;
};

/* Lists those of one queue, the lowest sequence last. */
int aside_list_queue(struct aside_list *list, const struct view *view, uint32_t queue_number,
		     enum aside_kind kind);

/* Of objects that nothing keeps but failed messages. */
struct failed_count {
	uint32_t all, may_give_way;
};

struct failed_count slab_count_failed(const struct view *view, uint32_t slab);

/*
 * Returns how many objects of a slab may give way, or 0 if it has any other object in
 * use. `ret_age_ms` is for how long the latest of them has been failed.
 */
uint32_t slab_has_only_failed(const struct view *view, uint32_t slab, uint64_t *ret_age_ms);
void slab_give_way(const struct view *view, uint32_t slab);
/*
 * For a client that lacks so many objects of a class. Frees the oldest failed messages that make up
 * for them, and returns true; or frees none. `slabs_can_go` allows a slab of another class.
 */
bool failed_give_way(const struct view *view, uint32_t class, uint64_t lacking, bool slabs_can_go);

/*
 * Which envelope the holder of this word passes on, as the bits of a length. A borrow that is no
 * lease has them beside its generation, so that to take a ticket need not write its record.
 */
static inline uint64_t envelope_bits(const struct view *view, uint32_t place, uint64_t word)
{
	uint64_t borrowed;

	if (state_of(word) == LEASED)
		return lease_length(view, place, word) & ~LENGTH_BYTES;
	if (!place_is_ticket(view, place))
		return 0;
	borrowed = word_peek(&record_at(view, place)->borrowed_envelope);
	return (uint32_t)borrowed == generation_of(word) ? borrowed & ~LENGTH_BYTES : 0;
}

static inline void borrow_set_envelope(const struct view *view, uint64_t ticket, uint64_t length)
{
	atomic_store_explicit(&record_at(view, handle_index(ticket))->borrowed_envelope,
			      (length & ~LENGTH_BYTES) | generation_of(ticket),
			      memory_order_relaxed);
}

/* Copies an envelope to a place that the caller holds. */
void envelope_copy(const struct view *view, uint32_t to, uint32_t from, uint64_t length);
/* Before object_clone(): gives the owner's ticket all that belongs to its lease. */
void lease_copy_to_ticket(const struct view *view, uint32_t index, uint64_t lease);
/* Makes an object that the same slot holds a lease like that of the object `from`. */
void lease_copy_to_object(const struct view *view, uint32_t from, uint64_t held);
