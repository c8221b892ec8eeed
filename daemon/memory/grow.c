#include "daemon/memory/grow.h"

#include "daemon/cache/events.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/settings.h"
#include "daemon/core/worker.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/demand.h"
#include "daemon/memory/reap.h"
#include "daemon/memory/shrinker.h"

/* Small, so that a waiting client gets its first objects soon. */
#define BATCH_COST (2 * MIB)
/* A larger slab is allocated in pieces, so that a waiting client hears of progress. */
#define PIECE_BYTES (16 * MIB)

/* It grows one class at a time. Its waiters want that of their topic to reach its `goal`. */
struct growth {
	struct work work;
	uint32_t class;
	uint32_t grown; /* slabs, for this class's goals */

	struct reap_order
		room_made; /* for the cache's own slabs; its waiter serves the shrinker too */
	bool awaits_room;  /* with a reference to the cache, whose other work goes on meanwhile */
	unsigned shrinks;  /* for this batch */

	uint32_t first, end;  /* the slabs of this batch */
	struct extent extent; /* of their objects */
	uint64_t populated;   /* bytes of that */
	struct job job;
};

static void batch_start(struct work *work);

static const struct pool *pool_of(const struct growth *growth)
{
	return &growth->work.cache->pools[growth->class];
}

static bool class_is_waited_for(const struct growth *growth, uint32_t class)
{
	const struct pool *pool = &growth->work.cache->pools[class];

	return pool->state == POOL_STARVED || pool->goal ||
	       waiters_have_topic(&growth->work.waiters, class);
}

/* Goes on to a class that somebody waits for, or else to one that is to grow ahead. */
static bool growth_choose_class(struct growth *growth)
{
	const struct cache *cache = growth->work.cache;
	const uint32_t classes = cache->view.geometry.classes;

	for (uint32_t tried = 0; classes && tried < 2 * classes; tried++) {
		const uint32_t class = (growth->class + 1 + tried) % classes;

		if (tried < classes ? class_is_waited_for(growth, class)
				    : cache->pools[class].ahead_goal != 0) {
			growth->class = class;
			return true;
		}
	}
	return false;
}

/* -ENOSPC is kept for the limit. Below it, a slab that fits nowhere is a lack of memory. */
static int refusal_error(const struct growth *growth, const struct failure *cause)
{
	const struct cache *cache = growth->work.cache;
	const struct geometry *geometry = &cache->view.geometry;
	const uint64_t slab_size = size_class_of(geometry, growth->class).slab_size;

	return cause->error == -ENOSPC && has_classes(geometry) &&
			       cache->live_bytes + slab_size <= geometry->room_bytes
		       ? ENOMEM
		       : -cause->error;
}

/* Ends this class's growth. `cause` says why some that was needed has failed, or is NULL. */
static void growth_end(struct growth *growth, const struct failure *cause)
{
	struct cache *cache = growth->work.cache;
	const struct failure *failure = FAILURE_OF(cause ? fail(refusal_error(growth, cause),
								"cache \"%s\" cannot grow: %s",
								cache->name, cause->sentence)
							 : 0);
	struct list waiters;

	/* To be at its limit is nothing unusual for a cache. */
	if (failure && failure->error != -ENOSPC)
		log_limited(LOG_WARNING, "%s", failure->sentence);
	if (growth->grown && cache_is_ready(cache))
		event_emit(EVENT_GREW, cache->name, growth->grown);
	if (growth->grown && has_classes(&cache->view.geometry))
		reap_surplus(cache, growth->class);
	growth->grown = growth->shrinks = 0;
	list_init(&waiters);
	waiters_move_topic(&waiters, &growth->work.waiters, growth->class);
	demand_note_growth_ended(cache, growth->class, failure);
	growth->work.wanted = growth_choose_class(growth);
	waiter_wake_all(&waiters, failure);
	work_finish(&growth->work);
}

static int64_t batch_cost(const struct growth *growth)
{
	return (int64_t)need_of_slabs(&growth->work.cache->view.geometry, growth->class,
				      growth->first, growth->end)
		.charged;
}

static int batch_populate(struct job *job)
{
	const struct growth *growth = container_of(job, struct growth, job);
	const struct segment *segment = &growth->work.cache->segment;
	const struct extent piece = { growth->extent.offset + growth->populated,
				      MIN(growth->extent.size - growth->populated, PIECE_BYTES) };
	const int r =
		growth->populated ? 0 : segment_populate_words(segment, growth->first, growth->end);

	return r ?: segment_populate_objects(segment, piece);
}

