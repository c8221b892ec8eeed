/*
 * What a cache costs, and whether more fits in its user's budget, in the daemon's and on the host.
 * Whenever none of its work is running:
 *
 *	charged memory = cost_fixed() + the sum of cost_of_slab() over its live slabs + its queues
 *			 + whatever else the kernel has allocated in its file
 *
 * Growth charges for slabs before it allocates them, and reaping gives the charge back only after
 * it has punched them. So the charge is below what is resident only between a client's stray
 * read and the next tick.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/quota.h"

/* The budgets are charged for bookkeeping that may never be touched. The host is not. */
struct need {
	uint64_t charged, allocated;
};

static inline struct need need_of_bytes(uint64_t bytes)
{
	return (struct need){ bytes, bytes };
}

/* -ENOMEM, with a sentence that says which of them is too small. */
int room_check(const struct account *account, struct need need);

/* By how many bytes it does not fit. */
struct shortfall {
	uint64_t own;	 /* which only that user's caches can make up */
	uint64_t shared; /* which any cache can */
};

struct shortfall room_shortfall(const struct account *account, struct need need);

/* Everything outside the slabs and their entries in the arrays, as if it were all touched. */
uint64_t cost_fixed(const struct geometry *geometry);
/*
 * Of slabs of one class: their pages, and all the bookkeeping that their objects could touch. And
 * how much of that growth allocates.
 */
struct need need_of_slabs(const struct geometry *geometry, uint32_t class, uint32_t first,
			  uint32_t end);
uint64_t cost_of_slab(const struct cache *cache, uint32_t slab);
/* Of a new cache, once it has grown to its prewarm and reserve. */
struct need need_initial(const struct geometry *geometry, const struct options *options);

/* Brings the last term up to date. For the running work, when it has no batch under way. */
void cost_settle(struct cache *cache);
/* What reaping could give back at most. */
uint64_t cost_above_reserve(const struct cache *cache);

/* Aborts unless the equation above holds. It reads every slab's record, so only test builds do. */
void cost_validate(const struct cache *cache);
