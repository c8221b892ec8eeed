/* Sleeping on a 32-bit word, which may be in memory that processes share. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "proto/util/base.h"

/* Sleeps unless the word differs from `expected`. Returns 0 when woken, or a negative errno. */
static inline int futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_us)
{
	const struct timespec timeout = { .tv_sec = timeout_us / 1000000,
					  .tv_nsec = timeout_us % 1000000 * 1000 };

	return syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, NULL, 0) < 0 ? -errno : 0;
}

/* Returns how many it woke. */
static inline long futex_wake(_Atomic uint32_t *word, uint32_t most)
{
	return syscall(SYS_futex, word, FUTEX_WAKE, most, NULL, NULL, 0);
}

static inline void futex_wake_all(_Atomic uint32_t *word)
{
	futex_wake(word, INT_MAX);
}
