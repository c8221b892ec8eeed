/* Putting a cache together from its two files, be they new or left by an earlier daemon. */
#pragma once

#include "daemon/cache/cache.h"

/*
 * For a cache whose ledger, options and segment are in place: charges its owner, prepares its
 * work, starts to watch its attachments, and registers it.
 */
int cache_open(struct cache *cache);

/* What an earlier daemon left of one cache. */
struct remains {
	uint32_t pair;
	int ledger_fd, memory_fd;
	/*
	 * Hands over the files that are kept for one of its queues. Returns whether there are any.
	 */
	bool (*take_queue)(const struct remains *remains, uint32_t pair, int *ret_memory_fd,
			   int *ret_event_fd);
	bool (*name_is_taken)(const char *name); /* by a cache that has the better claim */
	void *context;
};

/*
 * Takes the descriptors of a cache that an earlier daemon left, and finishes or undoes whatever
 * that daemon was in the middle of. After an error, a later daemon can try again.
 */
int cache_restore(const struct remains *remains);
