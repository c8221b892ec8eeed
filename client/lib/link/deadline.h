/*
 * A deadline is a timer that sends this process SIGKILL. A worker that hangs can still write to its
 * message, so that can go to another only once the worker is dead; and a timer needs no thread or
 * handler, and ends a stopped process too.
 *
 * It is here, below all that waits, since each wait must restart its thread's timers.
 */
#pragma once

#include <slabd.h>
#include <stdatomic.h>

#include "proto/util/base.h"

#define DEADLINES_MAX 4096

struct deadline_terms {
	const slabd_cache *cache;
	const slabd_queue *queue;
	int timeout_ms;
	_Atomic uint64_t
		*published; /* where the daemon can read when the attachment's first one passes */
};

/* Has been set once this process, or one that it was forked from, has started a deadline. */
extern _Atomic bool deadlines_are_used;

/* Fails where the kernel would ignore the signal. */
int deadline_check_process(void);
/* Starts a timer for the message that this thread is about to receive. Returns its number. */
int deadline_start(const struct deadline_terms *terms);
/* With a handle of 0 there was no message, and the timer stops. */
void deadline_assign(int number, slabd_handle handle);
/* Starts a message's time again, and makes it this thread's. */
void deadline_extend(const slabd_cache *cache, slabd_handle handle);
/* Stops those of a queue, or with NULL all of a cache. */
void deadlines_cancel(const slabd_cache *cache, const slabd_queue *queue);

COLD void deadline_stop(const slabd_cache *cache, slabd_handle handle);
COLD int64_t deadlines_restart(int64_t sleep_us);

/* After a message has been given up or acknowledged. */
static inline void deadline_end(const slabd_cache *cache, slabd_handle handle)
{
	if (unlikely(atomic_load_explicit(&deadlines_are_used, memory_order_relaxed)))
		deadline_stop(cache, handle);
}

/* For before and after a sleep. Restarts this thread's timers, and returns how long it may sleep.
 */
static inline int64_t deadlines_note_wait(int64_t sleep_us)
{
	return unlikely(atomic_load_explicit(&deadlines_are_used, memory_order_relaxed))
		       ? deadlines_restart(sleep_us)
		       : sleep_us;
}
