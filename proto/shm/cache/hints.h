/*
 * A tree of bitmaps that finds the lowest available objects in constant time. A leaf has a bit for
 * each of 32 objects, and a word above has a bit for each of 32 words below it:
 *
 *	63        33   32   31           0
 *	|  version  | doubt |    bits    |
 *
 * A bit may be set for nothing, which costs a look at a word. But the bits of an available object
 * are all set, from its leaf to the root, once whoever freed it has announced that. So nobody has
 * to read every word to know that a cache is full. The rules, which tests/model/hints.pml shows to
 * be needed, keep that true wherever a process dies or stops:
 *
 * - An object is taken first, and its bit is cleared afterwards.
 * - To clear a bit, raise a doubt under a new version, look at what the bit stands for, and swap.
 * - To set a bit, end any doubt first, even if the bit is set already. Go on up to the root.
 *
 * Each size class has a tree of its own above the leaves. A second one finds its wholly free slabs.
 */
#pragma once

#include "proto/shm/cache/layout.h"

#define LEAF_OBJECTS (UINT32_C(1) << HINT_SHIFT)

struct leaf {
	uint32_t first; /* the index of bit 0 */
	uint32_t bits;
};

static inline uint32_t leaf_bit(uint64_t index)
{
	return UINT32_C(1) << index % LEAF_OBJECTS;
}

/* Removes the lowest bit, which there must be, and returns its index. */
static inline uint32_t leaf_pop(struct leaf *leaf)
{
	const uint32_t index = leaf->first + __builtin_ctz(leaf->bits);

	leaf->bits &= leaf->bits - 1;
	return index;
}

/* With size classes: the tree that gives the first leaf of each of its slabs whose bits are all
 * set. */
static inline uint32_t tree_of_free_slabs(const struct geometry *geometry, uint32_t class)
{
	return geometry->classes + class;
}

/* The lowest leaf of a tree, from that of this index on, that has any bits. With none, it has none.
 */
struct leaf hints_next(const struct view *view, uint32_t tree, uint32_t index);

/* The leaf that begins at an index which is open, whatever its class. */
static inline struct leaf hints_at(const struct view *view, uint32_t first)
{
	return (struct leaf){ first, word_peek(&view->hints[0][first / LEAF_OBJECTS]) };
}

#define for_each_leaf(each, view, tree)                                 \
	for (struct leaf each = hints_next(view, tree, 0); (each).bits; \
	     (each) = hints_next(view, tree, (each).first + LEAF_OBJECTS))

/* The bits for the lowest so many objects of a leaf. */
static inline uint32_t bits_below(uint32_t count)
{
	return count < LEAF_OBJECTS ? leaf_bit(count) - 1 : UINT32_MAX;
}

/* Leaves out the bits of absent slabs, whose words must not be read. */
struct leaf leaf_present(const struct view *view, struct leaf leaf);

/* How many objects of a class are available. It stops counting at about `enough`. */
uint64_t hints_count(const struct view *view, uint32_t class, uint64_t enough);
void hints_add(const struct view *view, uint32_t number, uint32_t bits);
/* For a taker, before it looks at the words. Afterwards it clears the bits that it has tried. */
uint64_t hints_doubt(const struct view *view, uint32_t first);
void hints_clear(const struct view *view, struct leaf tried, uint64_t doubted);
/* Whether somebody is between those two steps, or has died there. */
bool hints_are_doubted(const struct view *view, uint32_t first);
/* Clears those of these bits whose objects are not available. */
void hints_correct(const struct view *view, struct leaf leaf);
void hints_correct_slab(const struct view *view, uint32_t slab);
