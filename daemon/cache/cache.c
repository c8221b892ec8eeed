#include "daemon/cache/cache.h"

#include "daemon/cache/events.h"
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
	};
	list_init(&cache->link);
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
	free(cache->attachers);
	free(cache->queues);
	free(cache->pools);
	free(cache->gaps.list);
	cache_move_charges(cache, NULL);

	for (int kind = 0; kind < WORK_KINDS; kind++)
		free(cache->works[kind]);
	free(cache->sweeper);
	free(cache->liveness);
	segment_close(&cache->segment);
	ledger_close(&cache->ledger);
	free(cache);
}
