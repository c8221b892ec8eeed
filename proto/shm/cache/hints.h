/*
 * A tree of bitmaps that finds the lowest free objects in constant time. A leaf has a bit for each
 * of 64 objects, set when it is probably free and in no thread's magazine. A bit above says that
 * the word below it is probably not zero. With size classes, each class has its own levels above
 * the leaves.
 *
 * These are hints: a lost bit hides an object until a scan or the next tick, and a false one costs
 * a look at a word.
 */
#pragma once

#include "proto/shm/cache/layout.h"
#include "proto/util/bitset.h"

#define LEAF_OBJECTS 64

struct leaf {
	uint32_t first; /* the index of bit 0 */
	uint64_t bits;
};

/* Removes up to `most` hints from the lowest leaf that has any. No bits: there are none. */
struct leaf hints_take(const struct view *view, uint32_t class, uint32_t most);
/* The same, among these objects of a cache that has one size. */
struct leaf hints_take_within(const struct view *view, uint32_t first, uint32_t end, uint32_t most);
/* How many hints there are. It stops counting at `enough`. */
uint64_t hints_count(const struct view *view, uint32_t class, uint64_t enough);
void hints_add(const struct view *view, const uint64_t *handles, size_t count);
void hints_add_leaf(const struct view *view, uint64_t number, uint64_t bits);
void hints_remove_slab(const struct view *view, uint32_t slab);
