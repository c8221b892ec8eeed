/* Taking an object from the hints, and with it more for the thread's magazine. */
#pragma once

#include "client/lib/cache.h"

/* Returns the handle of an object that this attachment now holds, or 0 if the class has no hints.
 */
slabd_handle refill(slabd_cache *cache, uint32_t class);
/* The same from a somewhat larger class, for one whose objects each have a slab to themselves. */
slabd_handle take_larger(slabd_cache *cache, uint32_t class);
