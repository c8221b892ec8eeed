/*
 * The descriptor of slabd_cache_fd(). An attachment keeps no descriptor otherwise, so whoever
 * releases an object asks the daemon to signal the eventfd that the pollers have from it.
 */
#pragma once

#include "client/lib/cache.h"

/* For a new attachment's view. */
bool watch_wake_pollers(const struct view *view);
/* Returns the descriptor, or an error. */
int watch_open(slabd_cache *cache);
/* Before the last look of an acquire that may fail. The descriptor is then not readable. Returns
 * whether a release will make it so. */
bool watch_arm(slabd_cache *cache);
/* Makes it readable after that time, or with 0 now. */
void watch_wake_in(slabd_cache *cache, int64_t time_ms);
void watch_close(slabd_cache *cache);
