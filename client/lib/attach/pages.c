#include "client/lib/attach/pages.h"

#include <sys/mman.h>

#include "proto/shm/cache/claims.h"
#include "proto/util/error.h"

/* Closing off less is not worth the kernel's record of another mapping. */
#define CLOSED_OFF_MIN (64 * KIB)
/* Saves a system call for each small slab. */
#define BYTES_OPENED_AT_ONCE MIB
#define CLAIMS_OPENED_AT_ONCE 8

/*
 * The end of the open part of an array, of which so many bytes are in use. At least a page is open.
 * To open more then only moves a boundary between two mappings, which cannot fail for lack of them.
 */
static uint64_t open_end(const struct geometry *geometry, enum array array, uint64_t used)
{
	const uint64_t at = geometry->at[array];
	const uint64_t whole = round_up(at + array_size(geometry, array), page_size());
	const uint64_t part = round_up(at + MAX(used, 1), page_size());

	return whole < part + CLOSED_OFF_MIN ? whole : part;
}

static uint64_t open_end_for(const struct geometry *geometry, enum array array, uint32_t objects)
{
	return open_end(geometry, array, array_size_up_to(geometry, array, objects));
}

/*
 * Strict overcommit may refuse a private view that can be written, and then reading is all there
 * is.
 */
static int stretch_open(const slabd_cache *cache, char *base, uint64_t from, uint64_t to,
			bool writable)
{
	if (from >= to)
		return 0;
	if (writable && mprotect(base + from, to - from, PROT_READ | PROT_WRITE) == 0)
		return 0;
	return writable && base == cache->mapping.shared
		       ? -1
		       : mprotect(base + from, to - from, PROT_READ);
}

/* Opens the same stretch of the objects, given by offsets in the file, for borrows. */
static int borrowed_open(const slabd_cache *cache, uint64_t from, uint64_t to)
{
	const uint64_t at = cache->view.geometry.at[ARRAY_OBJECTS];

	return cache->mapping.borrowed
		       ? stretch_open(cache, cache->mapping.borrowed, from - at, to - at, false)
		       : 0;
}

/* It never opens more and closes it again, since valgrind takes seconds to open each gigabyte. */
int pages_open_view(const slabd_cache *cache, void *base)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t opened = cache->view.opened;
	uint64_t from = 0, to = 0;

	/* Arrays whose open parts touch are opened by one system call. */
	for (int array = ARRAY_PROTOTYPE; array < ARRAYS; array++) {
		const uint64_t start = round_down(geometry->at[array], page_size());

		if (start < from || start > to) {
			if (stretch_open(cache, base, from, to, true) < 0)
				return -1;
			from = start;
		}
		to = open_end_for(geometry, array,
				  array_follows_claims(array) ? cache->view.claims_opened : opened);
	}
	return stretch_open(cache, base, from, to, true)
		       ?: stretch_open(cache, base, geometry->at[ARRAY_OBJECTS],
				       open_end(geometry, ARRAY_OBJECTS, cache->opened_bytes),
				       !cache->read_only);
}

bool pages_open_bytes(slabd_cache *cache, uint64_t end)
{
	const struct geometry *geometry = &cache->view.geometry;
	uint64_t seen = cache->opened_bytes;

	if (end > geometry->range_bytes)
		return false;
	if (has_classes(geometry))
		end = MIN(round_up(end, BYTES_OPENED_AT_ONCE), geometry->range_bytes);
	if (stretch_open(cache, cache->mapping.shared, open_end(geometry, ARRAY_OBJECTS, seen),
			 open_end(geometry, ARRAY_OBJECTS, end), !cache->read_only) < 0 ||
	    borrowed_open(cache, open_end(geometry, ARRAY_OBJECTS, seen),
			  open_end(geometry, ARRAY_OBJECTS, end)) < 0)
		return false;
	while (seen < end && !atomic_compare_exchange_weak(&cache->opened_bytes, &seen, end))
		;
	return true;
}

/* The fast paths of a cache of one size check only an index, so its bytes open with its words. */
static uint64_t bytes_for(const struct geometry *geometry, uint32_t objects)
{
	return has_classes(geometry) ? 0
				     : MIN(object_offset(geometry, objects), geometry->range_bytes);
}

