/* Giving slabs back. A pass goes from the top down, closing a batch and then punching it out. */
#pragma once

#include "daemon/cache/work.h"

int reap_init(struct cache *cache);
/* Gives back the slabs that have been unused since the last call. */
void reap_idle(struct cache *cache);

/* Slabs in which nothing is in use but failed messages that may give way. */
struct failed_slabs {
	uint64_t bytes, oldest_ms;
};

/* A request for wholly free slabs, used since the last tick or not. */
struct reap_order {
	struct waiter waiter; /* woken when the memory is back */
	uint64_t bytes; /* it stops after this many: of the charge, or with a spared class, of slabs
			 */
	uint64_t idle_ms;      /* it leaves slabs that were used more recently */
	uint32_t spared_class; /* plus one; 0: none */
	bool is_yield;	       /* the shrinker's, and not a client's */
	bool takes_failed;     /* too, if they failed at least this long ago: */
	uint64_t failed_ms;

	/* What came of it. */
	uint64_t reaped;
	bool left_recent;
	struct failed_slabs left_failed;
};

void reap_to_order(struct cache *cache, struct reap_order *order);
/* The order's waiter will not be woken. */
void reap_cancel(struct cache *cache, struct reap_order *order);
/* After a size class has grown: gives back what the policy says of the others' free slabs. */
void reap_surplus(struct cache *cache, uint32_t spared_class);
