#include "daemon/memory/cost.h"

#include "daemon/core/memory.h"
#include "daemon/core/settings.h"
#include "daemon/memory/policy.h"
#include "proto/util/error.h"
#include "proto/util/parse.h"

#define MEASURE_LASTS_MS 20

static uint64_t excess(uint64_t amount, uint64_t over)
{
	return amount - MIN(amount, over);
}

/* To measure takes a few system calls, so a recent measure will do if that had ample room. */
static uint64_t host_room(uint64_t wanted)
{
	static uint64_t room, charged_then;
	static int64_t measured_ms;
	const uint64_t charged = quota_total(RESOURCE_MEMORY);

	if (now_ms() - measured_ms >= MEASURE_LASTS_MS ||
	    room < wanted + excess(charged, charged_then)) {
		const struct memory memory = memory_measure();

		room = policy_room_on_host(memory.total, memory.spare);
		charged_then = charged;
		measured_ms = now_ms();
	}
	return room;
}

int room_check(const struct account *account, struct need need)
{
	const int r = need.charged ? quota_check(account, RESOURCE_MEMORY, need.charged) : 0;
	const uint64_t room = r < 0 || !need.allocated ? 0 : host_room(need.allocated);

	if (r < 0 || need.allocated <= room)
		return r;
	return fail(ENOMEM, "%s more is more than the host or the daemon's cgroup can spare, %s",
		    size_label(need.allocated).text, size_label(room).text);
}

struct shortfall room_shortfall(const struct account *account, struct need need)
{
	const uint64_t over_budget =
		excess(quota_total(RESOURCE_MEMORY) + need.charged, settings.memory);
	const uint64_t over_host = excess(need.allocated, host_room(need.allocated));

	return (struct shortfall){ excess(need.charged, quota_memory_left(account)),
				   MAX(over_budget, over_host) };
}

uint64_t cost_fixed(const struct geometry *geometry)
{
	/* An array may begin and end within a page, so each has one more than its entries need. */
	uint64_t cost = LEDGER_FIXED_SIZE + (ARRAYS - HINT_LEVELS_MAX) * page_size();

	/* Further claims and magazines are charged for as they are allocated. */
	for (int array = ARRAY_PROTOTYPE; array < ARRAYS; array++)
		cost += array_follows_claims(array) ? 0 : array_size_up_to(geometry, array, 1);
	return cost + geometry->hint_levels * page_size();
}

/* A slab that leaves indices unused may have a page to itself in each array. */
static struct need need_of_slab(const struct geometry *geometry, uint32_t class, uint32_t slab)
{
	const struct size_class shape = slab_shape(geometry, class, slab);
	const uint32_t indices = slab_start(geometry, slab + 1) - slab_start(geometry, slab);
	const uint64_t hints = divide_up(indices, 2);
	const uint64_t records = sizeof(struct slab_record) + 2 * sizeof(atomic_word);
	struct need need = { shape.slab_size + hints + (indices ? records : 0),
			     shape.slab_size + indices * sizeof(atomic_word) };

	for_each_object_array(array)
		need.charged +=
			MIN(array_size_up_to(geometry, array, indices),
			    array_size_up_to(geometry, array, shape.objects) + 2 * page_size());
	return need;
}

/* Only the last of them can be cut short. */
struct need need_of_slabs(const struct geometry *geometry, uint32_t class, uint32_t first,
			  uint32_t end)
{
	struct need each, last;

	if (first >= end)
		return need_of_bytes(0);
	each = need_of_slab(geometry, class, first);
	last = need_of_slab(geometry, class, end - 1);
	return (struct need){ (end - 1 - first) * each.charged + last.charged,
			      (end - 1 - first) * each.allocated + last.allocated };
}

uint64_t cost_of_slab(const struct cache *cache, uint32_t slab)
{
	return need_of_slabs(&cache->view.geometry, slab_class(&cache->view, slab), slab, slab + 1)
		.charged;
}

struct need need_initial(const struct geometry *geometry, const struct options *options)
{
	const uint64_t fixed = cost_fixed(geometry);
	const struct need slabs = need_of_slabs(
		geometry, 0, 0, slabs_for(geometry, MAX(options->prewarm, options->reserve)));

	return (struct need){ fixed + slabs.charged, fixed + slabs.allocated };
}

void cost_settle(struct cache *cache)
{
	const uint64_t expected = cache->charged[RESOURCE_MEMORY] - cache->queues_cost -
				  cache->stray_cost - LEDGER_FIXED_SIZE;
	const uint64_t resident = segment_resident_bytes(&cache->segment);
	const uint64_t stray = resident - MIN(resident, expected);

	if (stray != cache->stray_cost)
		cache_charge(cache, RESOURCE_MEMORY, (int64_t)(stray - cache->stray_cost));
	cache->stray_cost = stray;
}

uint64_t cost_above_reserve(const struct cache *cache)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint64_t kept =
		cache->queues_cost + cost_fixed(geometry) +
		need_of_slabs(geometry, 0, 0, slabs_for(geometry, cache->options.reserve)).charged;
	const uint64_t charged = cache->charged[RESOURCE_MEMORY];

	return cache_may_punch(cache) ? charged - MIN(charged, kept) : 0;
}

void cost_validate(const struct cache *cache)
{
	const struct geometry *geometry;
	uint64_t cost, slabs = 0, objects = 0;

	if (!SLABD_VALIDATE)
		return;
	geometry = &cache->view.geometry;
	cost = cost_fixed(geometry);
	for (uint32_t slab = 0; slab < cache->ledger.header->slab_end; slab++) {
		assert(slab_is_live(cache, slab) || slab >= cache->lowest_absent);
		if (!slab_is_live(cache, slab))
			continue;
		cost += cost_of_slab(cache, slab);
		objects += slab_stop(&cache->view, slab) - slab_start(geometry, slab);
		slabs++;
	}
	assert(cache->charged[RESOURCE_MEMORY] == cost + cache->queues_cost + cache->stray_cost);
	assert(cache->live_slabs == slabs && cache->live_objects == objects);
}
