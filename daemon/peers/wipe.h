/*
 * A process that exits does not wait for its direct I/O, so a read may still land in an object that
 * it held. Such an object's whole pages are therefore replaced before it is freed, and the read
 * lands in the old ones. That takes a worker, so the sweep leaves these objects HELD, marks their
 * slot WIPING, and goes on. From then on only this frees them.
 */
#pragma once

#include "daemon/cache/work.h"

int wipe_init(struct cache *cache);
/* For an object that is HELD by a slot which is no longer alive. */
bool object_needs_wipe(const struct cache *cache, uint32_t index, uint32_t slot);
