#include "proto/shm/cache/hints.h"

#define DOUBT (UINT64_C(1) << 32)
#define VERSION_STEP (DOUBT << 1)

static atomic_word *hint_at(const struct view *view, uint32_t tree, uint32_t level, uint64_t number)
{
	return &view->hints[level][level ? number * view->geometry.hint_trees + tree : number];
}

static uint32_t leaf_slab(const struct view *view, uint64_t number)
{
	return number * LEAF_OBJECTS >> view->geometry.slab_shift;
}

static uint32_t leaf_class(const struct view *view, uint64_t number)
{
	return view->geometry.classes == 1 ? 0 : slab_class(view, leaf_slab(view, number));
}

/* It has no loop, so that a client who scribbles cannot hold the daemon here. */
static void bits_set(atomic_word *word, uint32_t bits)
{
	const uint64_t seen = word_peek(word);

	if (word_swap(word, seen, (seen | bits) & ~DOUBT))
		return;
	atomic_fetch_and(word, ~DOUBT);
	atomic_fetch_or(word, bits);
}

/* Returns the word to give to doubt_confirm(), or 0 after a race. */
static uint64_t doubt_raise(atomic_word *word)
{
	const uint64_t seen = word_peek(word), doubted = (seen + VERSION_STEP) | DOUBT;

	return word_swap(word, seen, doubted) ? doubted : 0;
}

static void doubt_confirm(atomic_word *word, uint64_t doubted, uint32_t false_bits)
{
	if (doubted)
		word_swap(word, doubted, doubted & ~(DOUBT | false_bits));
}

/* It looks at every level, since a process may have died between two of them. */
static void mark_upwards(const struct view *view, uint32_t tree, uint64_t number)
{
	for (uint32_t level = 1; level < view->geometry.hint_levels; level++) {
		atomic_word *parent = hint_at(view, tree, level, number / LEAF_OBJECTS);

		if ((atomic_load(parent) & (DOUBT | leaf_bit(number))) != leaf_bit(number))
			bits_set(parent, leaf_bit(number));
		number /= LEAF_OBJECTS;
	}
}

/* With size classes, each slab begins a leaf. */
static bool slab_is_wholly_hinted(const struct view *view, uint32_t slab)
{
	const uint32_t first = slab_start(&view->geometry, slab), end = slab_stop(view, slab);

	for (uint32_t index = first; index < end; index += LEAF_OBJECTS)
		if (~atomic_load(&view->hints[0][index / LEAF_OBJECTS]) & bits_below(end - index))
			return false;
	return first < end;
}

void hints_add(const struct view *view, uint32_t number, uint32_t bits)
{
	const struct geometry *geometry = &view->geometry;
	const uint32_t slab = leaf_slab(view, number);

	bits_set(&view->hints[0][number], bits);
	mark_upwards(view, leaf_class(view, number), number);
	if (has_classes(geometry) && slab_is_wholly_hinted(view, slab))
		mark_upwards(view, tree_of_free_slabs(geometry, leaf_class(view, number)),
			     slab_start(geometry, slab) / LEAF_OBJECTS);
}

/* The trees share their leaves, and a slab may have been made again for another class. */
static uint32_t hint_bits(const struct view *view, uint32_t tree, uint32_t level, uint64_t number)
{
	if (!level && tree != leaf_class(view, number) &&
	    (tree != tree_of_free_slabs(&view->geometry, leaf_class(view, number)) ||
	     !slab_is_wholly_hinted(view, leaf_slab(view, number))))
		return 0;
	return atomic_load(hint_at(view, tree, level, number));
}

static void unmark_empty(const struct view *view, uint32_t tree, uint32_t level, uint64_t number)
{
	atomic_word *parent = hint_at(view, tree, level + 1, number / LEAF_OBJECTS);
	const uint64_t doubted = doubt_raise(parent);

	doubt_confirm(parent, doubted, hint_bits(view, tree, level, number) ? 0 : leaf_bit(number));
}

