/*
 * One 64-bit word is the whole truth about an object. Every change of ownership is one atomic
 * write of it, so there is no instant at which a death leaves anything half done.
 *
 *	63            32 31   29 28    18 17      0
 *	|  generation   | state |  slot  | detail |
 *
 *	state		slot		detail
 *	ABSENT		0		0
 *	FREE		0		enum cause: how it came to be free
 *	FREE, kept	not 0; the two are the number of a magazine's opening (see magazine.h)
 *	HELD		owner		the tick at which it was taken
 *	OFFERED		taker, or 0	the taker's incarnation
 *	SHARED		0; see ticket.h	enum cause, if it was once PUBLISHED
 *	PUBLISHED	publisher, or 0	0; or in a broadcast, its tickets and the queue's number
 *	LEASED		receiver	deliveries so far, and a queue's number
 *	QUEUED		sender, or 0	the same; see lease.h for those that are set aside
 *
 * Only a living peer writes its own slot into a word, and a slot is swept before it is reused, so
 * an owner needs no incarnation. A taker is named by somebody else, who may be arbitrarily late.
 */
#pragma once

#include <stdatomic.h>

#include "proto/util/base.h"

typedef _Atomic uint64_t atomic_word;

enum state {
	ABSENT,
	FREE,
	HELD,
	OFFERED,
	SHARED,
	PUBLISHED,
	LEASED, /* HELD, but it goes back to its queue if its owner dies */
	QUEUED,
};

enum cause {
	CAUSE_NONE,
	CAUSE_RELEASED,
	CAUSE_READ, /* its last ticket was let go */
	CAUSE_REVOKED,
	CAUSE_EXPIRED,
	CAUSE_PEER_GONE,
	CAUSE_GAVE_WAY, /* it was a failed message, and its memory was needed */
	CAUSE_UNKEPT,	/* it has left a magazine, which hides any earlier cause */
	CAUSES,
};

#define DETAIL_BITS 18
#define SLOT_BITS 11
#define STATE_SHIFT (DETAIL_BITS + SLOT_BITS)
#define DETAIL_MASK ((UINT32_C(1) << DETAIL_BITS) - 1)
#define TAG_MASK ((UINT32_C(1) << STATE_SHIFT) - 1)
#define SLOTS (UINT32_C(1) << SLOT_BITS) /* slot 0 is nobody's */
#define TAG_ANYONE 0
#define QUEUE_NUMBER_BITS 12
#define QUEUE_NUMBERS (UINT32_C(1) << QUEUE_NUMBER_BITS) /* number 0 is no queue's */

/* A tag is a slot and a detail: the low bits of a word, and of a peer ID. */
static inline uint32_t tag_make(uint32_t slot, uint32_t detail)
{
	return slot << DETAIL_BITS | (detail & DETAIL_MASK);
}

static inline uint32_t tag_of(uint64_t word_or_peer)
{
	return word_or_peer & TAG_MASK;
}

static inline uint32_t slot_of(uint64_t word_or_peer)
{
	return tag_of(word_or_peer) >> DETAIL_BITS;
}

static inline uint32_t detail_of(uint64_t word)
{
	return word & DETAIL_MASK;
}

static inline enum state state_of(uint64_t word)
{
	return (uint32_t)word >> STATE_SHIFT;
}

static inline bool word_is_in_use(uint64_t word)
{
	return state_of(word) != ABSENT && state_of(word) != FREE;
}

/* Whether anybody may take it: it is FREE, and no thread keeps it. */
static inline bool word_is_available(uint64_t word)
{
	return (uint32_t)word >> DETAIL_BITS == FREE << SLOT_BITS;
}

static inline uint32_t queue_detail(uint32_t number, uint32_t deliveries)
{
	return deliveries << QUEUE_NUMBER_BITS | number;
}

static inline uint32_t queue_number_of(uint64_t word)
{
	return word & (QUEUE_NUMBERS - 1);
}

static inline uint32_t deliveries_of(uint64_t word)
{
	return detail_of(word) >> QUEUE_NUMBER_BITS;
}

/* It waits in a queue, and is nobody's. */
static inline bool word_is_queued(uint64_t word)
{
	return state_of(word) == QUEUED || (state_of(word) == PUBLISHED && detail_of(word));
}

/* Such a word is moved only by the rules of queue.h: no revoke and no ordinary sweep may. */
static inline bool word_names_a_queue(uint64_t word)
{
	return word_is_queued(word) || state_of(word) == LEASED;
}

static inline uint32_t generation_of(uint64_t word_or_handle)
{
	return word_or_handle >> 32;
}

static inline uint64_t word_make(uint32_t generation, enum state state, uint32_t tag)
{
	return (uint64_t)generation << 32 | (uint32_t)state << STATE_SHIFT | tag;
}

/* The same use of the object, in another state. */
static inline uint64_t word_moved(uint64_t word_or_handle, enum state state, uint32_t tag)
{
	return word_make(generation_of(word_or_handle), state, tag);
}

/* In place, as the high half of a word. */
static inline uint64_t generation_after(uint64_t word)
{
	return (word | UINT32_MAX) + 1;
}

/* A new use, which every older handle will fail to match. */
static inline uint64_t word_advanced(uint64_t word, enum state state, uint32_t tag)
{
	return generation_after(word) | word_make(0, state, tag);
}

/* Whether `word` is the handle's generation followed by `low`. Shorter than masking. */
static inline bool word_is(uint64_t word, uint64_t handle, uint64_t low)
{
	return (word ^ low) + (uint32_t)handle == handle;
}

static inline bool word_is_leased_by(uint64_t word, uint64_t handle, uint32_t slot)
{
	return word >> DETAIL_BITS == word_moved(handle, LEASED, tag_make(slot, 0)) >> DETAIL_BITS;
}

static inline bool word_is_held_by(uint64_t word, uint64_t handle, uint32_t slot)
{
	return word >> DETAIL_BITS == word_moved(handle, HELD, tag_make(slot, 0)) >> DETAIL_BITS;
}

static inline uint64_t word_peek(const atomic_word *word)
{
	return atomic_load_explicit(word, memory_order_relaxed);
}

static inline bool word_swap(atomic_word *word, uint64_t seen, uint64_t next)
{
	return atomic_compare_exchange_strong(word, &seen, next);
}

/* A handle is a generation and an index plus one, so that no handle is 0. */
static inline uint64_t handle_make(uint64_t word, uint32_t index)
{
	return (uint64_t)generation_of(word) << 32 | (index + 1);
}

static inline uint32_t handle_index(uint64_t handle)
{
	return (uint32_t)handle - 1;
}

/* Spreads a counter over all generations, so that neighbours' handles have nothing in common. */
static inline uint32_t generation_scatter(uint64_t seed)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	seed *= golden_ratio;
	return (seed ^ seed >> 29) * golden_ratio >> 32;
}

/* Threads and processes may do this at once, and the highest value wins. */
static inline void atomic_raise(_Atomic uint32_t *value, uint32_t to)
{
	uint32_t seen = atomic_load(value);

	while (seen < to && !atomic_compare_exchange_weak(value, &seen, to))
		;
}