/* Threads need no lock for this, since they only ever open more. */
static int pages_open_objects(slabd_cache *cache, uint32_t objects)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t opened = cache->view.opened;

	for (int array = ARRAY_HEADER; array < ARRAYS; array++)
		if (!array_follows_claims(array) &&
		    stretch_open(cache, cache->mapping.shared,
				 open_end_for(geometry, array, opened),
				 open_end_for(geometry, array, objects), true) < 0)
			return -1;
	if (!pages_open_bytes(cache, bytes_for(geometry, objects)))
		return -1;
	atomic_raise(&cache->view.opened, objects);
	return 0;
}

static uint32_t objects_so_far(const struct view *view)
{
	return slab_start(&view->geometry, view_slab_end(view));
}

void pages_open_slabs(slabd_cache *cache)
{
	pages_open_objects(cache, objects_so_far(&cache->view));
}

int pages_open_all(slabd_cache *cache)
{
	return pages_open_bytes(cache, cache->view.geometry.range_bytes)
		       ? pages_open_objects(cache, cache->view.geometry.limit)
		       : -1;
}

static bool pages_open_to(const struct view *view, uint32_t index)
{
	if (index < objects_so_far(view))
		pages_open_slabs(container_of(view, slabd_cache, view));
	return index < view->opened;
}

static bool pages_open_claims(const struct view *view, uint32_t count)
{
	slabd_cache *cache = container_of(view, slabd_cache, view);
	const struct geometry *geometry = &view->geometry;
	const uint32_t opened = view->claims_opened;

	count = MIN(round_up(count, CLAIMS_OPENED_AT_ONCE), claims_max(geometry));
	for (int array = ARRAY_CLAIMS; array <= ARRAY_MAGAZINES; array++)
		if (stretch_open(cache, cache->mapping.shared,
				 open_end_for(geometry, array, opened),
				 open_end_for(geometry, array, count), true) < 0)
			return false;
	atomic_raise(&cache->view.claims_opened, count);
	return true;
}

int pages_init(slabd_cache *cache, bool may_close_off)
{
	struct view *view = &cache->view;
	const struct geometry *geometry = &view->geometry;

	view->open_to = pages_open_to;
	view->open_claims = pages_open_claims;
	view->claims_opened = may_close_off ? CLAIMS_OPENED_AT_ONCE : claims_max(geometry);
	if (stretch_open(cache, cache->mapping.shared,
			 round_down(geometry->at[ARRAY_HEADER], page_size()),
			 open_end(geometry, ARRAY_HEADER, 0), true) < 0)
		return -1;
	view->opened = may_close_off ? objects_so_far(view) : geometry->limit;
	cache->opened_bytes =
		may_close_off ? bytes_for(geometry, view->opened) : geometry->range_bytes;
	return pages_open_view(cache, cache->mapping.shared)
		       ?: borrowed_open(cache, geometry->at[ARRAY_OBJECTS],
					open_end(geometry, ARRAY_OBJECTS, cache->opened_bytes));
}

static int range_populate(void *base, uint64_t offset, uint64_t size, bool read_only)
{
	const uint64_t from = round_down(offset, page_size());

	if (!size)
		return 0;
	return madvise((char *)base + from, offset + size - from,
		       read_only ? MADV_POPULATE_READ : MADV_POPULATE_WRITE);
}

int pages_prefault(slabd_cache *cache, uint32_t slabs)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t objects = slab_start(geometry, slabs);
	const uint64_t threads_end = FIRST_THREAD_OFFSET + PREFAULTED_THREADS * THREAD_SIZE;
	void *shared = cache->mapping.shared;

	for (int array = ARRAY_PROTOTYPE; array < ARRAYS; array++)
		if (range_populate(shared, geometry->at[array],
				   array_size_up_to(geometry, array,
						    array_follows_claims(array)
							    ? claims_end(&cache->view)
							    : objects),
				   false) < 0)
			return -1;
	if (range_populate(shared, geometry->at[ARRAY_OBJECTS], bytes_for(geometry, objects),
			   cache->read_only) < 0 ||
	    range_populate(cache->borrowed, 0, bytes_for(geometry, objects), true) < 0)
		return -1;
	return range_populate(cache, PROCESS_STATE_OFFSET, threads_end - PROCESS_STATE_OFFSET,
			      false);
}

int pages_prefault_slab(slabd_cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;
	const uint64_t offset = entry_offset(atomic_load(&view->table[slab]));
	const uint64_t size = slab_shape(&view->geometry, slab_class(view, slab), slab).slab_size;

	if (!pages_open_bytes(cache, offset + size))
		return -1;
	return range_populate(cache->objects, offset, size, cache->read_only);
}
