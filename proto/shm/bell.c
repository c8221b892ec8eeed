#include "proto/shm/bell.h"

#include <sys/eventfd.h>

#include "proto/util/futex.h"

#define QUIET_NAPS_MAX 3

int bell_event_fd_make(void)
{
	AUTO_CLOSE int fd = eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC);

	return fd < 0 || eventfd_write(fd, EVENT_FD_COUNT) < 0 || kept_fd_mark(fd) < 0
		       ? -1
		       : take_fd(&fd);
}

/*
 * One system call disarms the bell and wakes all. If those were two steps, a process that stopped
 * between them would leave sleepers whom nobody else would ring for.
 */
void bell_wake_sleepers(struct bell *bell)
{
	long woken, earlier;

	if (!(atomic_load(&bell->sleepers) & 1))
		return;
	woken = syscall(SYS_futex, &bell->sleepers, FUTEX_WAKE_OP, INT_MAX, 0L, &bell->sleepers,
			FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 0));
	earlier = atomic_load(&bell->last_woken);
	atomic_store_explicit(&bell->last_woken, MAX(woken, earlier * 255 / 256),
			      memory_order_relaxed);
}

bool bell_event_signal(const struct kept_fd *event)
{
	uint64_t one;

	return kept_fd_is_ours(event) && syscall(SYS_read, event->fd, &one, sizeof(one)) > 0;
}

/* It wakes first, and disarms only if nobody has armed again since. Returns whether it woke them.
 */
static bool pollers_wake(struct bell *bell, const struct kept_fd *event)
{
	const uint32_t pollers = atomic_load(&bell->pollers);

	if (!(pollers & 1) || !bell_event_signal(event))
		return false;
	bell_disarm_pollers(bell, pollers);
	return true;
}

/* One that is just about to sleep sees that `calls` has changed, and looks again. */
void crew_wake(struct bell *bell, uint32_t count)
{
	for (int kind = 0; kind < CREW_KINDS && count; kind++) {
		uint32_t armed = atomic_load(&bell->crew[kind]);
		long woken;

		if (!(armed & 1))
			continue;
		atomic_fetch_add(&bell->calls[kind], 1);
		woken = futex_wake(&bell->calls[kind], count);
		count -= MAX(woken, 0);
		if (count)
			atomic_compare_exchange_strong(&bell->crew[kind], &armed, armed + 1);
	}
}

void bell_ring_armed(struct bell *bell, const struct kept_fd *event)
{
	bell_wake_sleepers(bell);
	pollers_wake(bell, event);
	crew_wake(bell, INT_MAX);
}

void bell_call(struct bell *bell, const struct kept_fd *event, uint64_t end, uint32_t count)
{
	bell_wake_sleepers(bell);
	if (atomic_load(&bell->pollers) & 1) {
		atomic_store(&bell->told, end - count + 1);
		count -= pollers_wake(bell, event);
	}
	crew_wake(bell, count + (atomic_load(&bell->standby_until_us) <= now_us()));
}

/* Moves on to the next odd value even if it is armed, so that a ringer in mid-step cannot disarm
 * it. */
static void counter_arm(_Atomic uint32_t *counter)
{
	uint32_t seen = atomic_load(counter);

	while (!atomic_compare_exchange_weak(counter, &seen, (seen + 1) | 1))
		;
}

void bell_arm_for_poll(struct bell *bell)
{
	counter_arm(&bell->pollers);
}

/* The post lapses by itself, in case its holder dies or stops. */
static void standby_try(struct bell *bell, struct crew_member *member)
{
	const int64_t now = now_us(), until = now + 2 * (int64_t)STANDBY_NAP_US;
	int64_t seen = atomic_load(&bell->standby_until_us);
	const bool is_ours = seen <= now || seen == member->standby_until_us;

	member->standby_until_us =
		is_ours && atomic_compare_exchange_strong(&bell->standby_until_us, &seen, until)
			? until
			: 0;
}

bool crew_leave(struct bell *bell, struct crew_member *member)
{
	int64_t ours = member->standby_until_us;

	if (likely(!ours))
		return false;
	member->standby_until_us = 0;
	atomic_compare_exchange_strong(&bell->standby_until_us, &ours, 0);
	return true;
}

static enum crew_kind member_kind(const struct crew_member *member)
{
	if (member->standby_until_us)
		return CREW_STANDBY;
	return member->is_warm ? CREW_WARM : CREW_COLD;
}

void crew_arm(struct bell *bell, struct crew_member *member, uint64_t progress)
{
	const bool has_moved = progress != member->progress;

	member->quiet_naps = has_moved ? 0 : member->quiet_naps + 1;
	if (member->standby_until_us ? member->quiet_naps < QUIET_NAPS_MAX
				     : member->was_woken && has_moved)
		standby_try(bell, member);
	else
		crew_leave(bell, member);
	member->progress = progress;
	member->was_woken = false;
	member->calls = atomic_load(&bell->calls[member_kind(member)]);
	counter_arm(&bell->crew[member_kind(member)]);
}

int crew_sleep(struct bell *bell, struct crew_member *member, int64_t timeout_us)
{
	const int r =
		futex_wait(&bell->calls[member_kind(member)], member->calls,
			   member->standby_until_us ? MIN(timeout_us, STANDBY_NAP_US) : timeout_us);

	member->was_woken = r == 0;
	member->is_warm &= r == -EAGAIN;
	return r == -EINTR ? r : 0;
}