static void batch_publish(struct growth *growth)
{
	struct cache *cache = growth->work.cache;
	const uint32_t slabs = growth->end - growth->first;
	const struct pool *pool = pool_of(growth);
	const uint64_t slab_size = size_class_of(&cache->view.geometry, growth->class).slab_size;
	const int64_t now = now_ms();

	for (uint32_t i = 0; i < slabs; i++)
		slab_open(cache, growth->first + i, growth->class,
			  growth->extent.offset + i * slab_size);
	if (cache->stray_cost)
		cost_settle(cache);
	cache->ledger.counters->grows += slabs;
	if ((pool->state == POOL_STARVED || pool->goal) && cache->yielded_ms &&
	    now - cache->yielded_ms < (int64_t)settings.reap_interval_ms)
		cache->regrew_ms = now;
	cache->grew_ms = now;
	growth->grown += slabs;
	growth->shrinks = 0;

	demand_note_slabs_added(cache, growth->class);
	batch_start(&growth->work);
}

static void batch_populated(struct job *job, const struct failure *failure)
{
	struct growth *growth = container_of(job, struct growth, job);
	struct cache *cache = growth->work.cache;
	struct failure refusal;

	growth->populated = MIN(growth->populated + PIECE_BYTES, growth->extent.size);
	/* Others may have taken the host's memory since the batch began. */
	if (!failure)
		failure = failure_capture(
			&refusal, room_check(cache->account,
					     (struct need){ .allocated = growth->extent.size -
									 growth->populated }));
	if (failure) {
		cache_charge(cache, RESOURCE_MEMORY, -batch_cost(growth));
		work_request(cache, WORK_SCRUB, NULL);
		growth_end(growth, failure);
		return;
	}
	event_emit(EVENT_PROGRESS, cache->name, 0);
	if (growth->populated < growth->extent.size)
		job_start(&growth->job, batch_populate, batch_populated);
	else
		batch_publish(growth);
}

/* Whether the slab is needed, and not only wanted ahead of need, after so many objects. */
static bool growth_needs(const struct growth *growth, uint32_t slab, uint64_t objects)
{
	const struct supply supply = supply_of(growth->work.cache, growth->class);
	const struct pool *pool = pool_of(growth);

	return objects < pool->goal || (pool->state == POOL_STARVED && objects == supply.total) ||
	       (!supply.is_one_of_many && policy_slab_is_reserved(&supply, slab));
}

/* A cache that keeps its pages has been charged already for those that a device has pinned. */
static struct need need_to_grow(const struct cache *cache, uint32_t class, uint32_t first,
				uint32_t end)
{
	const struct need need = need_of_slabs(&cache->view.geometry, class, first, end);
	const uint64_t paid = cache_may_punch(cache) ? 0 : cache->stray_cost;

	return (struct need){ need.charged - MIN(need.charged, paid),
			      need.allocated - MIN(need.allocated, paid) };
}

/* Finds where the objects of the batch would go if it had one slab more. -ENOSPC at the limit. */
static int batch_find_gap(struct growth *growth, struct extent *ret)
{
	struct cache *cache = growth->work.cache;
	const struct geometry *geometry = &cache->view.geometry;
	const uint64_t slab_size = size_class_of(geometry, growth->class).slab_size;
	const uint64_t added = growth->end < geometry->slabs
				       ? slab_shape(geometry, growth->class, growth->end).slab_size
				       : slab_size;
	const uint32_t slabs = growth->end + 1 - growth->first;
	const struct extent *gap = gaps_find(&cache->gaps, slabs == 1 ? added : slab_size);

	ret->size = (slabs - 1) * slab_size + added;
	if (cache->live_bytes + ret->size > geometry->room_bytes)
		return fail(ENOSPC, "it is at its limit of %s",
			    size_label(geometry->limit_bytes).text);
	if (growth->end == geometry->slabs || !gap || gap->size < ret->size)
		return fail(ENOSPC, "its slabs leave no %s for another",
			    growth->end == geometry->slabs ? "handles" : "gap");
	ret->offset = gap->offset;
	return gaps_reserve(&cache->gaps, cache->live_slabs + slabs);
}

/*
 * Chooses the lowest run of absent slabs, as far as it is wanted and there is room. Fails if there
 * is none for a slab that is needed.
 */
