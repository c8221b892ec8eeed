/*
 * Size classes, and the table of slabs. Sizes are counted in units of the alignment. The first
 * eight classes are a unit apart, and after that there are four to each doubling. A cache of one
 * size has one class, of exactly that size.
 *
 * A slab's number only gives it a run of indices. When the daemon makes a slab it chooses a class,
 * and an offset for the objects in the cache's range of bytes, and writes both in the table:
 *
 *	63    56 55     40 39             0
 *	| class | objects | offset / 4 KiB |
 *
 * An absent slab's entry is 0. The indices beyond a slab's objects stay ABSENT. The entry is
 * written before the first word is FREE, and cannot change while one is in use.
 */
#pragma once

#include "proto/util/base.h"

#define CLASSES_MAX 128
#define OFFSET_UNIT (4 * KIB)

struct size_class {
	uint64_t size, stride, slab_size;
	uint32_t objects; /* in a slab */
};

/* The number of a size among all classes that there could be. `units` is at least 1. */
static inline uint32_t class_rank(uint64_t units)
{
	const uint32_t doublings = 61 - __builtin_clzll((units - 1) | 4);

	return 4 * doublings + ((units - 1) >> doublings);
}

static inline uint64_t class_units(uint32_t rank)
{
	return rank < 4 ? rank + 1 : (uint64_t)(rank % 4 + 5) << (rank / 4 - 1) % 64;
}

static inline uint64_t entry_make(uint32_t class, uint32_t objects, uint64_t offset)
{
	return (uint64_t) class << 56 | (uint64_t)objects << 40 | offset / OFFSET_UNIT;
}

static inline uint32_t entry_class(uint64_t entry)
{
	return entry >> 56;
}

static inline uint32_t entry_objects(uint64_t entry)
{
	return (uint16_t)(entry >> 40);
}

/* In bytes from the start of the range. */
static inline uint64_t entry_offset(uint64_t entry)
{
	return (entry & (TIB - 1)) * OFFSET_UNIT;
}
