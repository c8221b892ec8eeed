/* Sets of small numbers, as arrays of 64-bit words. */
#pragma once

#include "proto/util/base.h"

#define BITSET(name, numbers) uint64_t name[(numbers) / 64]

/* A number's bit in its word. */
static inline uint64_t bit_of(uint64_t number)
{
	return UINT64_C(1) << number % 64;
}

static inline bool bitset_has(const uint64_t *set, uint32_t number)
{
	return set[number / 64] & bit_of(number);
}

static inline void bitset_add(uint64_t *set, uint32_t number)
{
	set[number / 64] |= bit_of(number);
}

static inline void bitset_remove(uint64_t *set, uint32_t number)
{
	set[number / 64] &= ~bit_of(number);
}
