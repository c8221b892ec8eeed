#include "proto/shm/cache/stock.h"

#include <errno.h>

#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/ticket.h"

/* Each further pass means that somebody else has got an object. The bound is for a corrupt cache.
 */
#define PASSES_MAX 256

uint64_t stock_live_bytes(const struct view *view, uint32_t *ret_slabs)
{
	uint64_t bytes = 0;

	*ret_slabs = 0;
	for (uint32_t class = 0; class < view->geometry.classes; class ++) {
		const uint32_t objects = atomic_load(&view->header->live_objects[class]);
		struct size_class shape;

		if (!objects)
			continue;
		shape = size_class_of(&view->geometry, class);
		*ret_slabs += objects / shape.objects;
		bytes += objects / shape.objects * shape.slab_size;
	}
	return bytes;
}

static uint32_t class_count_idle_slabs(const struct view *view, uint32_t class, uint64_t enough)
{
	const struct geometry *geometry = &view->geometry;
	const uint32_t tree = tree_of_free_slabs(geometry, class);
	uint32_t slab = slabs_for(geometry, atomic_load(&view->header->reserves[class])), count = 0;

	for (struct leaf leaf;
	     count < enough && (leaf = hints_next(view, tree, slab_start(geometry, slab))).bits;
	     slab++) {
		slab = leaf.first >> geometry->slab_shift;
		if (slab_is_in_use(view, slab))
			hints_correct_slab(view, slab);
		else
			count++;
	}
	return count;
}

uint64_t stock_idle_bytes(const struct view *view, uint32_t spared_class, uint64_t enough,
			  uint32_t *ret_slabs)
{
	uint64_t bytes = 0;

	*ret_slabs = 0;
	for (uint32_t class = view->geometry.classes; class --&&bytes < enough;) {
		uint64_t slab_size;
		uint32_t slabs;

		if (class == spared_class || !atomic_load(&view->header->live_objects[class]))
			continue;
		slab_size = size_class_of(&view->geometry, class).slab_size;
		slabs = class_count_idle_slabs(view, class, divide_up(enough - bytes, slab_size));
		*ret_slabs += slabs;
		bytes += slabs * slab_size;
	}
	return bytes;
}

/* Another class's free slab is as good as room. One that is reaped meanwhile may count twice. */
static uint64_t room_for_class(const struct view *view, const struct stock_request *request)
{
	const struct geometry *geometry = &view->geometry;
	const struct size_class shape = size_class_of(geometry, request->class);
	const uint64_t wanted =
		divide_up(request->count - request->found, shape.objects) * shape.slab_size;
	uint32_t live_slabs, idle_slabs = 0;
	const uint64_t idle = request->slabs_can_go
				      ? stock_idle_bytes(view, request->class, wanted, &idle_slabs)
				      : 0;
	const uint64_t live = stock_live_bytes(view, &live_slabs);
	const uint64_t bytes = geometry->room_bytes - MIN(geometry->room_bytes, live) + idle;
	const uint64_t numbers = geometry->slabs - MIN(geometry->slabs, live_slabs) + idle_slabs;

	return MIN(bytes / shape.slab_size, numbers) * shape.objects;
}

static bool has_room(const struct view *view, struct stock_request *request)
{
	const uint32_t live = atomic_load(&view->header->live_objects[request->class]);

	request->room = has_classes(&view->geometry)
				? room_for_class(view, request)
				: view->geometry.limit - MIN(view->geometry.limit, live);
	return request->found + request->room >= request->count;
}

static bool look(struct stock_request *request)
{
	request->found = request->look(request);
	return request->found >= request->count;
}

/* It changes when a magazine opens, or the class grows. */
static uint64_t class_version(const struct view *view, uint32_t class)
{
	return (uint64_t)atomic_load(&view->header->openings[class]) << 32 |
	       atomic_load(&view->header->live_objects[class]);
}

/* Whether a look may have missed objects: in a slab that was half closed, or that cannot be mapped.
 */
static bool view_is_unsettled(const struct view *view, uint32_t closings_before)
{
	const uint32_t end = slab_start(&view->geometry, view_slab_end(view));

	return closings_before & 1 || atomic_load(&view->header->closings) != closings_before ||
	       (end && !view_opens_to(view, end - 1));
}

/* Returns as stock_search() does, or 1 if things have moved meanwhile. */
static int search_thoroughly(const struct view *view, struct stock_request *request)
{
	const uint32_t closings = atomic_load(&view->header->closings);
	const uint64_t version = class_version(view, request->class);
	const int others =
		has_classes(&view->geometry)
			? magazines_recall(view, ANY_CLASS,
					   request->will_wait ? RECALL_ALL : RECALL_STOCKED)
			: 0;
	int own = magazines_close(view, request->class, RECALL_ALL);

	/* A refill that was under way may yet keep one more, so look on both sides of the recall.
	 */
	if (look(request))
		return 0;
	own = own ?: magazines_recall(view, request->class, RECALL_ALL);
	if (look(request))
		return 0;
	if (own < 0 || others < 0)
		return -EPERM;
	if (has_room(view, request) || view_is_unsettled(view, closings))
		return -EAGAIN;
	return own || class_version(view, request->class) != version ? 1 : -ENOSPC;
}

/* Several objects are counted where they are, since a bulk that must fail should disturb nobody. */
static int search_by_counting(const struct view *view, struct stock_request *request)
{
	const uint32_t closings = atomic_load(&view->header->closings),
		       live = atomic_load(&view->header->live_objects[request->class]);
	uint64_t kept_before = magazines_count(view, request->class), kept;

	magazines_recall(view, request->class, RECALL_CLOSED);
	look(request);
	kept = magazines_count(view, request->class);
	request->found += MAX(kept, kept_before);
	if (request->found >= request->count)
		return 0;
	if (!has_room(view, request) && has_classes(&view->geometry))
		magazines_recall(view, ANY_CLASS, RECALL_STOCKED);
	if (has_room(view, request) || view_is_unsettled(view, closings))
		return -EAGAIN;
	return atomic_load(&view->header->live_objects[request->class]) != live ? 1 : -ENOSPC;
}

int stock_search(const struct view *view, struct stock_request *request)
{
	int r = 1;

	if (look(request))
		return 0;
	if (request->count == 1 && !request->will_wait) {
		if (magazines_recall(view, request->class, RECALL_STOCKED) && look(request))
			return 0;
		if (has_room(view, request))
			return -EAGAIN;
	}
	for (int pass = 0; r > 0 && pass < PASSES_MAX; pass++)
		r = (request->count > 1 ? search_by_counting : search_thoroughly)(view, request);
	return r > 0 ? -EAGAIN : r;
}
