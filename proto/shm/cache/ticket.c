#include "proto/shm/cache/ticket.h"

#include <errno.h>

/* Returns the object's word, or 0 if the use that `use` is a word or handle of is over. */
static uint64_t ticket_read(const struct view *view, uint32_t index, uint64_t use,
			    const atomic_word *ticket, uint64_t *ret)
{
	uint64_t word;

	*ret = atomic_load(ticket);
	word = atomic_load(&view->words[index]);
	return generation_of(word) == generation_of(use) && is_shared(word) ? word : 0;
}

/* What stands for a ticket of zero, whose page is new or was punched. */
static uint64_t ticket_seed(uint64_t handle, uint32_t number)
{
	return word_make(generation_scatter(handle + ((uint64_t)number << 20)), ABSENT, 1);
}

/* A release, so that whoever reads this ticket and then the word cannot see the last use's word. */
static void ticket_issue(atomic_word *ticket, uint64_t handle, uint32_t number, enum state state,
			 uint32_t tag)
{
	const uint64_t old = word_peek(ticket) ?: ticket_seed(handle, number);

	atomic_store_explicit(ticket, word_advanced(old, state, tag), memory_order_release);
}

void object_share(const struct view *view, uint64_t handle, const uint64_t *readers, size_t count)
{
	atomic_word *tickets = tickets_of(view, handle_index(handle));

	for (uint32_t i = 0; i < view->geometry.max_readers; i++) {
		if (i < count)
			ticket_issue(&tickets[i], handle, i, OFFERED, tag_of(readers[i]));
		else if (state_of(word_peek(&tickets[i])) != ABSENT)
			ticket_issue(&tickets[i], handle, i, ABSENT, 0);
	}
	/* Sequentially consistent, for the same reason as in object_offer(). */
	atomic_store(&view->words[handle_index(handle)], word_moved(handle, SHARED, CAUSE_NONE));
}

void object_publish(const struct view *view, uint64_t handle, uint32_t slot)
{
	atomic_word *tickets = tickets_of(view, handle_index(handle));

	for (uint32_t i = 0; i < view->geometry.max_readers; i++)
		ticket_issue(&tickets[i], handle, i, FREE, CAUSE_NONE);
	atomic_store(&view->words[handle_index(handle)],
		     word_moved(handle, PUBLISHED, tag_make(slot, 0)));
}

/*
 * Returns false if somebody else has changed the ticket first. In a broadcast even an ABSENT ticket
 * can be taken, so a closed one is told apart by a mark, which is made of the object's generation.
 */
static bool ticket_close(atomic_word *ticket, uint64_t seen, uint64_t word)
{
	const uint32_t mark = broadcast_rank(word) ? tag_of(generation_of(word)) : 0;

	if (!seen || (state_of(seen) == ABSENT && (!broadcast_rank(word) || tag_of(seen) == mark)))
		return true;
	return word_swap(ticket, seen, word_advanced(seen, ABSENT, mark));
}

/*
 * Whoever beats us to a ticket either has closed it, or has taken it and will come here in turn.
 * Letting go and looking are sequentially consistent, so of two last readers one sees the other.
 * Returns whether it freed the object, and leaves the announcement to the caller.
 */
static bool try_to_free(const struct view *view, uint32_t index, uint64_t use, enum cause cause)
{
	atomic_word *tickets = tickets_of(view, index);
	uint32_t number = 0;
	uint64_t word, ticket;

	/* Once it is SHARED, a ticket that is still zero can no longer be taken. */
	if (state_of(atomic_load(&view->words[index])) != SHARED)
		return false;
	do {
		word = ticket_read(view, index, use, &tickets[number], &ticket);
		if (state_of(word) != SHARED || ticket_is_taken(ticket, word) ||
		    !ticket_close(&tickets[number], ticket, word))
			return false;
	} while (++number < tickets_in_use(&view->geometry, word));
	return word_swap(&view->words[index], word,
			 word_moved(word, FREE, detail_of(word) ?: cause));
}

bool object_withdraw(const struct view *view, uint32_t index, uint64_t seen)
{
	const uint64_t shared =
		word_moved(seen, SHARED, tag_make(broadcast_rank(seen), CAUSE_NONE));

	if (!word_swap(&view->words[index], seen, shared))
		return false;
	if (try_to_free(view, index, seen, CAUSE_READ))
		object_announce(view, index);
	return true;
}

