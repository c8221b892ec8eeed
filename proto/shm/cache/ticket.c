#include "proto/shm/cache/ticket.h"

#include <errno.h>

#define FREE_TRIES_MAX 16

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
	/* Sequentially consistent, for the reason that object_offer() gives. */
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
 * Updates `seen`, or returns false if somebody else has changed the ticket first. In a
 * broadcast even an ABSENT ticket can be taken, so a closed one is told apart by a mark, which is
 * made of the object's generation.
 */
static bool ticket_close(atomic_word *ticket, uint64_t *seen, uint64_t word)
{
	const uint32_t mark = broadcast_rank(word) ? tag_of(generation_of(word)) : 0;
	const uint64_t open = *seen;

	if (!open || (state_of(open) == ABSENT && (!broadcast_rank(word) || tag_of(open) == mark)))
		return true;
	*seen = word_advanced(open, ABSENT, mark);
	return word_swap(ticket, open, *seen);
}

/* Every write raises a ticket, so their sum stays the same only if they all do. */
static uint64_t tickets_sum(const atomic_word *tickets, uint32_t count)
{
	uint64_t sum = 0;

	while (count--)
		sum += atomic_load(&tickets[count]);
	return sum;
}

/* Returns 1 if it has freed the object, 0 if that is not to be done, or -EAGAIN after a race. */
static int free_once(const struct view *view, uint32_t index, uint64_t use, enum cause cause)
{
	atomic_word *tickets = tickets_of(view, index);
	uint64_t word, ticket, sum = 0;
	uint32_t number = 0;

	/* Once it is SHARED, a ticket that is still zero can be taken only by way of another. */
	if (state_of(atomic_load(&view->words[index])) != SHARED)
		return 0;
	do {
		word = ticket_read(view, index, use, &tickets[number], &ticket);
		if (state_of(word) != SHARED || ticket_is_taken(ticket, word))
			return 0;
		if (!ticket_close(&tickets[number], &ticket, word))
			return -EAGAIN;
		sum += ticket;
	} while (++number < tickets_in_use(&view->geometry, word));
	if (atomic_load(&view->header->has_clones) && tickets_sum(tickets, number) != sum)
		return -EAGAIN;
	return word_swap(&view->words[index], word,
			 word_moved(word, FREE, detail_of(word) ?: cause))
		       ? 1
		       : -EAGAIN;
}

/*
 * Letting go and looking are sequentially consistent, so of two last readers one sees the other.
 * Returns whether it freed the object, and leaves the announcement to the caller. If it loses too
 * many races, the next sweep tries again.
 */
