/*
 * Building today's files from an old cache's, which no process is attached to. They come out as a
 * daemon would have left them if all its clients had died with it, so the ordinary restore does the
 * rest: it sweeps, puts leases back, and grows the cache to its reserve.
 *
 * Only slabs with an object that outlives its processes are made. They keep their numbers, and
 * their words their generations, so stored handles still work.
 */
#pragma once

#include "daemon/migrate/old_cache.h"
#include "daemon/store/segment.h"

struct converted_queue {
	uint32_t pair;
	int memory_fd, event_fd;
};

struct converted {
	uint32_t pair;
	struct ledger ledger;
	struct segment segment;
	struct converted_queue queues[]; /* in the order of the old cache's */
};

/* These two can block, and touch no state of the daemon's. Neither changes the old cache. */

/* How much memory a conversion would allocate. */
int convert_measure(const struct old_cache *old, uint64_t *ret_bytes);
/* Needs the pairs, and every descriptor to be -1. Close the files even after an error. */
int convert(const struct old_cache *old, struct converted *ret);
void converted_close(struct converted *converted, uint32_t queue_count);
