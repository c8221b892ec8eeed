#include "proto/shm/cache/transitions.h"

#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/shortage.h"

void leaf_announce(const struct view *view, uint32_t leaf, uint32_t bits)
{
	if (!bits)
		return;
	hints_add(view, leaf, bits);
	shortage_relieve(view);
}

void object_announce(const struct view *view, uint32_t index)
{
	if (view->geometry.object_size > KEPT_SIZE_MAX)
		atomic_store_explicit(&view->header->warmest[class_of_object(view, index)], index,
				      memory_order_relaxed);
	leaf_announce(view, index / LEAF_OBJECTS, leaf_bit(index));
}

void slab_announce(const struct view *view, uint32_t slab)
{
	const uint32_t end = slab_stop(view, slab);
	uint32_t bits = 0;

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		if (word_is_available(word_peek(&view->words[index])))
			bits |= leaf_bit(index);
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
