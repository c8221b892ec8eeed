/* Gives each thread its magazines, and moves hints between them and the shared bitmap. */
#pragma once

#include <slabd-inline.h>

#include "client/lib/cache.h"

/* For a simple cache. For any other, only its general_limit is ever set. */
static inline struct magazine *magazine_of(slabd_cache *cache)
{
	return (struct magazine *)((char *)cache + slabd_magazine_offset_3);
}

/* Row 0 is always zeros, for threads that have no magazines. */
static inline struct magazine *general_magazine_at(const slabd_cache *cache, size_t row,
						   uint32_t class)
{
	return (struct magazine *)(cache->general_magazines +
				   (row * cache->view.geometry.classes + class) *
					   cache->general_magazine_size);
}

static inline struct magazine *general_magazine_of(const slabd_cache *cache, uint32_t class)
{
	return general_magazine_at(
		cache, (slabd_magazine_offset_3 - NO_MAGAZINE_OFFSET) / MAGAZINE_SIZE, class);
}

static inline slabd_handle handle_of_next_use(slabd_handle handle)
{
	return handle + (UINT64_C(1) << 32);
}

/* The magazine must have room. */
static inline void magazine_push_released(struct magazine *magazine, slabd_handle handle)
{
	magazine->handles[magazine->count++] = handle_of_next_use(handle);
}

/* Does nothing for a simple cache, or one that has them from before a fork. */
int magazines_create_general(slabd_cache *cache);
void magazines_destroy_general(slabd_cache *cache);

/* This thread's magazine, of the current tick; or, if it cannot have one, the stand-in. */
struct magazine *magazine_get(slabd_cache *cache, uint32_t class, struct magazine *stand_in);
/* For an empty magazine. Returns whether there were any hints. */
bool magazine_refill(slabd_cache *cache, struct magazine *magazine);
/* For a full one. */
void magazine_make_room(slabd_cache *cache, struct magazine *magazine);
void magazines_flush_all(slabd_cache *cache);
void magazines_forget_all(slabd_cache *cache);