static int batch_choose(struct growth *growth)
{
	struct cache *cache = growth->work.cache;
	const struct geometry *geometry = &cache->view.geometry;
	const uint32_t ahead_goal =
		shrinker_allows_growth_ahead() ? pool_of(growth)->ahead_goal : 0;
	uint64_t objects = pool_of(growth)->live_objects;

	growth->first = growth->end = slab_lowest_absent(cache);
	while (batch_cost(growth) < (int64_t)BATCH_COST &&
	       (growth->end == geometry->slabs || !slab_is_live(cache, growth->end))) {
		const bool needed = growth_needs(growth, growth->end, objects);
		struct extent extent;
		int r;

		if (!needed && objects >= ahead_goal)
			break;
		r = batch_find_gap(growth, &extent);
		if (r == 0)
			r = room_check(
				cache->account,
				need_to_grow(cache, growth->class, growth->first, growth->end + 1));
		/* Without size classes, clients see the limit for themselves. */
		if (r < 0)
			return needed && (r != -ENOSPC || has_classes(geometry)) ? r : 0;
		growth->extent = extent;
		growth->end++;
		objects += size_class_of(geometry, growth->class).objects;
	}
	return 0;
}

static void growth_resume(struct waiter *waiter, const struct failure *fruitless)
{
	struct growth *growth = container_of(waiter, struct growth, room_made.waiter);
	struct cache *cache = growth->work.cache;

	growth->awaits_room = false;
	if (fruitless)
		growth->shrinks = SHRINKS_MAX;
	work_request(cache, WORK_GROW, NULL);
	cache_put(cache);
}

static void growth_resume_after_own_reap(struct waiter *waiter, const struct failure *failure)
{
	const struct reap_order *order = container_of(waiter, struct reap_order, waiter);

	growth_resume(waiter, FAILURE_OF(order->reaped ? 0 : fail_memory()));
}

/* At its own limit, a cache takes from its other classes. Otherwise it asks the shrinker. */
static bool growth_make_room(struct growth *growth, int error)
{
	struct cache *cache = growth->work.cache;
	const struct geometry *geometry = &cache->view.geometry;
	const struct supply supply = supply_of(cache, growth->class);
	const uint32_t goal = MAX(pool_of(growth)->goal, supply.reserve);
	const uint32_t objects =
		goal > supply.total ? goal - supply.total : policy_objects_to_take(&supply);
	const uint32_t slabs = divide_up(objects, supply.slab);
	const uint32_t end = MIN((uint64_t)growth->first + slabs, geometry->slabs);

	if (growth->shrinks++ >= SHRINKS_MAX)
		return false;
	if (error != -ENOSPC) {
		growth->room_made.waiter.wake = growth_resume;
		return shrinker_make_room(
			cache->account, need_to_grow(cache, growth->class, growth->first, end),
			need_to_grow(cache, growth->class, growth->first, growth->first + 1),
			has_classes(geometry) ? NULL : cache, &growth->room_made.waiter);
	}
	/* If that many bytes were not enough, it is a gap or a handle that is lacking. */
	growth->room_made = (struct reap_order){
		.waiter.wake = growth_resume_after_own_reap,
		.bytes = growth->shrinks > 1
				 ? UINT64_MAX
				 : slabs * size_class_of(geometry, growth->class).slab_size,
		.spared_class = growth->class + 1,
		.is_yield = true,
	};
	reap_to_order(cache, &growth->room_made);
	return true;
}

static void batch_start(struct work *work)
{
	struct growth *growth = container_of(work, struct growth, work);
	struct failure refusal;
	const struct failure *failure;

	if (growth->awaits_room) {
		work_finish(work);
		return;
	}
	if (!growth->grown && !growth->shrinks)
		growth_choose_class(growth);
	failure = failure_capture(&refusal, batch_choose(growth));
	if (growth->first < growth->end) {
		cache_charge(work->cache, RESOURCE_MEMORY, batch_cost(growth));
		growth->populated = 0;
		job_start(&growth->job, batch_populate, batch_populated);
	} else if (failure && growth_make_room(growth, failure->error)) {
		growth->awaits_room = true;
		cache_hold(work->cache);
		work_finish(work);
	} else {
		growth_end(growth, failure);
	}
}

struct need grow_need(const struct cache *cache, uint32_t class, uint64_t objects)
{
	const struct supply supply = supply_of(cache, class);
	const uint32_t slabs = divide_up(supply.total, supply.slab),
		       wanted = divide_up(objects, supply.slab);

	return need_to_grow(cache, class, slabs, MAX(wanted, slabs));
}

int grow_init(struct cache *cache)
{
	return work_create(cache, WORK_GROW, sizeof(struct growth), batch_start);
}
