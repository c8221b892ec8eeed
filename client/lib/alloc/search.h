/*
 * Where an acquire goes when its magazine is empty, cheapest first: the shared hints; other
 * threads' magazines; the daemon; and at the limit, sleep.
 */
#pragma once

#include "client/lib/cache.h"

enum patience {
	WAIT_FOR_NOTHING,
	WAIT_FOR_GROWTH,
	WAIT_FOR_RELEASE,
};

/* Makes some object this attachment's, wherever it has to look. */
int search_for_object(slabd_cache *cache, uint32_t class, enum patience patience, int timeout_ms,
		      slabd_handle *ret);
/*
 * For a bulk acquire, so that one which must fail takes nothing: returns 0 if this many objects
 * seem to be free, after growth if need be.
 */
int search_ensure_stock(slabd_cache *cache, uint32_t class, size_t count);
