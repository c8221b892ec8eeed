#include "daemon/cache/work.h"

#include "daemon/memory/cost.h"

int work_create(struct cache *cache, enum work_kind kind, size_t size,
		void (*start)(struct work *work))
{
	struct work *work = calloc(1, size);

	if (!work)
		return fail_memory();
	work->cache = cache;
	work->start = start;
	list_init(&work->waiters);
	cache->works[kind] = work;
	return 0;
}

static void work_refuse_all(struct cache *cache)
{
	struct list waiters;

	list_init(&waiters);
	for (int kind = 0; kind < WORK_KINDS; kind++)
		list_move_all(&waiters, &cache->works[kind]->waiters);
	waiter_wake_all(&waiters, FAILURE_OF(fail_destroyed(cache->name)));
}

static void work_start_next(struct cache *cache)
{
	if (cache->running_work)
		return;
	if (cache_is_destroyed(cache)) {
		work_refuse_all(cache);
		return;
	}
	cost_validate(cache);
	for (int kind = 0; kind < WORK_KINDS; kind++) {
		struct work *work = cache->works[kind];

		if (work->wanted) {
			work->wanted = false;
			cache_hold(cache)->running_work = work;
			cache->work_started_ms = now_ms();
			work->start(work);
			return;
		}
	}
	/* Only with no work pending is it sure that no live slab is half closed. */
	cache_end_closing(cache);
}

void work_request(struct cache *cache, enum work_kind kind, struct waiter *waiter)
{
	struct work *work = cache->works[kind];

	work->wanted = true;
	if (waiter)
		list_append(&work->waiters, &waiter->link);
	work_start_next(cache);
}

void work_finish(struct work *work)
{
	struct cache *cache = work->cache;

	cache->running_work = NULL;
	work_start_next(cache);
	cache_put(cache);
}
