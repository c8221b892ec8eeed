/*
 * pthread_cancel() acts only in the waits that may have no end (for an object, a queue or a
 * stream), and in a stream's callback. Handlers there give back all that the call holds. Every
 * other system call that is a cancellation point is made with cancellation off.
 */
#pragma once

#include <pthread.h>

#include "client/lib/link/deadline.h"
#include "proto/util/futex.h"

static inline int cancellation_disable(void)
{
	int previous;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
	return previous;
}

static inline void cancellation_restore(const int *previous)
{
	pthread_setcancelstate(*previous, NULL);
}

/* Until the end of the block. It must be the block's first declaration, so that it ends last. */
#define NO_CANCELLATION                                                                         \
	const int callers_cancel_state __attribute__((cleanup(cancellation_restore), unused)) = \
		cancellation_disable()

/* Between these two, a sleep is a cancellation point. The C library makes its own calls that in the
 * same way. */
static inline int cancellable_sleep_begin(int64_t *timeout_us)
{
	int type;

	*timeout_us = deadlines_note_wait(*timeout_us);
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type); /* NOLINT(cert-pos47-c) */
	return type;
}

static inline void cancellable_sleep_end(int type)
{
	pthread_setcanceltype(type, NULL);
	deadlines_note_wait(0);
}

static inline int futex_wait_cancellably(_Atomic uint32_t *word, uint32_t expected,
					 int64_t timeout_us)
{
	const int type = cancellable_sleep_begin(&timeout_us),
		  r = futex_wait(word, expected, timeout_us);

	cancellable_sleep_end(type);
	return r;
}
