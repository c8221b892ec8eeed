/*
 * How one side of a queue wakes the other. A waiter arms the bell, looks once more, and then
 * sleeps. Whoever has made progress rings the bell, which costs a system call only if it is armed.
 * Arming and progress are both sequentially consistent, so one of the two sees the other.
 */
#pragma once

#include <stdatomic.h>

#include "proto/util/fd.h"

/* Two lines, because CPUs fetch them in pairs. */
#define APART _Alignas(128)

/* Each is a counter that is odd while the bell is armed. */
struct bell {
	APART _Atomic uint32_t sleepers; /* a futex */
	_Atomic uint32_t pollers;
};

/*
 * Pollers watch an eventfd for EPOLLOUT, edge-triggered. It is a semaphore with a count that cannot
 * run out, so each read makes an edge and none blocks. A write could be made to block, so there are
 * none.
 */
#define EVENT_FD_COUNT (UINT64_C(1) << 63)

/* Returns such an eventfd, or -1 and errno. */
int bell_event_fd_make(void);

static inline bool bell_is_armed(const struct bell *bell)
{
	return (atomic_load(&bell->sleepers) | atomic_load(&bell->pollers)) & 1;
}

void bell_wake_sleepers(struct bell *bell);
/* Makes an edge. Returns whether it could. */
bool bell_event_signal(const struct kept_fd *event);

/* Only after they have been woken, and if nobody has armed the bell again since `seen` was read. */
static inline void bell_disarm_pollers(struct bell *bell, uint32_t seen)
{
	atomic_compare_exchange_strong(&bell->pollers, &seen, seen + 1);
}

void bell_ring_armed(struct bell *bell, const struct kept_fd *event);

static inline void bell_ring(struct bell *bell, const struct kept_fd *event)
{
	if (unlikely(bell_is_armed(bell)))
		bell_ring_armed(bell, event);
}

/* Returns the value to sleep on, with futex_wait() on `sleepers`. */
static inline uint32_t bell_arm_for_sleep(struct bell *bell)
{
	return atomic_fetch_or(&bell->sleepers, 1) | 1;
}

void bell_arm_for_poll(struct bell *bell);
