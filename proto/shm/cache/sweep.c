#include "proto/shm/cache/sweep.h"

#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/ticket.h"

static bool word_is_handed_on(uint64_t word)
{
	return state_of(word) == OFFERED || is_shared(word);
}

/* Returns whether it freed the object and has left the announcement to the caller. */
static bool object_sweep(const struct view *view, uint32_t index, uint64_t word, judge_fn *judge,
			 void *context, struct tally *tally)
{
	const enum cause cause = state_of(word) == SHARED || word_names_a_queue(word)
					 ? CAUSE_NONE
					 : judge(word, index, context);
	const enum state next = state_of(word) == PUBLISHED ? SHARED : FREE;
	const bool moved =
		cause && word_swap(&view->words[index], word, word_moved(word, next, cause));

	tally->by_cause[cause] += moved;
	if (is_shared(word))
		tickets_sweep(view, index, word, judge, context, tally);
	return moved && next == FREE;
}

/* Returns a bit for each object that it freed or found free, of up to a leaf's worth. */
static uint32_t leaf_sweep(const struct view *view, uint32_t first, uint32_t end, judge_fn *judge,
			   void *context, struct tally *tally)
{
	atomic_word *const words = view->words;
	uint32_t orphans = 0, others = 0;
	uint32_t judged = 0; /* the low half of the last HELD word that was judged */
	bool is_orphan = false;

	for (uint32_t index = first; index < end; index++) {
		const uint64_t word = atomic_load(&words[index]);

		if (state_of(word) == HELD) {
			/* One verdict serves for a run of words with the same owner. */
			if (unlikely((uint32_t)word != judged)) {
				judged = (uint32_t)word;
				is_orphan = judge(word, index, context);
			}
			if (!is_orphan)
				continue;
			/* Only a sweep changes a dead owner's words, so a plain store is safe. */
			object_release(&words[index], word, CAUSE_PEER_GONE);
			orphans |= leaf_bit(index);
		} else if (state_of(word) == LEASED && judge(word, index, context)) {
			object_release(&words[index], word, CAUSE_RELEASED);
			others |= leaf_bit(index);
		} else if (word_is_available(word) ||
			   (word_is_handed_on(word) &&
			    object_sweep(view, index, word, judge, context, tally))) {
			others |= leaf_bit(index);
		}
	}
	tally->by_cause[CAUSE_PEER_GONE] += __builtin_popcount(orphans);
	return orphans | others;
}

void slab_sweep(const struct view *view, uint32_t slab, judge_fn *judge, void *context,
		struct tally *tally)
{
	const uint32_t end = slab_stop(view, slab);

	for (uint32_t first = slab_start(&view->geometry, slab); first < end;
	     first += LEAF_OBJECTS) {
		const uint32_t bits = leaf_sweep(view, first, MIN(first + LEAF_OBJECTS, end), judge,
						 context, tally);

		leaf_announce(view, first / LEAF_OBJECTS, bits);
	}
}

static enum cause judge_untaken(uint64_t word, uint32_t index, void *context)
{
	return word_is_handed_on(word) ? CAUSE_REVOKED : CAUSE_NONE;
}

bool object_revoke(const struct view *view, uint64_t handle)
{
	const uint64_t word = atomic_load(&view->words[handle_index(handle)]);
	struct tally tally = { 0 };

	if (generation_of(word) == generation_of(handle) && word_is_handed_on(word) &&
	    object_sweep(view, handle_index(handle), word, judge_untaken, NULL, &tally))
		object_announce(view, handle_index(handle));
	return tally.by_cause[CAUSE_REVOKED];
}
