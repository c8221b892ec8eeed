/*
 * Which pages of its mapping an attachment can touch.
 *
 * Reading a hole of the file allocates it, and valgrind's leak check and mlockall() go through all
 * of a process's memory. So what belongs to objects beyond the highest slab that the attachment has
 * met stays inaccessible.
 *
 * The functions that return an int give -1 and errno on failure.
 */
#pragma once

#include "client/lib/cache.h"

/* For a new view. */
int pages_init(slabd_cache *cache, bool may_close_off);
/* Opens the same parts of a private copy of the view. */
int pages_open_view(const slabd_cache *cache, void *base);
/* Opens what belongs to every slab that there is now. */
void pages_open_slabs(slabd_cache *cache);
/* Opens the objects up to that offset. Returns whether it could. */
COLD bool pages_open_bytes(slabd_cache *cache, uint64_t end);
/* Opens the whole mapping for good. */
int pages_open_all(slabd_cache *cache);

/* Fills this process's page tables for the lowest slabs, which must be open. */
int pages_prefault(slabd_cache *cache, uint32_t slabs);
/* The same for the objects of one slab that is present. */
int pages_prefault_slab(slabd_cache *cache, uint32_t slab);
