/* From an object's index to its bytes, and to this attachment's use of it. */
#pragma once

#include "client/lib/attach/pages.h"

struct location {
	char *data;
	const struct size_class *class;
};

/* Its slab must be present and open. Returns false if the table's entry makes no sense. */
static inline bool object_locate(slabd_cache *cache, uint32_t index, struct location *ret)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t within_slab = index & ((1U << geometry->slab_shift) - 1);
	uint64_t entry, offset;

	*ret = (struct location){ cache->objects, cache->classes };
	entry = word_peek(&cache->view.table[index >> geometry->slab_shift]);
	if (unlikely(entry_class(entry) >= geometry->classes ||
		     within_slab >= entry_objects(entry)))
		return false;
	ret->class += entry_class(entry);
	offset = entry_offset(entry) + within_slab * ret->class->stride;
	if (unlikely(offset + ret->class->stride >
		     atomic_load_explicit(&cache->opened_bytes, memory_order_acquire)) &&
	    !pages_open_bytes(cache, offset + ret->class->stride))
		return false;
	ret->data += offset;
	return true;
}

/* The handle under which this attachment holds or borrows the object, or 0. */
slabd_handle own_handle_of(const slabd_cache *cache, uint32_t index);

/* The same for the object that has this byte of the range. */
slabd_handle own_handle_at(slabd_cache *cache, uint64_t offset);
/* For an object that is present: a borrow of it, other than the handle that it was cloned from; or
 * 0. */
slabd_handle own_borrow_of(const slabd_cache *cache, uint32_t index);
