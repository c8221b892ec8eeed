/*
 * A queue is a ring of handles in a file of its own, beside its cache's:
 *
 *	header | roles | subscriptions | progress | cells
 *
 * A cell is filled by one compare-and-swap, and is never emptied: the object's word says whether it
 * is still queued. `head` and `tail` only say where to start looking, and whoever finds one of them
 * behind moves it on. So there is no gap between reserving a cell and filling it, in which a
 * process that died or stopped could block the others.
 *
 * work.h and broadcast.h have the two ways of taking messages out of it.
 *
 * The rules, each of which tests/model shows to be needed:
 *
 * - A sender stores the word, with its own slot, and then fills a cell. That is the commit.
 * - A sender that finds a cell filled moves `tail` past it, since its filler may have stopped.
 * - Whoever has read a cell reads `tail` or `head` again, since the ring may have gone round.
 * - After a sender's death the daemon first adopts its words that are in a cell, by clearing their
 *   slot. Any word that still has the slot is in no cell, and the daemon takes the send back.
 *   To finish it would let it arrive after a send that began after the death.
 * - A sweep touches only the words of those whom it marked as dead before it began to adopt.
 */
#pragma once

#include "proto/options/queue.h"
#include "proto/shm/bell.h"
#include "proto/shm/cache/lease.h"
#include "proto/shm/cache/ticket.h"

/* A cell is a handle, but the top bit of its generation is flipped at each lap of the ring. */
#define CELL_LAP (UINT64_C(1) << 63)
/* In place of a handle, it seals the ring: the cell stays empty, and no sender can fill or pass it.
 */
#define CELL_SEAL (UINT64_C(1) << 32)

/* A bulk send moves `tail` after this many at most, so that is how far behind `tail` can be. */
#define QUEUE_BULK_MAX 256

struct queue_header {
	APART atomic_word head; /* positions count from 0, and never wrap */
	APART atomic_word tail;
	struct bell data, room, failure;
	APART _Atomic uint32_t subscription_end; /* none from here on was ever used */
	_Atomic uint32_t destroyed;
	_Atomic uint32_t shut; /* whoever sees this seals the ring, which is the shutdown itself */
	_Atomic uint32_t closed; /* by the creator of a queue for replies */
	_Atomic uint32_t
		joins; /* tells senders that the room which they last saw may be less now */
	struct backlog aside[ASIDE_KINDS];
	APART _Atomic uint32_t slowest; /* a guess at the number of that subscription */
	APART atomic_word redeliveries; /* these three are only for people to read */
	atomic_word abandoned;		/* messages that have failed */
	atomic_word dropped;
};

/* By slot: how many of the attachment's slabd_queues have sent, have received, and watch the
 * eventfd. */
struct queue_roles {
	_Atomic uint16_t senders, receivers;
	_Atomic uint16_t pollers[2]; /* the second counts those of a crew */
	_Atomic uint16_t at_end; /* not 0 if the attachment has found the queue shut and empty */
};

/* What a subscriber writes for each message, on lines of its own. */
struct progress {
	APART atomic_word cursor; /* the position that it will read next */
	atomic_word dropped;
};

/* One process's pointers into the file. */
struct queue_view {
	const struct view *cache;
	struct queue_header *header;
	atomic_word *cells;
	uint64_t cell_mask;
	uint32_t lap_shift;
	uint32_t number; /* by which words name this queue; from 1 */
	struct queue_options options;
	struct kept_fd event;
	struct queue_roles *roles;
	atomic_word *subscriptions;
	struct progress *progress;
	uint32_t subscriptions_max;
	uint64_t size; /* of the file */
};

/*
 * Works out the file's geometry from the options, which must be complete, and those of the cache.
 * With a `base` of NULL, only the size is of use.
 */
void queue_view_init(struct queue_view *view, const struct view *cache,
		     const struct queue_options *options, uint32_t number, void *base);

static inline uint64_t queue_head(const struct queue_view *queue)
{
	return atomic_load(&queue->header->head);
}

static inline uint64_t queue_tail(const struct queue_view *queue)
{
	return atomic_load(&queue->header->tail);
}

/* `tail` may be behind. This is the first position that is really empty. */
uint64_t queue_end(const struct queue_view *queue);

static inline atomic_word *queue_cell(const struct queue_view *queue, uint64_t position)
{
	return &queue->cells[position & queue->cell_mask];
}

/* It is set in the first lap, so that a ring of zeros is empty. */
static inline uint64_t queue_lap(const struct queue_view *queue, uint64_t position)
{
	return position >> queue->lap_shift & 1 ? 0 : CELL_LAP;
}

