#include "daemon/cache/cache.h"

#include <inttypes.h>

#include "daemon/cache/events.h"
#include "daemon/core/log.h"
#include "proto/util/error.h"

int cache_allocate(struct cache **ret)
{
	struct cache *cache = malloc(sizeof(*cache));

	if (!cache)
		return fail_memory();
	*cache = (struct cache){
		.references = 1,
		.state = CACHE_CREATING,
		.opened_ms = now_ms(),
		.ledger.fd = -1,
		.segment.fd = -1,
		.event = { .fd = -1, .is_safe = true },
	};
	list_init(&cache->link);
	list_init(&cache->ending_link);
	list_init(&cache->discarded_queues);
	list_init(&cache->awaiting_ready);
	*ret = cache;
	return 0;
}

void cache_charge(struct cache *cache, enum resource resource, int64_t amount)
{
	cache->charged[resource] += amount;
	quota_add(cache->account, resource, amount);
	event_emit(EVENT_CHARGED, cache->name, 0);
}

void cache_move_charges(struct cache *cache, struct account *to)
{
	for (int resource = 0; cache->account && resource < RESOURCES; resource++) {
		quota_add(cache->account, resource, -(int64_t)cache->charged[resource]);
		if (to)
			quota_add(to, resource, (int64_t)cache->charged[resource]);
	}
	account_put(cache->account);
	cache->account = to;
	event_emit(EVENT_CHARGED, cache->name, 0);
}

void cache_uncharge_slot(struct cache *cache, uint32_t slot)
{
	if (!cache->attachers[slot])
		return;
	quota_add(cache->attachers[slot], RESOURCE_ATTACHMENTS, -1);
	account_put(cache->attachers[slot]);
	cache->attachers[slot] = NULL;
}

/* The order of the steps is explained at view_is_pinned(). */
int cache_punch_objects(const struct cache *cache, struct extent extent)
{
	int r;

	atomic_store(&cache->view.header->punching, true);
	r = cache_may_punch(cache) ? segment_punch_objects(&cache->segment, extent) : 0;
	atomic_store(&cache->view.header->punching, false);
	return r;
}

void cache_report_given_way(struct cache *cache)
{
	const uint64_t now = atomic_load(&cache->view.header->given_way);
	const uint64_t risen = now - MIN(now, cache->reported_given_way);

	cache->reported_given_way = now;
	if (!risen)
		return;
	event_emit(EVENT_GAVE_WAY, cache->name, risen);
	log_limited(LOG_WARNING,
		    "cache \"%s\": freed %" PRIu64
		    " failed message%s whose memory was needed; --keep-failed forbids that",
		    cache->name, risen, risen == 1 ? "" : "s");
}

struct cache *cache_hold(struct cache *cache)
{
	cache->references++;
	return cache;
}

void cache_put(struct cache *cache)
{
	if (!cache || --cache->references)
		return;
	for (uint32_t slot = 0; slot < cache->attachers_size; slot++)
		cache_uncharge_slot(cache, slot);
	list_remove(&cache->ending_link);
	free(cache->attachers);
	free(cache->queues);
	free(cache->pools);
	free(cache->gaps.list);
	cache_move_charges(cache, NULL);

	for (int kind = 0; kind < WORK_KINDS; kind++)
		free(cache->works[kind]);
	free(cache->sweeper);
	free(cache->liveness);
	close_fd(&cache->event.fd);
	segment_close(&cache->segment);
	ledger_close(&cache->ledger);
	free(cache);
}
