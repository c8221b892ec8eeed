/* What Python needs of the library beyond its API. The package carries the library that it uses. */
#pragma once

#include <slabd.h>
#include <stdbool.h>

/* A copy-on-write view of these pages of an object, at a new address; or NULL. It takes no lock. */
char *library_map_private(slabd_cache *cache, const char *start, size_t size);
/* Whether the address is in the range that this attachment has taken for a device. */
bool library_is_for_a_device(slabd_cache *cache, const char *address);
/* The memory of the objects above this size that any process holds, as opposed to those that wait.
 */
uint64_t library_held_bytes(slabd_cache *cache, size_t above);
/* Copies a leased object and gives the copy the lease. The original stays ours, with none. */
int library_lease_a_copy(slabd_cache *cache, const struct slabd_object *leased, slabd_handle *ret);
/* Returns a descriptor that keeps a temporary cache in existence, in whichever process has it. */
int library_keep_cache(slabd_cache *cache);