static inline bool cell_is_filled(const struct queue_view *queue, uint64_t cell, uint64_t position)
{
	return (cell & CELL_LAP) == queue_lap(queue, position);
}

static inline uint64_t cell_handle(uint64_t cell)
{
	return cell & ~CELL_LAP;
}

static inline enum state queue_waiting_state(const struct queue_view *queue)
{
	return queue->options.broadcast ? PUBLISHED : QUEUED;
}

/* Besides being taken, a waiting word is adopted once, and a broadcast's tickets may double. */
#define WAITING_WORD_CHANGES_MAX (TICKET_DOUBLINGS_MAX + 1)

/* The word of the message that a cell names, or 0 if that is no longer in this queue. */
static inline uint64_t cell_word(const struct queue_view *queue, uint64_t cell, enum state waiting)
{
	uint64_t word;

	if (unlikely(!place_is_present(queue->cache, handle_index(cell))))
		return 0;
	word = atomic_load(word_at(queue->cache, handle_index(cell)));
	if (generation_of(cell_handle(word ^ cell)) || state_of(word) != waiting ||
	    queue_number_of(word) != queue->number)
		return 0;
	return word;
}

/*
 * Races between correct clients need a few tries. The bound keeps a corrupt queue from hanging the
 * daemon.
 */
#define ADVANCE_TRIES_MAX 64

/* Raises `head` or `tail`, and never lowers it. To give up is safe, since others will help. */
static inline void position_advance(atomic_word *position, uint64_t seen, uint64_t to)
{
	for (int tries = 0; seen < to && tries < ADVANCE_TRIES_MAX; tries++)
		if (likely(atomic_compare_exchange_strong(position, &seen, to)))
			break;
}

/*
 * One try at putting a handle in the cell at `*position`, which must be less than `head` plus the
 * number of cells. Either way, `*position` is then where to go on. It leaves `tail` to the caller
 * after a success, so that a bulk send moves it once.
 */
static ALWAYS_INLINE bool queue_try_fill(const struct queue_view *queue, uint64_t handle,
					 uint64_t *position)
{
	atomic_word *cell = queue_cell(queue, *position);
	const uint64_t seen = atomic_load(cell);
	const uint64_t tail = queue_tail(queue);

	if (unlikely(tail > *position)) {
		*position = tail;
		return false;
	}
	if (unlikely(cell_is_filled(queue, seen, *position))) {
		position_advance(&queue->header->tail, tail, ++*position);
		return false;
	}
	if (unlikely(cell_handle(seen) == CELL_SEAL ||
		     !word_swap(cell, seen, cell_handle(handle) | queue_lap(queue, *position))))
		return false;
	++*position;
	return true;
}

/* After a work queue has got so many messages, which end at that position. */
static inline void queue_call_receivers(const struct queue_view *queue, uint64_t end,
					uint32_t count)
{
	if (unlikely(bell_is_armed(&queue->header->data)))
		bell_call(&queue->header->data, &queue->event, end, count);
}

static inline bool queue_is_shut(const struct queue_view *queue)
{
	return unlikely(atomic_load(&queue->header->shut));
}

/* For a queue that is shut. Returns false if others won so many races that it gave up. */
bool queue_seal(const struct queue_view *queue);
/* Shuts it, seals it, and wakes everybody. */
void queue_shut(const struct queue_view *queue);

/*
 * For an object whose word already says that it is queued: fills a cell, even beyond the depth.
 * Returns false if every cell is in use, if the queue is shut, or if others won so many races that
 * it gave up.
 */
bool queue_fill_spare(const struct queue_view *queue, uint64_t handle, unsigned tries);

/* For a ring that nobody uses yet: makes its first message have this position. */
void queue_start_at(const struct queue_view *queue, uint64_t position);

/* Pairs with a receiver's load of the cell, whose swap comes after this. */
static inline void message_stage_as(atomic_word *word, uint64_t queued)
{
	atomic_store_explicit(word, queued, memory_order_release);
}

/* The first step of a send. With a new generation, the sender's handle matches nothing from here
 * on. */
static ALWAYS_INLINE uint64_t message_stage(const struct queue_view *queue, uint64_t handle,
					    uint32_t slot)
{
	const uint64_t word =
		word_advanced(handle, queue_waiting_state(queue), tag_make(slot, queue->number));

	message_stage_as(word_at(queue->cache, handle_index(handle)), word);
	return word;
}

/* Takes that step back, if there was no cell. No cell has named the word, so nobody has used it. */
static inline void message_unstage(const struct view *view, uint32_t place, uint64_t old_word)
{
	atomic_store(word_at(view, place), old_word);
}

/* Clears the sender's slot, unless the object has been received or trimmed since `word` was read.
 */
void message_adopt(const struct view *view, uint32_t place, uint64_t word);
