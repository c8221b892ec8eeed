/*
 * Acquire and release for any cache and any circumstance: size classes, objects that are reset or
 * checked, an empty magazine, a borrowed object or a bad handle. fast.c comes here when its fast
 * paths do not apply. `caller` is the program's return address, for tracking.
 */
#pragma once

#include "client/lib/alloc/search.h"

int size_refuse(const slabd_cache *cache, size_t size);
/* A size of 0 stands for the cache's object_size. */
int acquire_slowly(slabd_cache *cache, size_t size, struct slabd_object *ret,
		   enum patience patience, int timeout_ms, const void *caller);
int release_slowly(slabd_cache *cache, slabd_handle handle, const void *caller);
