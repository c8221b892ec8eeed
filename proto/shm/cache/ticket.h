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
 * of them is available unless it is taken, so the freer must close them all.
 *
 * A ticket that is HELD can be sent like an object, and is then QUEUED, LEASED or PUBLISHED. It
 * can also be cloned, which takes another ticket even while the object is SHARED. An owner's first
 * clone counts its tickets as a broadcast does. The rules, each of which tests/model/clones.pml
 * shows to be needed:
 *
 * - A freer that has closed every ticket reads them all again, and starts over if any has changed.
 * - An owner writes its own ticket before it makes the word SHARED. A sweep undoes that for one
 *   that died in between.
 * - A subscriber to a ticket holds none yet. So it takes only a FREE ticket, which the freer must
 *   change, and checks that the message is still there after reading that ticket.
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
	return word_is_in_use(ticket) && (state_of(ticket) != OFFERED || !broadcast_rank(word));
}

/* A borrower's handle names its ticket. Those indices follow the objects'. */
static inline bool handle_is_ticket(const struct view *view, uint64_t handle)
{
	const struct geometry *geometry = &view->geometry;

	return handle_index(handle) >= geometry->limit &&
	       handle_index(handle) - geometry->limit < geometry->limit * geometry->max_readers;
}

/* A place is the index in a handle, which is an object's or a ticket's. */
static inline bool place_is_ticket(const struct view *view, uint32_t place)
{
	return unlikely(place >= view->geometry.limit);
}

static inline uint32_t place_object(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place)
		       ? (place - view->geometry.limit) / view->geometry.max_readers
		       : place;
}

static inline uint32_t ticket_place(const struct view *view, uint32_t index, uint32_t number)
{
	return view->geometry.limit + index * view->geometry.max_readers + number;
}

static inline bool place_is_present(const struct view *view, uint32_t place)
{
	return handle_is_present(view, handle_make(0, place_object(view, place)));
}

static inline atomic_word *word_at(const struct view *view, uint32_t place)
{
	return place_is_ticket(view, place) ? &view->tickets[place - view->geometry.limit]
					    : &view->words[place];
}

/* After a clone, an owner's handle stands for this one, of its object's first ticket. */
static inline uint64_t first_ticket_handle(const struct view *view, uint64_t handle)
{
	return handle_make(word_make(generation_scatter(~handle), ABSENT, 0),
			   ticket_place(view, handle_index(handle), 0));
}

/* The handle of the ticket that this peer holds or leases under that handle, or 0. */
uint64_t ticket_held_under(const struct view *view, uint64_t handle, uint64_t peer);

/* Once, before the first clone is made or the first borrow is sent. */
static inline void clones_begin(const struct view *view)
{
	if (unlikely(!atomic_load(&view->header->has_clones)))
		atomic_store(&view->header->has_clones, true);
}

/* For the owner, whose word is `seen`. Makes the object SHARED, and the owner's hold a ticket. */
void object_clone(const struct view *view, uint32_t index, uint64_t seen);
/* For an object whose owner has died. */
void object_unclone(const struct view *view, uint32_t index);
/*
 * Takes one more ticket of the object that `source` is a ticket of. That is the caller's own, or is
 * in a broadcast. Returns 0 and a handle, -ESTALE if the source has gone, or -EUSERS.
 */
int ticket_add(const struct view *view, uint64_t source, uint32_t tag, uint64_t *ret);
/* Frees a message that waits in a queue, unless its word has moved on from `seen`. */
bool message_free(const struct view *view, uint32_t place, uint64_t seen, enum cause cause);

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

/* For its holder. Returns whether that has freed the object, which the caller must then announce.
 */
bool ticket_release(const struct view *view, uint64_t handle);
/* Lets go of the tickets that the judge condemns, and frees the object if that leaves none. */
void tickets_sweep(const struct view *view, uint32_t index, uint64_t use, judge_fn *judge,
		   void *context, struct tally *tally);

static inline bool slab_is_in_use(const struct view *view, uint32_t slab)
{
	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++)
		if (word_is_in_use(word_peek(&view->words[index])))
			return true;
	return false;
}

struct ticket_census {
	uint32_t broadcast; /* these wait in a broadcast */
	uint32_t own;	    /* these are the slot's borrows */
};

struct ticket_census tickets_count(const struct view *view, uint32_t index, uint32_t slot);
