#include "proto/shm/bell.h"

#include <sys/eventfd.h>

#include "proto/util/futex.h"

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
	if (atomic_load(&bell->sleepers) & 1)
		syscall(SYS_futex, &bell->sleepers, FUTEX_WAKE_OP, INT_MAX, 0L, &bell->sleepers,
			FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_EQ, 0));
}

bool bell_event_signal(const struct kept_fd *event)
{
	uint64_t one;

	return kept_fd_is_ours(event) && syscall(SYS_read, event->fd, &one, sizeof(one)) > 0;
}

void bell_ring_armed(struct bell *bell, const struct kept_fd *event)
{
	const uint32_t pollers = atomic_load(&bell->pollers);

	bell_wake_sleepers(bell);
	if (pollers & 1 && bell_event_signal(event))
		bell_disarm_pollers(bell, pollers);
}

/*
 * Moves on to the next odd value even if it is armed, so that a ringer in mid-step cannot disarm
 * it.
 */
void bell_arm_for_poll(struct bell *bell)
{
	uint32_t seen = atomic_load(&bell->pollers);

	while (!atomic_compare_exchange_weak(&bell->pollers, &seen, (seen + 1) | 1))
		;
}
