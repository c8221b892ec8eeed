#include "daemon/cache/destroy.h"

#include <inttypes.h>

#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/peers/liveness.h"
#include "daemon/peers/peers.h"
#include "daemon/queue/queue.h"
#include "daemon/store/keeper.h"
#include "proto/shm/cache/shortage.h"

struct destruction {
	struct work work;
	bool force;
	bool even_if_attached; /* so long as nothing is in use */
	struct count count;    /* its walk also closes the slabs */
	struct job job;
};

struct mending {
	struct work work;
	struct walk walk;
};

static struct destruction *destruction_of(const struct cache *cache)
{
	return container_of(cache->works[WORK_DESTROY], struct destruction, work);
}

static bool mend_slab(struct walk *walk, uint32_t slab)
{
	slab_fill(walk->cache, slab);
	return true;
}

static void mend_end(struct walk *walk)
{
	work_finish(&container_of(walk, struct mending, walk)->work);
}

static void mend_start(struct work *work)
{
	walk_start(&container_of(work, struct mending, work)->walk, work->cache, TASK_URGENT,
		   mend_slab, mend_end);
}

static int destroy_files(struct job *job)
{
	const struct cache *cache = container_of(job, struct destruction, job)->work.cache;

	/* If this fails, the memory still goes once the last client has detached. */
	segment_punch_everything(&cache->segment);
	return keeper ? keeper->remove(KEPT_CACHE, cache->pair) : 0;
}

static void destroy_end(struct job *job, const struct failure *failure)
{
	struct work *work = &container_of(job, struct destruction, job)->work;

	/* Files that are still stored keep their pair, until the next daemon removes them. */
	if (failure)
		log_limited(LOG_WARNING, "cache \"%s\": %s", work->cache->name, failure->sentence);
	else if (keeper)
		keeper->release(work->cache->pair);
	/* Each queue gives its own charge back. */
	cache_charge(work->cache, RESOURCE_MEMORY,
		     (int64_t)(work->cache->queues_cost - work->cache->charged[RESOURCE_MEMORY]));
	waiter_wake_all(&work->waiters, NULL);
	work_finish(work);
}

/* There is no way back from here. A new daemon that finds the ledger marked comes here too. */
static void destroy_commit(struct cache *cache)
{
	struct header *header = cache->view.header;

	cache->ledger.header->destroyed = true;
	atomic_store(&header->destroyed, true);
	/* So that no fast path writes to the holes that we make. */
	magazines_close(&cache->view, ANY_CLASS, RECALL_ALL);
	shortage_wake(&cache->view);
	if (cache_is_ready(cache)) {
		cache_report_given_way(cache);
		log_limited(LOG_INFO, "cache \"%s\": destroyed", cache->name);
		event_emit(EVENT_DESTROYED, cache->name, cache->live_slabs);
	}
	cache->state = CACHE_DESTROYED;
	liveness_stop(cache);

	queues_discard_all(cache);
	registry_remove(cache);
	list_append(&ending_caches, &cache->ending_link);
	job_start(&destruction_of(cache)->job, destroy_files, destroy_end);
}

static void destroy_refuse(struct destruction *destruction)
{
	const uint64_t in_use = destruction->count.in_use;
	const int r = fail(
		EBUSY, "cache \"%s\" has %" PRIu64 " object%s in use%s",
		destruction->work.cache->name, in_use, in_use == 1 ? "" : "s",
		destruction->force ? ", and cannot be forced while processes are attached" : "");

	destruction->work.wanted = destruction->force = destruction->even_if_attached = false;
	waiter_wake_all(&destruction->work.waiters, FAILURE_OF(r));
	work_finish(&destruction->work);
}

static bool destroy_close_slab(struct walk *walk, uint32_t slab)
{
	bool closed;

	slab_give_way(&walk->cache->view, slab);
	closed = slab_close(walk->cache, slab);
	container_of(walk, struct count, walk)->in_use = !closed;
	return closed;
}

