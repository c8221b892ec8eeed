#include "daemon/memory/demand.h"

#include "daemon/cache/slab.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/shortage.h"
#include "proto/util/error.h"

struct supply supply_of(const struct cache *cache, uint32_t class)
{
	const struct geometry *geometry = &cache->view.geometry;
	const struct size_class shape = size_class_of(geometry, class);
	const uint64_t slabs = MIN(geometry->room_bytes / shape.slab_size, geometry->slabs);

	return (struct supply){
		.object_bytes = shape.stride,
		.slab = shape.objects,
		.total = cache->pools[class].live_objects,
		.limit = has_classes(geometry) ? slabs * shape.objects : geometry->limit,
		.reserve = MAX(cache->options.reserve, cache->pools[class].reserved),
		.prewarm = cache->options.prewarm,
		.is_one_of_many = has_classes(geometry),
	};
}

static bool slab_is_of(const struct cache *cache, uint32_t slab, uint32_t class)
{
	return slab_is_live(cache, slab) && slab_class(&cache->view, slab) == class;
}

/* The policy counts live objects, and clients use indices. Both of these go from the top down. */
static uint32_t live_objects_below(const struct cache *cache, uint32_t class, uint32_t index)
{
	const struct view *view = &cache->view;
	uint32_t count = index ? cache->pools[class].live_objects : 0;

	for (uint32_t slab = cache->ledger.header->slab_end;
	     count && slab-- && slab_start(&view->geometry, slab + 1) > index;) {
		const uint32_t first = MAX(slab_start(&view->geometry, slab), index);

		if (slab_is_of(cache, slab, class) && slab_stop(view, slab) > first)
			count -= slab_stop(view, slab) - first;
	}
	return count;
}

static uint32_t index_after_live_objects(const struct cache *cache, uint32_t class, uint32_t count)
{
	const struct view *view = &cache->view;
	uint32_t slab = cache->ledger.header->slab_end, below = cache->pools[class].live_objects;

	while (below > count)
		if (slab_is_of(cache, --slab, class))
			below -= slab_stop(view, slab) - slab_start(&view->geometry, slab);
	return slab_start(&view->geometry, slab) + (count - below);
}

/* Whether a client has asked for growth ahead of need since the last count. */
static bool demand_mark_was_reached(const struct cache *cache, uint32_t class)
{
	return cache->pools[class].grow_mark != NO_GROW_MARK &&
	       atomic_load(&cache->view.header->grow_marks[class]) == NO_GROW_MARK;
}

/* After a count that a client asked for. Returns the goal for growth ahead of need, or 0. */
static uint32_t demand_assess(struct cache *cache, uint32_t class, uint64_t in_use)
{
	const struct supply supply = supply_of(cache, class);
	struct pool *pool = &cache->pools[class];
	uint32_t reached = atomic_load(&cache->view.header->reached[class]);

	/* The client that took the mark away has got at least that far. */
	if (demand_mark_was_reached(cache, class)) {
		reached = MAX(reached, pool->grow_mark + 1);
		pool->grow_mark = NO_GROW_MARK;
	}
	reached = live_objects_below(cache, class, reached);
	return policy_goal_when_asked(&pool->demand, &supply, MAX(in_use, reached));
}

void demand_assess_at_tick(struct cache *cache, uint32_t class, uint64_t in_use)
{
	const struct supply supply = supply_of(cache, class);
	const uint32_t reached = live_objects_below(
		cache, class, atomic_exchange(&cache->view.header->reached[class], 0));
	const uint32_t goal =
		policy_goal_at_tick(&cache->pools[class].demand, &supply, reached, in_use);

	atomic_store(&cache->view.header->growth_refused[class], 0);
	if (goal)
		grow_ahead_to(cache, class, goal);
}

