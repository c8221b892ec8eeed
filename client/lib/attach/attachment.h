/* Attaching to a cache, again after a fork, and detaching. */
#pragma once

#include "client/lib/cache.h"

/* An `id` of 0 means whichever cache has the name. */
int attachment_open(slabd *daemon, const char *name, uint64_t id, bool read_only,
		    slabd_cache **ret);
/*
 * An open queue keeps the struct in being, though not attached, so that either may be closed first.
 */
void attachment_hold(slabd_cache *cache);
void attachment_put(slabd_cache *cache);
COLD int attachment_renew(slabd_cache *cache);
/*
 * -EIDRM if the cache has been destroyed, or a new daemon has said that it does not have it. This
 * makes a system call twice a second at most, and waits, briefly, only after the daemon has hung
 * up.
 */
int attachment_check_lost(slabd_cache *cache);

/* Attaches anew if this is a forked child's first use of the cache. */
static inline int attachment_ensure(slabd_cache *cache)
{
	if (likely(atomic_load_explicit(&process_state_of(cache)->attached, memory_order_acquire)))
		return 0;
	return attachment_renew(cache);
}
