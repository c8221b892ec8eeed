/* Keeping objects ready and mapped: a cache's own reserve, and those that attachments ask for. */
#include <inttypes.h>

#include "client/lib/alloc/growth.h"
#include "client/lib/alloc/magazine.h"
#include "client/lib/alloc/slow.h"
#include "client/lib/attach/attachment.h"
#include "client/lib/attach/pages.h"
#include "client/lib/link/cancel.h"

int slabd_cache_prefault(slabd_cache *cache)
{
	const struct geometry *geometry = &cache->view.geometry;
	int r = attachment_ensure(cache);
	uint32_t slabs;

	if (r < 0)
		return r;
	if (atomic_load(&cache->view.header->destroyed))
		return fail_destroyed(cache->name);
	slabs = slabs_for(geometry, cache->options.reserve);
	if (!slabs)
		return fail(EINVAL, "cache \"%s\" has no reserve, and any other page may be reaped",
			    cache->name);

	r = magazines_prefault(cache);
	if (r < 0)
		return r;
	pages_open_slabs(cache);
	/* The reserve may have been lowered since the cache was opened. */
	slabs = MIN(slabs, slabs_for(geometry, cache->view.opened));
	if (pages_prefault(cache, slabs) < 0)
		return fail_system("cannot map the reserve of cache \"%s\"", cache->name);
	return 0;
}

/* Makes this attachment's reserve in a class that many. Returns what it was, or an error. */
static int64_t reserve_set(slabd_cache *cache, uint32_t class, uint32_t count)
{
	const struct view *view = &cache->view;
	const uint64_t wanted = claim_make(slot_of(cache->peer), class, count);

	for (uint32_t number = 0, end = claims_end(view); number < end; number++) {
		const uint64_t claim = atomic_load(&view->claims[number]);

		if (claim_reserved(claim) && tag_of(claim) == tag_of(wanted)) {
			atomic_store(&view->claims[number], count ? wanted : 0);
			/* Until the daemon has said where it now ends, no acquire may count on it.
			 */
			if (count < claim_reserved(claim) && has_classes(&view->geometry))
				atomic_store(&view->header->reserves[class], 0);
			return claim_reserved(claim);
		}
	}
	return !count || claim_add(view, wanted) >= 0
		       ? 0
		       : fail(EDQUOT,
			      "cache \"%s\" is at its limit of %" PRIu32 " reserves and magazines",
			      cache->name, claims_max(&view->geometry));
}

/* The daemon reads the reserves at each request for growth, and keeps a class's lowest slabs. */
static int reserve_fill(slabd_cache *cache, uint32_t class)
{
	const struct view *view = &cache->view;
	uint64_t reserves[CLASSES_MAX], mapped = 0;
	int r;

	claims_sum_reserves(view, reserves);
	if (reserves[class] > cache->options.limit)
		return fail(ENOSPC,
			    "reserves of %" PRIu64 " objects are more than cache \"%s\" can hold",
			    reserves[class], cache->name);
	r = growth_to(cache, class, reserves[class]);
	for (uint32_t slab = 0, end = view_slab_end(view);
	     r == 0 && slab < end && mapped < reserves[class]; slab++) {
		if (!slab_can_be_read(view, slab) || slab_class(view, slab) != class)
			continue;
		if (pages_prefault_slab(cache, slab) < 0)
			r = fail_system("cannot map the reserve of cache \"%s\"", cache->name);
		mapped += cache->classes[class].objects;
	}
	return r;
}

int slabd_cache_reserve(slabd_cache *cache, size_t size, size_t count)
{
	NO_CANCELLATION;
	pthread_mutex_t *lock = &process_state_of(cache)->reserving;
	int r = attachment_ensure(cache);
	uint32_t class;
	int64_t before;

	if (r < 0)
		return r;
	if (atomic_load(&cache->view.header->destroyed))
		return fail_destroyed(cache->name);
	if (size - 1 >= cache->view.geometry.object_size)
		return size_refuse(cache, size);
	class = class_for_size(&cache->view.geometry, size);

	pthread_mutex_lock(lock);
	before = reserve_set(cache, class, MIN(count, UINT32_MAX));
	r = before < 0 ? (int)before : count ? reserve_fill(cache, class) : 0;
	if (r < 0 && before >= 0)
		reserve_set(cache, class, before);
	pthread_mutex_unlock(lock);
	if (r < 0 || !count)
		growth_report_reserves(cache);
	return r;
}
