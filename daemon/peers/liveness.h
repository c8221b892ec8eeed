/*
 * Noticing that an attachment may have ended. inotify reports when the last use of a writable
 * descriptor of a cache's memory goes away. It does not say whose it was, so a sweep finds out.
 *
 * For that the kernel walks its list of locks once for each slot, which in a crowd takes many
 * milliseconds. So later attachments also map a token: an empty file of their own, whose watch does
 * say who has gone. A report then needs a probe only of the slots that have no token in place.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"

int liveness_init(void);
int liveness_start(struct cache *cache);
/* Does nothing for a cache that is not watched. */
void liveness_stop(struct cache *cache);
/* Somebody may have died. Asks for a sweep now, and a few more times in the next second. */
void liveness_check(struct cache *cache);
/* Wakes the waiter when all who are dead by now have been swept. It is quick in a crowd too. */
void liveness_catch_up(struct cache *cache, struct waiter *waiter);
/* Returns a descriptor for the client to map and close, or -1 if it gets no token. */
int liveness_make_token(struct cache *cache, uint32_t slot);
