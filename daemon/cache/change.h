/* Changing the options of a live cache. They are complete, and differ only in what may change. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "daemon/memory/cost.h"

/* The accounts as they would be after a change, so that several changes can be checked together. */
struct booking {
	struct account *from, *to;
	int64_t moved, added;
};

/* The memory that the cache would grow by. */
struct need change_need(const struct cache *cache, const struct options *options);
/* Checks that the budgets have room. Cancel the booking afterwards, even after an error. */
int change_book(const struct cache *cache, const struct options *options, struct booking *ret);
void booking_cancel(struct booking *booking);
/* Wakes the waiter, if any, when the cache has grown to a new prewarm or reserve. */
int change_apply(struct cache *cache, const struct options *options, struct waiter *waiter);
