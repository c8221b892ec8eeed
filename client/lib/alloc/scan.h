/* The places where an acquire looks for a free object, short of asking the daemon. */
#pragma once

#include "client/lib/cache.h"

/* One acquire's search. A function that succeeds has made `found` this attachment's. */
struct search {
	slabd_cache *cache;
	const struct view *view;
	uint32_t class;
	struct magazine *magazine;
	slabd_handle found;
	bool saw_absent;
	bool is_at_budget; /* the cache is below its limit, but has just been refused memory */
	uint64_t digest;   /* of the words that a scan read */
};

/* The thread's magazine, and then the shared hints. */
bool take_hinted(struct search *search);
/* Those, and some of the words, going on from where this thread last stopped. */
bool take_after_brief_scan(struct search *search);

/*
 * These return 0 with an object, -ENOSPC, or -EAGAIN if the cache can grow; or -ETIMEDOUT if the
 * deadline came first. They set no error.
 */
int scan_everything(struct search *search, int64_t deadline);
/* By way of a shortage (proto/shm/cache/shortage.h), however small the cache. */
int scan_in_shortage(struct search *search, int64_t deadline);

/* Of a class's objects. */
struct stock {
	uint64_t live, free;
	uint64_t absent; /* how many more the limit has room for */
};

/*
 * Takes nothing. It stops once it has found `enough` free objects, and then only `free` is right.
 */
struct stock scan_for_stock(const slabd_cache *cache, uint32_t class, uint64_t enough);
/* Hints at about so many of a class's free objects. */
void scan_to_hint(const struct view *view, uint32_t class, uint64_t enough);