static bool try_to_free(const struct view *view, uint32_t index, uint64_t use, enum cause cause)
{
	int r = -EAGAIN;

	for (int tries = 0; r < 0 && tries < FREE_TRIES_MAX; tries++)
		r = free_once(view, index, use, cause);
	return r > 0;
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
	if (!word_swap(&tickets_of(view, index)[number], seen, word_advanced(seen, HELD, tag)))
		return 0;
	return handle_after(seen, ticket_place(view, index, number));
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
	return word + (state_of(word) == SHARED ? tag_make(1, 0) : queue_detail(0, 1));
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
			*ret = ticket_is_taken(ticket, word)
				       ? 0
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

int ticket_add(const struct view *view, uint64_t source, uint32_t tag, uint64_t *ret)
{
	const uint32_t index = place_object(view, handle_index(source));
	atomic_word *tickets = tickets_of(view, index);

	for (uint32_t i = 0; i < view->geometry.max_readers;) {
		const uint64_t ticket = atomic_load(&tickets[i]),
			       word = atomic_load(&view->words[index]);
		const uint64_t seen = atomic_load(word_at(view, handle_index(source)));

		if (generation_of(seen) != generation_of(source) || !word_is_in_use(seen) ||
		    !is_shared(word))
			return -ESTALE;
		if (i >= tickets_in_use(&view->geometry, word))
			word_swap(&view->words[index], word, with_tickets_doubled(word));
		else if (ticket_is_taken(ticket, word))
			i++;
		else if (!ticket)
			ticket_seed_if_zero(&tickets[i], source, tag);
		else if (word_is_queued(seen) && state_of(ticket) != FREE)
			word_swap(&tickets[i], ticket, word_advanced(ticket, FREE, CAUSE_NONE));
		else if ((*ret = ticket_take(view, index, i, ticket, tag)))
			return 0;
	}
	return -EUSERS;
}

struct ticket_census tickets_count(const struct view *view, uint32_t index, uint32_t slot)
{
	const uint64_t word = atomic_load(&view->words[index]);
	struct ticket_census census = { 0 };

	for (uint32_t i = 0; i < tickets_in_use(&view->geometry, word); i++) {
		const uint64_t ticket = atomic_load(&tickets_of(view, index)[i]);

		census.broadcast += state_of(ticket) == PUBLISHED;
		census.own += (state_of(ticket) == HELD || state_of(ticket) == LEASED) &&
			      slot_of(ticket) == slot;
	}
	return census;
}

void object_clone(const struct view *view, uint32_t index, uint64_t seen)
{
	const uint64_t first = first_ticket_handle(view, handle_make(seen, index));
	const uint32_t rank_of_two_tickets = 2;

	atomic_store_explicit(tickets_of(view, index),
			      word_moved(first, state_of(seen), tag_of(seen)),
			      memory_order_release);
	atomic_store_explicit(&view->words[index],
			      word_moved(seen, SHARED, tag_make(rank_of_two_tickets, CAUSE_NONE)),
			      memory_order_release);
}

void object_unclone(const struct view *view, uint32_t index)
{
	if (word_is_in_use(word_peek(tickets_of(view, index))))
		ticket_issue(tickets_of(view, index), handle_make(0, index), 0, ABSENT, 0);
}

uint64_t ticket_held_under(const struct view *view, uint64_t handle, uint64_t peer)
{
	const uint32_t index = place_object(view, handle_index(handle));
	uint64_t word, ticket;

	if (!place_is_present(view, handle_index(handle)))
		return 0;
	word = atomic_load(&view->words[index]);
	if (!is_shared(word))
		return 0;
	if (index == handle_index(handle))
		handle = first_ticket_handle(view, handle);
	ticket = word_peek(word_at(view, handle_index(handle)));
	return word_is_held_by(ticket, handle, slot_of(peer)) ||
			       word_is_leased_by(ticket, handle, slot_of(peer))
		       ? handle
		       : 0;
}

bool ticket_release(const struct view *view, uint64_t handle)
{
	const uint32_t index = place_object(view, handle_index(handle));
	const uint64_t word = atomic_load(&view->words[index]);

	atomic_store(word_at(view, handle_index(handle)),
		     word_advanced(handle, FREE, CAUSE_RELEASED));
	return try_to_free(view, index, word, CAUSE_READ);
}

bool message_free(const struct view *view, uint32_t place, uint64_t seen, enum cause cause)
{
	const uint32_t index = place_object(view, place);
	uint64_t word;

	if (!place_is_ticket(view, place))
		return state_of(seen) == PUBLISHED ? object_withdraw(view, index, seen)
						   : object_free(view, index, seen, cause);
	word = atomic_load(&view->words[index]);
	if (!word_swap(word_at(view, place), seen, word_advanced(seen, FREE, cause)))
		return false;
	if (try_to_free(view, index, word, cause))
		object_announce(view, index);
	return true;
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
		if (!ticket_is_taken(ticket, word) || word_is_queued(ticket))
			continue;
		cause = judge(ticket,
			      state_of(ticket) == LEASED ? ticket_place(view, index, i) : index,
			      context);
		if (cause && word_swap(&tickets[i], ticket, word_advanced(ticket, FREE, cause))) {
			tally->by_cause[cause]++;
			last = cause;
		}
	}
	if (try_to_free(view, index, use, last))
		object_announce(view, index);
}
