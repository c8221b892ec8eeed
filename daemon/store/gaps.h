/*
 * The gaps in the range of bytes of a cache. A slab goes into the lowest gap that
 * fits it. They are worked out again from the ledger at a restart.
 */
#pragma once

#include "proto/util/base.h"

struct extent {
	uint64_t offset, size;
};

struct gaps {
	struct extent *list; /* in order, and none touches the next */
	uint32_t count, capacity;
};

/* So that giving back cannot fail, there must be room for one gap more than there are slabs. */
int gaps_reserve(struct gaps *gaps, uint32_t slabs);
/* The lowest gap of at least that size, or NULL. */
const struct extent *gaps_find(const struct gaps *gaps, uint64_t size);
/* The extent must lie within a gap. */
void gaps_take(struct gaps *gaps, struct extent extent);
void gaps_give_back(struct gaps *gaps, struct extent extent);
