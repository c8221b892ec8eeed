/*
 * Readers hold tickets, since a count of them could not be repaired after a crash. An object has
 * max_readers tickets, which are words like its own and mean something only while that is SHARED
 * or PUBLISHED.
 *
 *	ABSENT -share-> OFFERED -borrow-> HELD -release-> FREE -close-> ABSENT
 *	ABSENT -publish-> FREE -borrow-> HELD
 *
 * The rules, each of which tests/model shows to be needed:
 *
 * - Every write advances the ticket's generation, which a sender seeds if it finds zero.
 * - A sender, while the object is still its own, rewrites whatever tickets a dead sender left.
 * - Anybody else reads the ticket, then checks that the object's use is not over, then swaps.
 * - Whoever lets a ticket go tries to free the object: it closes each FREE ticket, stops at a taken
 *   one, and at last swaps the word. So no swap that was prepared during a use succeeds after it.
 * - A sweep also tries that for every SHARED object, in case the last reader died half-way.
 *
 * A broadcast must cost the same at any max_readers, so its sender writes no ticket. Its word says
 * how many are in use: one at first, and a subscriber that finds those all taken doubles that. Any
 * of them is available unless it is HELD, so the freer must close them all.
 */
#pragma once

#include "proto/shm/cache/transitions.h"

static inline atomic_word *tickets_of(const struct view *view, uint32_t index)
{
	return &view->tickets[(uint64_t)index * view->geometry.max_readers];
}

static inline bool is_shared(uint64_t word)
{
	return state_of(word) == SHARED || state_of(word) == PUBLISHED;
}

/* How often a broadcast's tickets can double, from one to READERS_MAX. */
#define TICKET_DOUBLINGS_MAX 10

/* For a shared word: 0 unless it is a broadcast's, and then one more than its doublings so far. */
static inline uint32_t broadcast_rank(uint64_t word)
{
	if (state_of(word) == SHARED)
		return slot_of(word);
	return word_is_queued(word) ? deliveries_of(word) + 1 : 0;
}

static inline uint32_t tickets_in_use(const struct geometry *geometry, uint64_t word)
{
	const uint32_t rank = broadcast_rank(word);

	if (!is_shared(word))
		return 0;
	if (!rank || rank > TICKET_DOUBLINGS_MAX)
		return geometry->max_readers;
	return MIN(UINT32_C(1) << (rank - 1), geometry->max_readers);
}

/* In a broadcast, an OFFERED ticket can only be what an earlier sender left when it died. */
static inline bool ticket_is_taken(uint64_t ticket, uint64_t word)
{
	return state_of(ticket) == HELD || (state_of(ticket) == OFFERED && !broadcast_rank(word));
}

/* A borrower's handle names its ticket. Those indices follow the objects'. */
static inline bool handle_is_ticket(const struct view *view, uint64_t handle)
{
	const struct geometry *geometry = &view->geometry;

	return handle_index(handle) >= geometry->limit &&
	       handle_index(handle) - geometry->limit < geometry->limit * geometry->max_readers;
}

/* The index of the object that a ticket's handle belongs to. */
static inline uint32_t ticket_object(const struct view *view, uint64_t handle)
{
	return (handle_index(handle) - view->geometry.limit) / view->geometry.max_readers;
}

/* For the owner. `readers` must not be more than max_readers. */
void object_share(const struct view *view, uint64_t handle, const uint64_t *readers, size_t count);
/* For the owner. Slot 0 publishes for good. */
void object_publish(const struct view *view, uint64_t handle, uint32_t slot);
/*
 * Ends a publication, unless its word has moved on from `seen`. It is freed with its last ticket.
 */
bool object_withdraw(const struct view *view, uint32_t index, uint64_t seen);

/* Returns 0 and the ticket's handle, -ESTALE or -EUSERS. Sets no error. */
int ticket_borrow(const struct view *view, uint64_t handle, uint64_t peer, uint32_t tag,
		  uint64_t *ret);
/* The same for a subscriber, with the handle from a cell. */
int ticket_borrow_broadcast(const struct view *view, uint64_t handle, uint32_t tag, uint64_t *ret);

enum ticket_outcome {
	TICKET_NOT_HELD,
	TICKET_RELEASED,
	TICKET_FREED_OBJECT, /* which the caller must announce */
};

enum ticket_outcome ticket_release(const struct view *view, uint64_t handle, uint64_t peer);
/* Lets go of the tickets that the judge condemns, and frees the object if that leaves none. */
void tickets_sweep(const struct view *view, uint32_t index, uint64_t use, judge_fn *judge,
		   void *context, struct tally *tally);
