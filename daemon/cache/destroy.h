/*
 * Destroying a cache closes every slab, as a reap would. Until the ledger says "destroyed" they are
 * all still live, so an object found in use, or a crash, is undone by filling them again.
 */
#pragma once

#include "daemon/cache/work.h"

int destroy_init(struct cache *cache);
/* Only if nobody is attached when its turn comes, and then whatever is in use. */
void cache_destroy_if_unattached(struct cache *cache);
/* With `force`, objects in use are no obstacle so long as nobody is attached. */
void cache_destroy(struct cache *cache, bool force, struct waiter *waiter);

/* Destroys each temporary cache once nobody is attached to it. */

/* One that has never been attached to gets this long, from its creation or the daemon's start. */
#define TEMPORARY_GRACE_MS 10000

int temporary_init(void);
