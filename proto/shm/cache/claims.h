/*
 * What attachments have set aside in a cache until they end: a thread's magazine, or a reserve. A
 * claim is one word, which is 0 while it is unused, and which a sweep clears for the dead:
 *
 *	63           32 31   29 28    18 17     0
 *	|   reserved   |   0   |  slot  | class  |
 *
 * One that reserves nothing has the magazine of the same number.
 */
#pragma once

#include "proto/shm/cache/layout.h"

/* The daemon's own, while it gives the magazine's page back. No class has that number. */
#define CLAIM_FOR_PUNCHING DETAIL_MASK

static inline uint64_t claim_make(uint32_t slot, uint32_t class, uint32_t reserved)
{
	return (uint64_t)reserved << 32 | tag_make(slot, class);
}

static inline uint32_t claim_class(uint64_t claim)
{
	return detail_of(claim);
}

static inline uint32_t claim_reserved(uint64_t claim)
{
	return claim >> 32;
}

static inline bool claim_is_a_magazine(uint64_t claim)
{
	return slot_of(claim) && !claim_reserved(claim);
}

/* No claim from here on is in use. Those below can be touched, with their magazines. */
uint32_t claims_end(const struct view *view);
/* Makes the lowest unused claim this one. Returns its number, or -1 if there is none. */
int claim_add(const struct view *view, uint64_t claim);
/* The objects that all attachments together have reserved, for each class. */
void claims_sum_reserves(const struct view *view, uint64_t ret[CLASSES_MAX]);
