/*
 * Finding free objects, or showing that there are none, at a cost that does not grow with the
 * cache. A free object is in a magazine or in the hints. It leaves a magazine only for the hints or
 * an owner, and enters one only while that is open. So nothing was free if, with no opening
 * meanwhile, all magazines were closed and emptied and the hints then had nothing.
 */
#pragma once

#include "proto/shm/cache/magazine.h"

struct stock_request {
	uint32_t class;
	uint64_t count;
	bool slabs_can_go; /* the daemon would reap another class's free slab to make room */
	bool will_wait;	   /* the caller has armed the bell, so all magazines must be closed */
	/* Looks in the hints, and may take what it finds. Returns for how many objects it could. */
	uint64_t (*look)(struct stock_request *request);

	/* Out: what the last look found, and how many more the limit has room for. */
	uint64_t found, room;
};

/*
 * Returns 0 once a look has found the count; -EAGAIN if the cache may be able to grow; -ENOSPC if
 * it cannot; or -EPERM if that cannot be known without a barrier. It sets no error.
 */
int stock_search(const struct view *view, struct stock_request *request);

/* With size classes: the bytes of the live slabs, and of those that hints show to be wholly free.
 */
uint64_t stock_live_bytes(const struct view *view, uint32_t *ret_slabs);
uint64_t stock_idle_bytes(const struct view *view, uint32_t spared_class, uint64_t enough,
			  uint32_t *ret_slabs);
