/*
 * A creation makes the files at once. It then copies the prototype, grows to the prewarm, and gives
 * the files to the keeper. That comes last, so that a new daemon never finds a cache half made.
 */
#include "daemon/cache/create.h"

#include "daemon/cache/destroy.h"
#include "daemon/cache/events.h"
#include "daemon/cache/open.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/grow.h"
#include "daemon/store/keeper.h"

struct creation {
	struct cache *cache;
	int prototype_fd;
	struct job job;
	struct waiter waiter;
	struct failure failure; /* kept while the cache is destroyed again */
};

static void creation_end(struct creation *creation, const struct failure *failure)
{
	waiter_wake_all(&creation->cache->awaiting_ready, failure);
	cache_put(creation->cache);
	free(creation);
}

static void creation_undone(struct waiter *waiter, const struct failure *unused)
{
	struct creation *creation = container_of(waiter, struct creation, waiter);

	creation_end(creation, &creation->failure);
}

static void creation_undo(struct creation *creation, const struct failure *failure)
{
	creation->failure = *failure;
	creation->waiter.wake = creation_undone;
	cache_destroy(creation->cache, true, &creation->waiter);
}

static void creation_stored(struct job *job, const struct failure *failure)
{
	struct creation *creation = container_of(job, struct creation, job);
	struct cache *cache = creation->cache;

	if (failure) {
		creation_undo(creation, failure);
		return;
	}
	log_limited(LOG_INFO, "cache \"%s\": created, with objects of %s", cache->name,
		    size_label(cache->options.object_size).text);
	cache->state = CACHE_READY;
	event_emit(EVENT_CREATED, cache->name, cache->live_slabs);
	creation_end(creation, NULL);
}

static int creation_store(struct job *job)
{
	const struct cache *cache = container_of(job, struct creation, job)->cache;

	return keeper ? keeper->add(KEPT_CACHE, cache->pair, cache->ledger.fd, cache->segment.fd)
		      : 0;
}

static void creation_prewarmed(struct waiter *waiter, const struct failure *failure)
{
	struct creation *creation = container_of(waiter, struct creation, waiter);

	if (failure)
		creation_undo(creation, failure);
	else
		job_start(&creation->job, creation_store, creation_stored);
}

static void creation_prewarm(struct job *job, const struct failure *failure)
{
	struct creation *creation = container_of(job, struct creation, job);

	if (failure) {
		creation_undo(creation, failure);
		return;
	}
	creation->waiter.wake = creation_prewarmed;
	grow_to(creation->cache, 0, creation->cache->options.prewarm, &creation->waiter);
}

static int creation_copy_prototype(struct job *job)
{
	struct creation *creation = container_of(job, struct creation, job);
	const struct cache *cache = creation->cache;
	AUTO_CLOSE int fd = take_fd(&creation->prototype_fd);
	int r = segment_copy_prototype(&cache->segment, fd, 0);

	if (r < 0)
		error_set("cannot copy the prototype of cache \"%s\": %s", cache->name,
			  error_last());
	return r;
}

static int budgets_check(const struct geometry *geometry, const struct options *options)
{
	const uint64_t needs[RESOURCES] = {
		[RESOURCE_CACHES] = 1,
		[RESOURCE_ADDRESS_SPACE] = geometry->at[ARRAY_PROTOTYPE],
	};
	static const enum resource order[] = { RESOURCE_CACHES, RESOURCE_ADDRESS_SPACE };
	struct account *account = account_get(options->owner);
	int r = account ? 0 : fail_memory();

	for (size_t i = 0; i < ARRAY_SIZE(order) && r == 0; i++)
		r = quota_check(account, order[i], needs[order[i]]);
	r = r ?: room_check(account, need_initial(geometry, options));
	account_put(account);
	return r;
}

static int cache_make_files(struct cache *cache)
{
	struct geometry *geometry = &cache->segment.geometry;
	int r = geometry_compute(geometry, &cache->options);

	if (r < 0)
		return r;
	r = budgets_check(geometry, &cache->options);
	if (r < 0)
		return r;
	r = keeper ? keeper->reserve(&cache->pair) : 0;
	if (r < 0)
		return r;
	r = segment_create(&cache->segment, cache->name);
	if (r < 0)
		return r;
	return ledger_create(&cache->ledger, cache->name, &cache->options, geometry);
}

struct need cache_creation_need(const struct options *options)
{
	struct geometry geometry;

	return geometry_compute(&geometry, options) < 0 ? need_of_bytes(0)
							: need_initial(&geometry, options);
}

int cache_create(const char *name, const struct options *options, int prototype_fd,
		 struct cache **ret)
{
	struct creation *creation;
	struct cache *cache;
	int r = cache_allocate(&cache);

	if (r < 0)
		return r;
	snprintf(cache->name, NAME_SIZE, "%s", name);
	cache->options = *options;

	creation = calloc(1, sizeof(*creation));
	r = creation ? cache_make_files(cache) ?: cache_open(cache) : fail_memory();
	if (r < 0) {
		if (cache->pair)
			keeper->release(cache->pair);
		free(creation);
		cache_put(cache);
		return r;
	}
	creation->cache = *ret = cache;
	creation->prototype_fd = prototype_fd;
	job_start(&creation->job, creation_copy_prototype, creation_prewarm);
	return 0;
}
