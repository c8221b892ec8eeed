#include "client/lib/attach/locate.h"

#include "proto/shm/cache/ticket.h"

static bool word_is_own(const slabd_cache *cache, uint64_t word)
{
	return (state_of(word) == HELD || state_of(word) == LEASED) &&
	       slot_of(word) == slot_of(cache->peer);
}

slabd_handle own_borrow_of(const slabd_cache *cache, uint32_t index)
{
	const struct view *view = &cache->view;
	const uint64_t word = atomic_load(&view->words[index]);

	for (uint32_t i = 0; i < tickets_in_use(&view->geometry, word); i++) {
		const uint64_t ticket = atomic_load(&tickets_of(view, index)[i]);
		const slabd_handle handle = handle_make(ticket, ticket_place(view, index, i));

		if (word_is_own(cache, ticket) &&
		    handle != first_ticket_handle(view, handle_make(word, index)))
			return handle;
	}
	return 0;
}

slabd_handle own_handle_of(const slabd_cache *cache, uint32_t index)
{
	const struct view *view = &cache->view;
	const uint64_t word = handle_is_present(view, handle_make(0, index))
				      ? atomic_load(&view->words[index])
				      : 0;

	if (word_is_own(cache, word) ||
	    (word && ticket_held_under(view, handle_make(word, index), cache->peer)))
		return handle_make(word, index);
	return word ? own_borrow_of(cache, index) : 0;
}

#define NO_OBJECT UINT32_MAX
#define REMEMBERED_BY_BYTES (16 * KIB)

/* The padding after an object counts as no object's. */
static uint32_t object_in_slab(const slabd_cache *cache, uint32_t slab, uint64_t offset)
{
	const struct view *view = &cache->view;
	const struct size_class *class = &cache->classes[slab_class(view, slab)];
	const uint64_t within = offset - entry_offset(atomic_load(&view->table[slab]));

	if (within >= class->objects * class->stride || within % class->stride >= class->size ||
	    !slab_is_present(view, slab))
		return NO_OBJECT;
	return slab_start(&view->geometry, slab) + within / class->stride;
}

/* A slab may be made anew at another offset at any time, unless we have one of its objects. */
static slabd_handle handle_in_slab(const slabd_cache *cache, uint32_t slab, uint64_t offset)
{
	const uint32_t index = object_in_slab(cache, slab, offset);
	const slabd_handle handle = index == NO_OBJECT ? 0 : own_handle_of(cache, index);

	return handle && object_in_slab(cache, slab, offset) == index ? handle : 0;
}

/* The table is by slab and not by offset, so this searches it unless it remembers the slab. */
static slabd_handle handle_among_classes(slabd_cache *cache, uint64_t offset)
{
	_Atomic uint32_t *guess =
		&cache->slabs_by_address[offset / REMEMBERED_BY_BYTES % SLABS_REMEMBERED];
	const uint32_t end = cache->view.opened >> cache->view.geometry.slab_shift, first = *guess;

	for (uint32_t tried = 0; tried < end; tried++) {
		const uint32_t slab = (first + tried) % end;
		const slabd_handle handle = handle_in_slab(cache, slab, offset);

		if (handle) {
			*guess = slab;
			return handle;
		}
	}
	return 0;
}

slabd_handle own_handle_at(slabd_cache *cache, uint64_t offset)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t slab = offset / geometry->slab_size;

	if (has_classes(geometry))
		return handle_among_classes(cache, offset);
	return slab_can_be_read(&cache->view, slab) ? handle_in_slab(cache, slab, offset) : 0;
}
