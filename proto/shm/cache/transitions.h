/*
 * The transitions of an object's word, as both the library and the daemon make them. Those of
 * shared objects are in ticket.h, and those of queued ones in ../queue. Nothing else writes a word,
 * except magazine.h and the acquire and release of slabd-inline.h. docs/architecture.md has the
 * table.
 *
 * Only its owner moves a HELD word, or after its death the daemon, so that needs no
 * compare-and-swap. Nor does the acquire of a kept object. Every other move is one.
 */
#pragma once

#include "proto/shm/cache/layout.h"

/* For the daemon: makes the word FREE if it is ABSENT. Returns it as it then is. */
static inline uint64_t object_make(atomic_word *word, uint32_t generation)
{
	uint64_t seen = word_peek(word);

	if (state_of(seen) == ABSENT) {
		seen = word_make(generation, FREE, CAUSE_NONE);
		atomic_store_explicit(word, seen, memory_order_release);
	}
	return seen;
}

/* For the daemon: makes the word ABSENT unless it is in use or kept. Returns whether it now is. */
static inline bool object_unmake(atomic_word *word)
{
	const uint64_t seen = word_peek(word);

	return !seen || (word_is_available(seen) && word_swap(word, seen, 0));
}

/* For a cache that no client can see yet, whose words are carried over from another. */
static inline void object_import(atomic_word *word, uint64_t value)
{
	atomic_store_explicit(word, value, memory_order_relaxed);
}

/* Whether the word is still `seen`. No earlier read of the object's bytes can move after this. */
static inline bool object_is_unchanged(atomic_word *word, uint64_t seen)
{
	return atomic_fetch_add(word, 0) == seen;
}

static inline uint64_t held_under(uint32_t slot, uint32_t tick)
{
	return word_make(0, HELD, tag_make(slot, tick));
}

/* `held` is from held_under(). Returns the word that it found, or 0 if that was not available. */
static inline uint64_t object_acquire(atomic_word *word, uint64_t held)
{
	uint64_t seen = word_peek(word);

	if (unlikely(!word_is_available(seen)) ||
	    unlikely(!word_swap(word, seen, generation_after(seen) | held)))
		return 0;
	return seen;
}

/* The handle for what object_acquire() or object_claim() took. */
static inline uint64_t handle_after(uint64_t seen, uint32_t index)
{
	return generation_after(seen) + index + 1;
}

/* For a thread that has popped it from its magazine, and found the gate open. */
static inline void object_acquire_kept(atomic_word *word, uint64_t handle, uint64_t held)
{
	atomic_store_explicit(word, word_moved(handle, ABSENT, 0) | held, memory_order_relaxed);
}

/* Pairs with the swap in object_acquire(): the next owner comes after this one's writes. */
static inline void object_release_as(atomic_word *word, uint64_t freed)
{
	atomic_store_explicit(word, freed, memory_order_release);
}

static inline void object_release(atomic_word *word, uint64_t handle, enum cause cause)
{
	object_release_as(word, word_moved(handle, FREE, cause));
}

/* A lease counts as holding. */
static inline bool object_is_held_by(const struct view *view, uint64_t handle, uint64_t peer)
{
	uint64_t word;

	if (!handle_is_present(view, handle))
		return false;
	word = word_peek(&view->words[handle_index(handle)]);
	return word_is_held_by(word, handle, slot_of(peer)) ||
	       word_is_leased_by(word, handle, slot_of(peer));
}

static inline bool peer_is_alive(const struct view *view, uint64_t peer)
{
	return peer && atomic_load(&view->peers[slot_of(peer)]) == peer;
}

/*
 * Either the sender's next look at its taker sees it dead, or the sweep that follows the taker's
 * death sees this word. That takes a fence, unless the sweep's barrier reaches this process.
 */
static inline void object_offer(const struct view *view, uint64_t handle, uint32_t taker_tag,
				bool is_fenced)
{
	atomic_word *word = &view->words[handle_index(handle)];

	if (is_fenced)
		atomic_store(word, word_moved(handle, OFFERED, taker_tag));
	else
		atomic_store_explicit(word, word_moved(handle, OFFERED, taker_tag),
				      memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
}

static inline bool object_claim(atomic_word *word, uint64_t handle, uint64_t peer, uint32_t tag)
{
	uint64_t seen = word_peek(word);

	if (seen != word_moved(handle, OFFERED, tag_of(peer)) &&
	    seen != word_moved(handle, OFFERED, TAG_ANYONE))
		return false;
	return word_swap(word, seen, word_advanced(seen, HELD, tag));
}

/* Frees an object on somebody else's behalf, unless its word has moved on from `seen`. */
bool object_free(const struct view *view, uint32_t index, uint64_t seen, enum cause cause);

/* Hints at an object that has become available, and wakes whoever waits for one. */
void object_announce(const struct view *view, uint32_t index);
/* The same for those of a leaf's objects whose bits are set, and for a slab's. */
void leaf_announce(const struct view *view, uint32_t leaf, uint32_t bits);
void slab_announce(const struct view *view, uint32_t slab);

/*
 * Says why what `word` stands for must be let go, or CAUSE_NONE. What is HELD may be condemned only
 * with all else that its owner holds, and if that owner's slot can neither be used nor be given to
 * another during the call. In the daemon, only the loop that sweeps gives out slots.
 */
typedef enum cause judge_fn(uint64_t word, uint32_t index, void *context);

struct tally {
	uint64_t by_cause[CAUSES];
};
