#include "daemon/cache/open.h"

#include <string.h>

#include "daemon/cache/destroy.h"
#include "daemon/cache/registry.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/demand.h"
#include "daemon/memory/grow.h"
#include "daemon/memory/reap.h"
#include "daemon/peers/liveness.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "daemon/peers/wipe.h"
#include "daemon/queue/queue.h"

static int charges_init(struct cache *cache)
{
	const struct geometry *geometry = &cache->view.geometry;

	cache->account = account_get(cache->options.owner);
	if (!cache->account)
		return fail_memory();
	cache_charge(cache, RESOURCE_CACHES, 1);
	cache_charge(cache, RESOURCE_ADDRESS_SPACE, (int64_t)geometry->at[ARRAY_PROTOTYPE]);
	cache_charge(cache, RESOURCE_MEMORY, (int64_t)cost_fixed(geometry));
	return slabs_restore(cache) ?: peers_restore(cache);
}

/* A cache that was being destroyed has given up its name, perhaps to another. */
static int name_init(struct cache *cache)
{
	return cache->ledger.header->destroyed ? 0 : registry_add(cache);
}

static void cache_abandon(struct cache *cache)
{
	queues_forget_all(cache);
	liveness_stop(cache);

	registry_remove(cache);
}

static bool records_map(const struct view *view, uint32_t index)
{
	struct cache *cache = container_of(view, struct cache, view);
	const uint32_t objects = records_to_map(&view->geometry, index);

	if (segment_map_records(&cache->segment, objects) < 0) {
		log_limited(LOG_ERR, "cache \"%s\": %s", cache->name, error_last());
		cache->lacks_records = true;
		return false;
	}
	cache->view.records = cache->segment.records;
	cache->view.recorded = objects;
	return true;
}

/* With no eventfd yet, the pollers have an earlier daemon's, and their timers wake them. */
static bool pollers_wake(const struct view *view)
{
	const struct cache *cache = container_of(view, struct cache, view);

	return cache->event.fd < 0 || bell_event_signal(&cache->event);
}

int cache_open(struct cache *cache)
{
	static int (*const steps[])(struct cache *) = {
		demand_init, charges_init, grow_init,	   reap_init, destroy_init,
		wipe_init,   sweep_init,   liveness_start, name_init,
	};

	cache->id = cache->ledger.header->id;
	view_init(&cache->view, &cache->segment.geometry, cache->segment.bookkeeping);
	cache->view.map_records = records_map;
	cache->shared_table = cache->view.table;
	cache->view.table = cache->ledger.table;
	cache->view.wake_pollers = pollers_wake;
	atomic_fetch_or(&cache->view.header->closings, 1);
	atomic_fetch_add(&cache->view.header->openers, 1);
	peers_forget_the_dead(cache);
	atomic_store(&cache->view.header->punching, false);
	cache->reported_given_way = atomic_load(&cache->view.header->given_way);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		const int r = steps[i](cache);

		if (r < 0) {
			cache_abandon(cache);
			return r;
		}
	}
	return 0;
}

/* This comes before the first sweep, which would free the words of a queue that it did not know. */
static int queues_restore(struct cache *cache, const struct remains *remains)
{
	const struct ledger *ledger = &cache->ledger;

	for (uint32_t number = 1; number < ledger->header->queue_end && !ledger->header->destroyed;
	     number++) {
		struct queue_record *record = &ledger->queues[number];
		int memory_fd, event_fd, r;

		if (record->state != QUEUE_LIVE)
			continue;
		if (!remains->take_queue(remains, record->pair, &memory_fd, &event_fd)) {
			log_line(LOG_ERR,
				 "cache \"%s\": the service manager has not kept queue \"%s\"",
				 cache->name, record->name);
			record->state = QUEUE_DESTROYED;
			continue;
		}
		r = queue_restore(cache, number, memory_fd, event_fd);
		if (r < 0) {
			cache_abandon(cache);
			return r;
		}
	}
	return 0;
}

/*
 * The ledger's slabs are the truth, wherever the last daemon stopped. So every live slab is filled,
 * every other is punched, and clients that died meanwhile are swept.
 */
static void cache_recover(struct cache *cache)
{
	if (cache->ledger.header->destroyed) {
		cache_destroy(cache, true, NULL);
		return;
	}
	cache->state = CACHE_READY;
	work_request(cache, WORK_MEND, NULL);
	work_request(cache, WORK_WIPE, NULL);
	work_request(cache, WORK_SCRUB, NULL);
	grow_to(cache, 0, cache->options.reserve, NULL);
	liveness_check(cache);
	if (cache_has_had_queues(cache))
		sweep_every_word(cache, NULL);
}

static int cache_load(struct cache *cache, bool (*name_is_taken)(const char *name))
{
	struct ledger_header *header;
	bool displaced;
	int r = ledger_open(&cache->ledger, &cache->options, &cache->segment.geometry);

	if (r < 0)
		return r;
	header = cache->ledger.header;
	displaced = header->displaced || (name_is_taken(header->name) && !header->destroyed);
	if (displaced)
		name_displace(cache->name, header->name, header->id);
	else
		memcpy(cache->name, header->name, NAME_SIZE);

	r = segment_open(&cache->segment) ?: cache_open(cache);
	if (r == 0 && displaced && !header->displaced) {
		log_line(LOG_WARNING,
			 "two stored caches are named \"%s\"; one of them is now \"%s\"",
			 header->name, cache->name);
		header->displaced = true;
	}
	return r;
}

int cache_restore(const struct remains *remains)
{
	struct cache *cache;
	int r = cache_allocate(&cache);

	if (r < 0) {
		close(remains->ledger_fd);
		close(remains->memory_fd);
		return r;
	}
	cache->pair = remains->pair;
	cache->ledger.fd = remains->ledger_fd;
	cache->segment.fd = remains->memory_fd;
	r = cache_load(cache, remains->name_is_taken) ?: queues_restore(cache, remains);
	if (r == 0)
		cache_recover(cache);
	cache_put(cache);
	return r;
}
