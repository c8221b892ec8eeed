/* Taking things away from those who have died, or have not come for them. */
#include "proto/hints.h"
#include "proto/ticket.h"

/* Returns whether it freed the object and has left the announcement to the caller. */
static bool object_sweep(const struct view *view, uint32_t index, uint64_t word, judge_fn *judge,
			 void *context, struct tally *tally)
{
	const enum cause cause =
		state_of(word) == SHARED ? CAUSE_NONE : judge(word, index, context);
	const enum state next = state_of(word) == PUBLISHED ? SHARED : FREE;
	const bool moved =
		cause && word_swap(&view->words[index], word, word_moved(word, next, cause));

	tally->by_cause[cause] += moved;
	if (is_shared(word))
		tickets_sweep(view, index, word, judge, context, tally);
	return moved && next == FREE;
}

void slab_sweep(const struct view *view, uint32_t slab, judge_fn *judge, void *context,
		struct tally *tally)
{
	const uint32_t end = slab_start(&view->geometry, slab + 1);
	uint32_t freed[LEAF_OBJECTS];
	size_t count = 0;

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if (state_of(word) > FREE && object_sweep(view, index, word, judge, context, tally))
			freed[count++] = index;
		if (count == ARRAY_SIZE(freed) || (count && index + 1 == end)) {
			hints_add(view, freed, count);
			waiters_wake(view);
			count = 0;
		}
	}
}

static enum cause judge_untaken(uint64_t word, uint32_t index, void *context)
{
	return state_of(word) == HELD ? CAUSE_NONE : CAUSE_REVOKED;
}

bool object_revoke(const struct view *view, uint64_t handle)
{
	const uint64_t word = atomic_load(&view->words[handle_index(handle)]);
	struct tally tally = { 0 };

	if (generation_of(word) == generation_of(handle) && state_of(word) > HELD &&
	    object_sweep(view, handle_index(handle), word, judge_untaken, NULL, &tally))
		object_announce(view, handle_index(handle));
	return tally.by_cause[CAUSE_REVOKED];
}
