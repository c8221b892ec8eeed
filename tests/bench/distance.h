/*
 * How long a cache line takes from one worker's CPU to the other's. A hypervisor that moves its
 * CPUs between L3 caches changes that fivefold, and with it the time of whatever they share.
 */
#pragma once

#include <sched.h>

#define RALLY_STROKES 4000
#define SPINS_BEFORE_YIELDING 10000

/* Workers 0 and 1 take turns to advance the ball. It starts and ends at 0. */
static inline void rally(int *ball, int worker)
{
	for (int stroke = worker; stroke < RALLY_STROKES; stroke += 2) {
		for (int spins = 0; __atomic_load_n(ball, __ATOMIC_ACQUIRE) != stroke; spins++)
			if (spins > SPINS_BEFORE_YIELDING)
				sched_yield();
		__atomic_store_n(ball, (stroke + 1) % RALLY_STROKES, __ATOMIC_RELEASE);
	}
}
