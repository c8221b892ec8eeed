/*
 * Taking back what dead attachments left. A pass first asks the kernel which attachments are still
 * alive. If any has died, or if this is a tick, it then sweeps every word. A tick's sweep also
 * expires old offers and renews the hints. queue/sweep.h has what it does for queues.
 *
 * A pass does not change which slabs are live, so it runs beside the work of work.h. It may be cut
 * off anywhere: a slot stays marked in the ledger until a sweep has run from start to end.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "proto/util/base.h"

int sweep_init(struct cache *cache);
/* Wakes the waiter, if any, when all who are dead by now have been swept. */
void sweep_request(struct cache *cache, struct waiter *waiter);
/* The same, but it takes those whose tokens are in place to be alive. */
void sweep_after_report(struct cache *cache, struct waiter *waiter);
/* The same as sweep_request(), but it reads the words even if nobody has died. */
void sweep_every_word(struct cache *cache, struct waiter *waiter);
/* Sweeps, advances the cache's tick, and then has the cache reaped. */
void sweep_for_tick(struct cache *cache);

/* The daemon's one periodic timer. */

int tick_init(void);
/* Makes the next tick due in the interval that the settings now give. */
void tick_restart(void);
uint64_t tick_due_in_ms(void);
