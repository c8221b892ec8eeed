/* Asking the daemon to grow a cache: without waiting, or until it has. */
#pragma once

#include "client/lib/cache.h"

/*
 * Sends the request if that is possible without waiting, and wants no reply. With `objects_ahead`
 * it asks for that many in all, which are not needed yet; without, the daemon decides.
 */
void growth_notify(slabd_cache *cache, uint32_t class, uint32_t objects_ahead);
/* Asks for nothing, so that the daemon only reads the reserves again. */
void growth_report_reserves(slabd_cache *cache);
/* For an acquire that has found nothing and may not wait. It leaves out requests that come too
 * often. */
void growth_request(slabd_cache *cache, uint32_t class);

/* For a refill from this index on: asks for growth ahead of need, if the time has come. */
void growth_look_ahead(slabd_cache *cache, uint32_t class, uint32_t index);
/* When a wait that began then runs out. Any progress that the daemon reports puts that off. */
int64_t growth_deadline(slabd_cache *cache, int64_t started_us);
/* Returns when the class has that many objects in all, or has not grown at all. */
int growth_to(slabd_cache *cache, uint32_t class, uint64_t objects);

struct growth_wait {
	uint32_t class;
	int64_t started_us, deadline; /* with no deadline, growth_deadline() applies */
	/* Asked every 10 ms, or less often in a crowd. True ends the wait with -ECANCELED. */
	bool (*give_up)(void *context);
	void *context;
	bool interruptible; /* by a signal, and by pthread_cancel() */
};

/*
 * Returns 0 when it is worth looking for an object again. Of the threads that wait at one time, one
 * asks the daemon and the others wait for its answer, so that they need only one connection.
 */
int growth_await(slabd_cache *cache, const struct growth_wait *wait);
