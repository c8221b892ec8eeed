/* Taking objects away from those who have died, or have not come for them. */
#pragma once

#include "proto/shm/cache/transitions.h"

/*
 * Lets go of whatever the judge condemns in a slab, and adds it to the tally. It announces every
 * available object, since whoever freed it may have died before it did.
 */
void slab_sweep(const struct view *view, uint32_t slab, judge_fn *judge, void *context,
		struct tally *tally);
/* Ends an offer, a share or a publication. Returns whether anything was left to take. */
bool object_revoke(const struct view *view, uint64_t handle);
