#include "proto/object.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "proto/hints.h"

void waiters_wake(const struct view *view)
{
	_Atomic uint32_t *waiters = &view->header->waiters;

	if (atomic_load(waiters) && atomic_exchange(waiters, 0))
		syscall(SYS_futex, waiters, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

int waiters_sleep(const struct view *view, int64_t timeout_us)
{
	struct timespec timeout = { timeout_us / 1000000, timeout_us % 1000000 * 1000 };
	long r = syscall(SYS_futex, &view->header->waiters, FUTEX_WAIT, 1, &timeout, NULL, 0);

	return r < 0 && errno == EINTR ? -EINTR : 0;
}

void object_announce(const struct view *view, uint32_t index)
{
	hints_add(view, &index, 1);
	waiters_wake(view);
}

bool object_free(const struct view *view, uint32_t index, uint64_t seen, enum cause cause)
{
	if (!word_swap(&view->words[index], seen, word_moved(seen, FREE, cause)))
		return false;
	object_announce(view, index);
	return true;
}

bool object_revoke(const struct view *view, uint64_t handle)
{
	const uint32_t index = handle_index(handle);
	const uint64_t word = atomic_load(&view->words[index]);

	return generation_of(word) == generation_of(handle) && state_of(word) == OFFERED &&
	       object_free(view, index, word, CAUSE_REVOKED);
}

void slab_sweep(const struct view *view, uint32_t slab, judge_fn *judge, void *context,
		struct tally *tally)
{
	const uint32_t end = slab_start(&view->geometry, slab + 1);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);
		enum cause cause;

		if (state_of(word) != HELD && state_of(word) != OFFERED)
			continue;
		cause = judge(word, index, context);
		if (cause && object_free(view, index, word, cause))
			++*(cause == CAUSE_EXPIRED ? &tally->expired : &tally->orphaned);
	}
}