/* With size classes, a reserve is the lowest slabs of its class, wherever those lie. */
static void reserve_publish(struct cache *cache, uint32_t class)
{
	struct pool *pool = &cache->pools[class];
	const uint32_t reserve = MAX(cache->options.reserve, pool->reserved);

	pool->reserve_end =
		reserve && has_classes(&cache->view.geometry)
			? index_after_live_objects(cache, class, MIN(reserve, pool->live_objects))
			: reserve;
	atomic_store(&cache->view.header->reserves[class], pool->reserve_end);
}

void demand_publish_mark(struct cache *cache, uint32_t class)
{
	const struct supply supply = supply_of(cache, class);
	struct pool *pool = &cache->pools[class];
	uint32_t mark;

	mark = policy_grow_mark(&pool->demand, &supply);
	pool->grow_mark =
		mark == NO_MARK ? NO_GROW_MARK : index_after_live_objects(cache, class, mark);
	reserve_publish(cache, class);
	atomic_store(&cache->view.header->grow_marks[class], pool->grow_mark);
}

void demand_read_reserves(struct cache *cache)
{
	uint64_t reserves[CLASSES_MAX];

	claims_sum_reserves(&cache->view, reserves);
	for (uint32_t class = 0; class < cache->view.geometry.classes; class ++) {
		const uint32_t reserved = MIN(reserves[class], cache->view.geometry.limit);
		const bool has_changed = cache->pools[class].reserved != reserved;

		cache->pools[class].reserved = reserved;
		reserve_publish(cache, class);
		if (!has_changed)
			continue;
		demand_publish_mark(cache, class);
		/* Room that was reserved may now serve another class. */
		shortage_wake(&cache->view);
	}
}

void grow_to(struct cache *cache, uint32_t class, uint32_t objects, struct waiter *waiter)
{
	cache->pools[class].goal = MAX(cache->pools[class].goal, objects);
	if (waiter)
		waiter->topic = class;
	work_request(cache, WORK_GROW, waiter);
}

void grow_ahead_to(struct cache *cache, uint32_t class, uint32_t objects)
{
	cache->pools[class].ahead_goal = MAX(cache->pools[class].ahead_goal, objects);
	work_request(cache, WORK_GROW, NULL);
}

/* Its waiters are the clients that want any free object. Each one's topic is its class. */
struct assessment {
	struct work work;
	uint32_t class; /* the one that is being counted, or was last */
	struct count count;
};

static void clients_wake(struct cache *cache, uint32_t class, const struct failure *failure)
{
	struct list served;

	list_init(&served);
	waiters_move_topic(&served, &cache->works[WORK_ASSESS]->waiters, class);
	waiter_wake_all(&served, failure);
}

/* Goes on to the next class that a client has asked about. Returns whether there is one. */
static bool assessment_choose_class(struct assessment *assessment)
{
	const struct cache *cache = assessment->work.cache;
	const uint32_t classes = cache->view.geometry.classes;

	for (uint32_t tried = 0; tried < classes; tried++) {
		assessment->class = (assessment->class + 1) % classes;
		if (cache->pools[assessment->class].state == POOL_ASKED)
			return true;
	}
	return false;
}

static bool assessment_is_only_ahead(const struct assessment *assessment)
{
	return demand_mark_was_reached(assessment->work.cache, assessment->class) &&
	       !waiters_have_topic(&assessment->work.waiters, assessment->class);
}

/* The count also answers those who asked while it was under way. */
static void assessment_end(struct assessment *assessment, uint64_t in_use)
{
	struct cache *cache = assessment->work.cache;
	const uint32_t class = assessment->class;
	struct pool *pool = &cache->pools[class];
	const bool only_ahead = assessment_is_only_ahead(assessment);
	const uint32_t ahead_goal = demand_assess(cache, class, in_use);
	const bool starved =
		!only_ahead && in_use >= pool->live_objects && in_use < cache->view.geometry.limit;

	cache_update_peak(cache, in_use);
	pool->state = starved ? POOL_STARVED : POOL_SUPPLIED;
	if (starved || ahead_goal)
		grow_ahead_to(cache, class, ahead_goal);
	else
		demand_publish_mark(cache, class);
	if (!starved) {
		atomic_store(&cache->view.header->growth_refused[class], 0);
		clients_wake(cache, class, NULL);
	}
	/* The next start looks for another class that has been asked about. */
	work_request(cache, WORK_ASSESS, NULL);
	work_finish(&assessment->work);
}

