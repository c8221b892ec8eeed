/* Taking things away from those who have died, or have not come for them. */
#include "proto/ticket.h"

void object_sweep(const struct view *view, uint32_t index, uint64_t word, judge_fn *judge,
		  void *context, struct tally *tally)
{
	const enum cause cause =
		state_of(word) == SHARED ? CAUSE_NONE : judge(word, index, context);

	if (cause && state_of(word) == PUBLISHED)
		tally->by_cause[cause] +=
			word_swap(&view->words[index], word, word_moved(word, SHARED, cause));
	else if (cause)
		tally->by_cause[cause] += object_free(view, index, word, cause);
	if (is_shared(word))
		tickets_sweep(view, index, word, judge, context, tally);
}

void slab_sweep(const struct view *view, uint32_t slab, judge_fn *judge, void *context,
		struct tally *tally)
{
	const uint32_t end = slab_start(&view->geometry, slab + 1);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if (state_of(word) > FREE)
			object_sweep(view, index, word, judge, context, tally);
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

	if (generation_of(word) == generation_of(handle) && state_of(word) > HELD)
		object_sweep(view, handle_index(handle), word, judge_untaken, NULL, &tally);
	return tally.by_cause[CAUSE_REVOKED];
}