static void destroy_closed(struct walk *walk)
{
	struct destruction *destruction = destruction_of(walk->cache);

	if (!destruction->count.in_use) {
		destroy_commit(walk->cache);
		return;
	}
	work_request(walk->cache, WORK_MEND, NULL);
	destroy_refuse(destruction);
}

static void destroy_counted(struct walk *walk)
{
	struct cache *cache = walk->cache;
	struct destruction *destruction = destruction_of(cache);

	destruction->count.in_use -=
		MIN(destruction->count.in_use, destruction->count.may_give_way);
	if (destruction->force && !peers_alive(cache)) {
		destroy_commit(cache);
	} else if (destruction->count.in_use || !destruction->even_if_attached) {
		destroy_refuse(destruction);
	} else {
		magazines_recall(&cache->view, ANY_CLASS, RECALL_ALL);
		walk_start(walk, cache, TASK_ORDINARY, destroy_close_slab, destroy_closed);
	}
}

/* Counting first spares the clients of a busy cache from seeing their slabs close. */
static void destroy_start(struct work *work)
{
	struct cache *cache = work->cache;

	if (cache->ledger.header->destroyed)
		destroy_commit(cache);
	else
		count_start(&destruction_of(cache)->count, cache, ANY_CLASS, destroy_counted);
}

void cache_destroy_if_unattached(struct cache *cache)
{
	destruction_of(cache)->force = true;
	work_request(cache, WORK_DESTROY, NULL);
}

void cache_destroy(struct cache *cache, bool force, struct waiter *waiter)
{
	destruction_of(cache)->force |= force;
	destruction_of(cache)->even_if_attached = true;
	work_request(cache, WORK_DESTROY, waiter);
}

int destroy_init(struct cache *cache)
{
	int r = work_create(cache, WORK_DESTROY, sizeof(struct destruction), destroy_start);

	return r ?: work_create(cache, WORK_MEND, sizeof(struct mending), mend_start);
}

/* So that many creations do not each cost a walk through all caches. */
#define CHECK_INTERVAL_MIN_MS 250

static struct event *timer;

/* Returns in how many milliseconds to look again, or 0. */
static int64_t temporary_check(struct cache *cache)
{
	const bool was_attached = cache->ledger.header->slot_end > 1;
	const int64_t grace_left = cache->opened_ms + TEMPORARY_GRACE_MS - now_ms();

	if (!cache->options.temporary || !cache_is_ready(cache) || peers_alive(cache))
		return 0;
	if (!was_attached && grace_left > 0)
		return grace_left;
	cache_destroy_if_unattached(cache);
	return 0;
}

static void temporary_check_all(evutil_socket_t fd, short what, void *context)
{
	int64_t next_ms = INT64_MAX;

	for_each_cache(cache) {
		const int64_t left = temporary_check(cache) ?: INT64_MAX;

		next_ms = MIN(next_ms, left);
	}
	if (next_ms != INT64_MAX)
		timer_arm(timer, MAX(next_ms, CHECK_INTERVAL_MIN_MS));
}

static void temporary_hear(const struct cache_event *event)
{
	struct cache *cache = event->kind == EVENT_CREATED || event->kind == EVENT_DETACHED
				      ? registry_find(event->cache)
				      : NULL;

	if (!cache || !cache->options.temporary)
		return;
	/* The grace period starts when a long prewarm has ended. */
	if (event->kind == EVENT_CREATED)
		cache->opened_ms = now_ms();
	if (temporary_check(cache) && !evtimer_pending(timer, NULL))
		timer_arm(timer, TEMPORARY_GRACE_MS);
}

/* The first check comes after the caches have been restored. */
int temporary_init(void)
{
	static struct event_listener listener = { .hear = temporary_hear };

	timer = evtimer_new(loop, temporary_check_all, NULL);
	if (!timer)
		return fail_memory();
	events_listen(&listener);
	timer_arm(timer, 0);
	return 0;
}