/* Returns the borrower's handle, or 0 if somebody else has changed the ticket first. */
static uint64_t ticket_take(const struct view *view, uint32_t index, uint32_t number, uint64_t seen,
			    uint32_t tag)
{
	const struct geometry *geometry = &view->geometry;

	if (!word_swap(&tickets_of(view, index)[number], seen, word_advanced(seen, HELD, tag)))
		return 0;
	return handle_after(seen, geometry->limit + index * geometry->max_readers + number);
}

int ticket_borrow(const struct view *view, uint64_t handle, uint64_t peer, uint32_t tag,
		  uint64_t *ret)
{
	const struct geometry *geometry = &view->geometry;
	const uint32_t index = handle_index(handle);
	atomic_word *tickets = tickets_of(view, index);
	uint64_t word = atomic_load(&view->words[index]), ticket;

	for (uint32_t i = 0; i < geometry->max_readers && is_shared(word); i++) {
		bool available;

		word = ticket_read(view, index, handle, &tickets[i], &ticket);
		if (broadcast_rank(word))
			return -ESTALE;
		available = state_of(word) == PUBLISHED
				    ? state_of(ticket) == FREE
				    : word && ticket == word_moved(ticket, OFFERED, tag_of(peer));
		*ret = available ? ticket_take(view, index, i, ticket, tag) : 0;
		if (*ret)
			return 0;
	}
	return state_of(word) == PUBLISHED ? -EUSERS : -ESTALE;
}

/*
 * Nobody takes a ticket from zero, since that swap could still succeed after the page was punched
 * again. For the same reason no two tries write the same seed.
 */
static void ticket_seed_if_zero(atomic_word *ticket, uint64_t handle, uint32_t tag)
{
	static _Atomic uint64_t tries;

	word_swap(ticket, 0,
		  ticket_seed(handle + (atomic_fetch_add(&tries, 1) << 32), slot_of(tag)));
}

static uint64_t with_tickets_doubled(uint64_t word)
{
	return word + queue_detail(0, 1);
}

int ticket_borrow_broadcast(const struct view *view, uint64_t handle, uint32_t tag, uint64_t *ret)
{
	const uint32_t index = handle_index(handle);
	atomic_word *tickets = tickets_of(view, index);
	uint64_t ticket;

	for (uint32_t i = 0; i < view->geometry.max_readers;) {
		const uint64_t word = ticket_read(view, index, handle, &tickets[i], &ticket);

		if (!word_is_queued(word))
			return -ESTALE;
		if (i >= tickets_in_use(&view->geometry, word)) {
			word_swap(&view->words[index], word, with_tickets_doubled(word));
		} else if (!ticket) {
			ticket_seed_if_zero(&tickets[i], handle, tag);
		} else {
			*ret = state_of(ticket) == HELD ? 0
							: ticket_take(view, index, i, ticket, tag);
			if (*ret)
				return 0;
			i++;
		}
	}
	/* The last ticket may have been closed and not taken. */
	return word_is_queued(ticket_read(view, index, handle, tickets, &ticket)) ? -EUSERS
										  : -ESTALE;
}

enum ticket_outcome ticket_release(const struct view *view, uint64_t handle, uint64_t peer)
{
	const uint32_t index = ticket_object(view, handle);
	atomic_word *ticket = &view->tickets[handle_index(handle) - view->geometry.limit];
	uint64_t word;

	if (!handle_is_present(view, handle_make(0, index)))
		return TICKET_NOT_HELD;
	word = atomic_load(&view->words[index]);
	if (!is_shared(word) || !word_is_held_by(word_peek(ticket), handle, slot_of(peer)))
		return TICKET_NOT_HELD;
	atomic_store(ticket, word_advanced(handle, FREE, CAUSE_RELEASED));
	return try_to_free(view, index, word, CAUSE_READ) ? TICKET_FREED_OBJECT : TICKET_RELEASED;
}

void tickets_sweep(const struct view *view, uint32_t index, uint64_t use, judge_fn *judge,
		   void *context, struct tally *tally)
{
	atomic_word *tickets = tickets_of(view, index);
	enum cause last = CAUSE_READ;
	uint64_t ticket;

	for (uint32_t i = 0; i < view->geometry.max_readers; i++) {
		const uint64_t word = ticket_read(view, index, use, &tickets[i], &ticket);
		enum cause cause;

		if (i >= tickets_in_use(&view->geometry, word))
			break;
		cause = ticket_is_taken(ticket, word) ? judge(ticket, index, context) : CAUSE_NONE;
		if (cause && word_swap(&tickets[i], ticket, word_advanced(ticket, FREE, cause))) {
			tally->by_cause[cause]++;
			last = cause;
		}
	}
	if (try_to_free(view, index, use, last))
		object_announce(view, index);
}
