#include "proto/shm/cache/hints.h"

/*
 * Races between correct clients need a few tries. The bound keeps corrupt hints from causing an
 * endless loop.
 */
#define DESCENTS_MAX 4096
#define LEVEL_SHIFT 6

static atomic_word *hint_at(const struct view *view, uint32_t class, uint32_t level,
			    uint64_t number)
{
	return &view->hints[level][level ? number * view->geometry.classes + class : number];
}

static uint32_t leaf_class(const struct view *view, uint64_t number)
{
	return view->geometry.classes == 1
		       ? 0
		       : slab_class(view, number * LEAF_OBJECTS >> view->geometry.slab_shift);
}

/* Looks at every level, since a process may have died between two of them. */
static void mark_upwards(const struct view *view, uint32_t class, uint32_t level, uint64_t number)
{
	while (++level < view->geometry.hint_levels) {
		atomic_word *parent = hint_at(view, class, level, number / 64);

		if (!(atomic_load(parent) & bit_of(number)))
			atomic_fetch_or(parent, bit_of(number));
		number /= 64;
	}
}

void hints_add_leaf(const struct view *view, uint64_t number, uint64_t bits)
{
	if (!bits)
		return;
	atomic_fetch_or(&view->hints[0][number], bits);
	mark_upwards(view, leaf_class(view, number), 0, number);
}

/* A word's number that came from shared memory may be beyond the tree, or beyond what is open. */
static uint64_t hint_word(const struct view *view, uint32_t class, uint32_t level, uint64_t number)
{
	const uint64_t first_object = number << LEVEL_SHIFT * (level + 1);

	if (number >= view->geometry.hint_words[level] || !view_opens_to(view, first_object))
		return 0;
	/* The leaf's slab may have been reaped, and made again for another class. */
	if (!level && leaf_class(view, number) != class)
		return 0;
	return atomic_load(hint_at(view, class, level, number));
}

/* Clears the bit above an empty word. The second look pairs with hints_add_leaf()'s two steps. */
static void unmark_empty(const struct view *view, uint32_t class, uint32_t level, uint64_t number)
{
	atomic_fetch_and(hint_at(view, class, level + 1, number / 64), ~bit_of(number));
	if (hint_word(view, class, level, number))
		mark_upwards(view, class, level, number);
}

static uint64_t lowest_bits(uint64_t bits, uint32_t most)
{
	uint64_t rest = bits;

	if (most >= LEAF_OBJECTS)
		return bits;
	while (rest && most--)
		rest &= rest - 1;
	return bits ^ rest;
}

static struct leaf take_from_leaf(const struct view *view, uint64_t number, uint64_t wanted)
{
	struct leaf leaf = { .first = number * LEAF_OBJECTS };
	uint32_t below_limit = view->geometry.limit - leaf.first;

	leaf.bits = atomic_fetch_and(&view->hints[0][number], ~wanted) & wanted;
	if (below_limit < LEAF_OBJECTS)
		leaf.bits &= bit_of(below_limit) - 1;
	return leaf;
}

struct leaf hints_take(const struct view *view, uint32_t class, uint32_t most)
{
	const uint32_t root = view->geometry.hint_levels - 1;
	struct leaf leaf = { 0 };

	for (int descent = 0; !leaf.bits && descent < DESCENTS_MAX; descent++) {
		uint64_t bits = word_peek(hint_at(view, class, root, 0));
		uint64_t number = 0;
		uint32_t level = root;

		if (!bits)
			break;
		while (bits && level) {
			number = number * 64 + __builtin_ctzll(bits);
			level--;
			bits = hint_word(view, class, level, number);
		}
		if (bits)
			leaf = take_from_leaf(view, number, lowest_bits(bits, most));
		else
			unmark_empty(view, class, level, number);
	}
	return leaf;
}

struct leaf hints_take_within(const struct view *view, uint32_t first, uint32_t end, uint32_t most)
{
	struct leaf leaf = { 0 };

	for (uint32_t number = first / LEAF_OBJECTS; !leaf.bits && number < end / LEAF_OBJECTS;
	     number++) {
		const uint64_t bits = hint_word(view, 0, 0, number);

		if (bits)
			leaf = take_from_leaf(view, number, lowest_bits(bits, most));
	}
	return leaf;
}

uint64_t hints_count(const struct view *view, uint32_t class, uint64_t enough)
{
	const uint32_t root = view->geometry.hint_levels - 1;
	uint64_t unvisited[HINT_LEVELS_MAX], number = 0, count = 0;
	uint32_t level = root;

	unvisited[root] = word_peek(hint_at(view, class, root, 0));
	while (count < enough) {
		if (level && unvisited[level]) {
			number = number * 64 + __builtin_ctzll(unvisited[level]);
			unvisited[level] &= unvisited[level] - 1;
			level--;
			unvisited[level] = hint_word(view, class, level, number);
			continue;
		}
		count += __builtin_popcountll(unvisited[level]);
		if (level++ == root)
			break;
		number /= 64;
	}
	return count;
}

void hints_add(const struct view *view, const uint64_t *handles, size_t count)
{
	uint32_t number = 0;
	uint64_t bits = 0;

	for (size_t i = 0; i < count; i++) {
		const uint32_t index = handle_index(handles[i]);

		if (index / LEAF_OBJECTS != number) {
			hints_add_leaf(view, number, bits);
			number = index / LEAF_OBJECTS;
			bits = 0;
		}
		bits |= bit_of(index);
	}
	hints_add_leaf(view, number, bits);
}

void hints_remove_slab(const struct view *view, uint32_t slab)
{
	const uint32_t end = slab_stop(view, slab);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end;
	     index += LEAF_OBJECTS) {
		uint32_t count = end - index;
		uint64_t bits = count < LEAF_OBJECTS ? bit_of(count) - 1 : UINT64_MAX;

		atomic_fetch_and(&view->hints[0][index / LEAF_OBJECTS], ~(bits << index % 64));
	}
}
