#include "proto/shm/cache/transitions.h"

#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/shortage.h"

void leaf_announce(const struct view *view, uint32_t leaf, uint64_t bits)
{
	hints_add_leaf(view, leaf, bits);
	for (; bits && atomic_load(&view->header->waiters); bits &= bits - 1)
		shortage_relieve(view, leaf * LEAF_OBJECTS + __builtin_ctzll(bits));
}

void object_announce(const struct view *view, uint32_t index)
{
	leaf_announce(view, index / LEAF_OBJECTS, bit_of(index));
}

void slab_announce(const struct view *view, uint32_t slab)
{
	const uint32_t end = slab_stop(view, slab);
	uint64_t bits = 0;

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		if (state_of(word_peek(&view->words[index])) == FREE)
			bits |= bit_of(index);
		if (index + 1 == end || (index + 1) % LEAF_OBJECTS == 0) {
			leaf_announce(view, index / LEAF_OBJECTS, bits);
			bits = 0;
		}
	}
}

bool object_free(const struct view *view, uint32_t index, uint64_t seen, enum cause cause)
{
	if (!word_swap(&view->words[index], seen, word_moved(seen, FREE, cause)))
		return false;
	object_announce(view, index);
	return true;
}
