/*
 * Takes wholly free slabs back before their time, for a cache that needs the memory or for the
 * host. It asks the caches one by one, the one that has been idle longest first, in rounds:
 *
 * 1. for slabs that are known to have been idle for longer than any of those caches;
 * 2. for any slab that policy.h lets it take;
 * 3. a moment later, for those that the second round found used too recently;
 * 4. for slabs that have only failed messages. This round is repeated, each time for younger ones.
 *
 * Before the fourth, it waits for caches that are being destroyed.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "daemon/memory/cost.h"

/*
 * If `at_least` for that account does not fit now, but would with what other caches may
 * have free, begins to make room for `need` and returns true. The waiter is woken later, with a
 * failure if nothing came of it. Otherwise the room may still go to another first, and it is worth
 * asking again. `except` may be NULL.
 */
bool shrinker_make_room(struct account *account, struct need need, struct need at_least,
			const struct cache *except, struct waiter *waiter);
/*
 * Takes back all that any cache has free, and wakes the waiter. Returns false if it cannot begin.
 */
bool shrinker_take_all(struct waiter *waiter);

#define SHRINKS_MAX 16 /* for one request */

/* The host is short of memory. `cause` is for the log. */
void shrinker_relieve_pressure(const char *cause);
bool shrinker_is_under_pressure(void);
uint64_t shrinker_pressure_episodes(void);
/* Not under pressure, nor while it could take what the shrinker has just freed for another. */
bool shrinker_allows_growth_ahead(void);
/* What all caches have above their reserves, free or not. */
uint64_t shrinker_reapable_bytes(void);
