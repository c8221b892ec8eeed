/*
 * How one side of a queue wakes the other. A waiter arms the bell, looks once more, and then
 * sleeps. Whoever has made progress rings the bell, which costs a system call only if it is armed.
 * Arming and progress are both sequentially consistent, so one of the two sees the other.
 *
 * A ring wakes everybody. The receivers of a work queue are a *crew*, of which a *call* wakes one
 * for each message. That one may die, stop or not receive, so a call also wakes one more. Whichever
 * then finds nothing becomes the *standby*, and looks again every few milliseconds while messages
 * keep coming; later calls then need no second one. The rules, each of which tests/model/crew.pml
 * shows to be needed:
 *
 * - A call wakes one more unless there is a standby.
 * - A call that finds too few others asleep wakes the standby.
 * - A call disarms the bell only for a kind of which it has found too few, and if none has armed
 * since.
 * - A standby that leaves says so first, and then makes a call if any message waits.
 */
#pragma once

#include <stdatomic.h>

#include "proto/util/fd.h"

/* Two lines, because CPUs fetch them in pairs. */
#define APART _Alignas(128)

#define STANDBY_NAP_US 4000

/* In the order in which they are called. */
enum crew_kind {
	CREW_WARM, /* it has just had a message, so its memory is mapped and in the CPU's caches */
	CREW_COLD,
	CREW_STANDBY,
	CREW_KINDS,
};

struct bell {
	/* Each is a counter that is odd while the bell is armed. The first is a futex. */
	APART _Atomic uint32_t sleepers;
	_Atomic uint32_t pollers, crew[CREW_KINDS];

	/* Futexes. Each kind has its own, since a wake-up goes through all who sleep on one. */
	_Atomic uint32_t calls[CREW_KINDS];
	_Atomic uint32_t last_woken;	  /* about the most sleepers that a recent ring woke */
	_Atomic int64_t standby_until_us; /* 0 if there is none */
	_Atomic uint64_t told; /* a poller has been woken for each message before this position */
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
	uint32_t any = atomic_load(&bell->sleepers) | atomic_load(&bell->pollers);

	for (int kind = 0; kind < CREW_KINDS; kind++)
		any |= atomic_load(&bell->crew[kind]);
	return any & 1;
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

/* For a bell that is armed, after so many messages that end at that position. */
void bell_call(struct bell *bell, const struct kept_fd *event, uint64_t end, uint32_t count);

/* One waiter's place in a crew. It starts as zeros, but for `is_warm`. */
struct crew_member {
	uint32_t calls;		  /* as it was when the bell was armed */
	int64_t standby_until_us; /* 0 unless this is the standby */
	uint64_t progress;
	uint32_t quiet_naps;
	bool was_woken, is_warm;
};

void crew_wake(struct bell *bell, uint32_t count);
/* Before the last look. `progress` is any number that changes when a message is received. */
void crew_arm(struct bell *bell, struct crew_member *member, uint64_t progress);
/* Returns 0, or -EINTR. A standby returns after a nap. */
int crew_sleep(struct bell *bell, struct crew_member *member, int64_t timeout_us);
/* Returns whether it was the standby, which must then make a call if any message waits. */
bool crew_leave(struct bell *bell, struct crew_member *member);
