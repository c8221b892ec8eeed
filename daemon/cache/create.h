/* Bringing a cache into being, whole or not at all. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/memory/cost.h"

/*
 * The options are complete. On success it takes `prototype_fd`, which may be -1, and the name is
 * taken at once. The cache's `awaiting_ready` list is woken later, when it is ready or has failed
 * and is gone. The caller gets no reference.
 */
int cache_create(const char *name, const struct options *options, int prototype_fd,
		 struct cache **ret);
/* The memory that it would take, or none if it would fail anyway. */
struct need cache_creation_need(const struct options *options);