struct leaf hints_next(const struct view *view, uint32_t tree, uint32_t index)
{
	const uint32_t root = view->geometry.hint_levels - 1,
		       end = slab_start(&view->geometry, view_slab_end(view));
	uint64_t leaf = index / LEAF_OBJECTS;
	uint32_t level = root;

	/* To read beyond the slabs would allocate pages. */
	while (leaf * LEAF_OBJECTS < end && view_opens_to(view, leaf * LEAF_OBJECTS)) {
		const uint64_t number = leaf >> HINT_SHIFT * level;
		const uint32_t bits = hint_bits(view, tree, level, number);
		const uint32_t shift = level ? HINT_SHIFT * (level - 1) : 0;
		const uint32_t ahead = level ? bits & -leaf_bit(leaf >> shift) : 0;
		const uint32_t wanted = level ? 0 : bits & bits_below(end - leaf * LEAF_OBJECTS);

		if (wanted)
			return (struct leaf){ leaf * LEAF_OBJECTS, wanted };
		if (ahead) {
			leaf = MAX(leaf, (number * LEAF_OBJECTS + __builtin_ctz(ahead)) << shift);
			level--;
			continue;
		}
		if (level == root)
			break;
		if (!bits)
			unmark_empty(view, tree, level, number);
		leaf = (number + 1) << HINT_SHIFT * level;
		/* Up to the lowest word that covers both what was just left and what comes next. */
		while (++level < root && leaf % (UINT64_C(1) << HINT_SHIFT * level) == 0)
			;
	}
	return (struct leaf){ 0 };
}

struct leaf leaf_present(const struct view *view, struct leaf leaf)
{
	const uint32_t shift = view->geometry.slab_shift,
		       step = MIN(UINT32_C(1) << shift, LEAF_OBJECTS);

	for (uint32_t rest = leaf.bits; rest;) {
		const uint32_t offset = __builtin_ctz(rest) & -step, of_slab = bits_below(step)
									       << offset;

		if (!slab_can_be_read(view, (leaf.first + offset) >> shift))
			leaf.bits &= ~of_slab;
		rest &= ~of_slab;
	}
	return leaf;
}

static uint32_t bits_available(const struct view *view, struct leaf leaf)
{
	uint32_t bits = 0;

	for (leaf = leaf_present(view, leaf); leaf.bits;) {
		const uint32_t index = leaf_pop(&leaf);

		bits |= word_is_available(atomic_load(&view->words[index])) ? leaf_bit(index) : 0;
	}
	return bits;
}

uint64_t hints_count(const struct view *view, uint32_t class, uint64_t enough)
{
	uint64_t count = 0;

	for_each_leaf(leaf, view, class) {
		count += __builtin_popcount(bits_available(view, leaf));
		if (count >= enough)
			break;
	}
	return count;
}

uint64_t hints_doubt(const struct view *view, uint32_t first)
{
	return doubt_raise(&view->hints[0][first / LEAF_OBJECTS]);
}

bool hints_are_doubted(const struct view *view, uint32_t first)
{
	return word_peek(&view->hints[0][first / LEAF_OBJECTS]) & DOUBT;
}

void hints_clear(const struct view *view, struct leaf tried, uint64_t doubted)
{
	const uint32_t opened = view->opened;

	/* A word that could not be mapped has not been looked at. */
	doubt_confirm(&view->hints[0][tried.first / LEAF_OBJECTS], doubted,
		      tried.bits & bits_below(opened - MIN(opened, tried.first)));
}

void hints_correct(const struct view *view, struct leaf leaf)
{
	const uint64_t doubted = hints_doubt(view, leaf.first);

	leaf.bits &= ~bits_available(view, leaf);
	hints_clear(view, leaf, doubted);
}

void hints_correct_slab(const struct view *view, uint32_t slab)
{
	const uint32_t end = slab_stop(view, slab);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index += LEAF_OBJECTS)
		hints_correct(view,
			      (struct leaf){ round_down(index, LEAF_OBJECTS),
					     bits_below(end - index) << index % LEAF_OBJECTS });
}