static void assessment_counted(struct walk *walk)
{
	struct assessment *assessment = container_of(walk, struct assessment, count.walk);

	assessment_end(assessment, assessment->count.in_use);
}

/* It is safe to trust the hints in this, since a client could call Grow anyway. */
static bool class_has_run_out(const struct assessment *assessment)
{
	const struct view *view = &assessment->work.cache->view;

	if (assessment_is_only_ahead(assessment) || hints_count(view, assessment->class, 1))
		return false;
	magazines_recall(view, assessment->class, RECALL_STOCKED);
	return !hints_count(view, assessment->class, 1);
}

static void assessment_start(struct work *work)
{
	struct assessment *assessment = container_of(work, struct assessment, work);
	struct cache *cache = work->cache;

	if (!assessment_choose_class(assessment))
		work_finish(work);
	else if (class_has_run_out(assessment))
		assessment_end(assessment, cache->pools[assessment->class].live_objects);
	else
		count_start(&assessment->count, cache, assessment->class, assessment_counted);
}

/* A class that is starved needs no count, and the growth that is due to it will wake the waiter. */
void grow_if_needed(struct cache *cache, uint32_t class, struct waiter *waiter)
{
	if (cache->pools[class].state == POOL_SUPPLIED)
		cache->pools[class].state = POOL_ASKED;
	if (waiter)
		waiter->topic = class;
	work_request(cache, WORK_ASSESS, waiter);
}

/* Those who ask from here on may have used the new objects up, so they get a count of their own. */
void demand_note_slabs_added(struct cache *cache, uint32_t class)
{
	if (cache->pools[class].state == POOL_STARVED)
		cache->pools[class].state = POOL_SUPPLIED;
	atomic_store(&cache->view.header->growth_refused[class], 0);
	clients_wake(cache, class, NULL);
}

void demand_note_growth_ended(struct cache *cache, uint32_t class, const struct failure *failure)
{
	struct pool *pool = &cache->pools[class];

	if (failure || pool->live_objects < pool->ahead_goal)
		cache->ledger.counters->declined_growths++;
	else
		demand_publish_mark(cache, class);
	if (pool->state == POOL_STARVED) {
		atomic_store(&cache->view.header->refused_ms, now_ms());
		atomic_store(&cache->view.header->growth_refused[class],
			     failure ? -failure->error : 0);
		pool->state = POOL_SUPPLIED;
	}
	pool->goal = pool->ahead_goal = 0;
	if (failure)
		clients_wake(cache, class, failure);
	else if (waiters_have_topic(&cache->works[WORK_ASSESS]->waiters, class))
		grow_if_needed(cache, class, NULL);
}

int demand_init(struct cache *cache)
{
	cache->pools = calloc(cache->view.geometry.classes, sizeof(*cache->pools));
	if (!cache->pools)
		return fail_memory();
	for (uint32_t class = 0; class < cache->view.geometry.classes; class ++) {
		cache->pools[class].grow_mark = NO_GROW_MARK;
		/* In a new file the marks are 0, which would make a class's first refill ask for
		 * more. */
		atomic_compare_exchange_strong(&cache->view.header->grow_marks[class],
					       &(uint32_t){ 0 }, NO_GROW_MARK);
		/* What a restored cache has in use already is no rise in its load. */
		if (cache->ledger.header->slot_end > 1 || cache->ledger.header->slab_end)
			cache->pools[class].demand.most_held = UINT32_MAX;
	}
	return work_create(cache, WORK_ASSESS, sizeof(struct assessment), assessment_start);
}
