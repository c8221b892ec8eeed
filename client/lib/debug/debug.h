/* The hooks of a cache with a debug option. Each error is -EUCLEAN, and is recorded for slabctl. */
#pragma once

#include "client/lib/cache.h"

/* In a public function, or one that is always inlined into it. */
#define CALLER __builtin_return_address(0)

/* `slack` is how many of its bytes were not asked for. After an error, the object is free again. */
int debug_acquired(slabd_cache *cache, slabd_handle handle, uint64_t slack, const void *caller);
void debug_taken(slabd_cache *cache, const struct slabd_object *object, const void *caller);
/* The same use goes on under another generation, with no new owner to guard it again. */
void debug_renamed(slabd_cache *cache, slabd_handle old, slabd_handle new);
/* Also repairs the red zone. */
int debug_check_red_zone(slabd_cache *cache, slabd_handle handle);
/* The release must go ahead even after an error. */
int debug_releasing(slabd_cache *cache, slabd_handle handle, const void *caller);
