#include "daemon/cache/change.h"

#include "daemon/memory/cost.h"
#include "daemon/memory/grow.h"

/* A prewarm happens when it is set, not again at each reload. */
static uint64_t objects_wanted(const struct cache *cache, const struct options *options)
{
	return MAX(options->reserve,
		   options->prewarm == cache->options.prewarm ? 0 : options->prewarm);
}

struct need change_need(const struct cache *cache, const struct options *options)
{
	return grow_need(cache, 0, objects_wanted(cache, options));
}

int change_book(const struct cache *cache, const struct options *options, struct booking *ret)
{
	const struct need need = change_need(cache, options);
	int r;

	*ret = (struct booking){ .from = cache->account, .to = account_get(options->owner) };
	if (!ret->to)
		return fail_memory();
	ret->moved = ret->to == ret->from ? 0 : (int64_t)cache->charged[RESOURCE_MEMORY];
	ret->added = (int64_t)need.charged;

	quota_add(ret->from, RESOURCE_MEMORY, -ret->moved);
	r = room_check(ret->to, (struct need){ ret->moved + need.charged, need.allocated });
	quota_add(ret->to, RESOURCE_MEMORY, ret->moved + ret->added);
	return r;
}

void booking_cancel(struct booking *booking)
{
	if (!booking->to)
		return;
	quota_add(booking->from, RESOURCE_MEMORY, booking->moved);
	quota_add(booking->to, RESOURCE_MEMORY, -booking->moved - booking->added);
	account_put(booking->to);
}

int change_apply(struct cache *cache, const struct options *options, struct waiter *waiter)
{
	struct account *account = account_get(options->owner);
	const uint64_t objects = objects_wanted(cache, options);

	if (!account)
		return fail_memory();
	cache_move_charges(cache, account);
	/* One by one, since worker threads read those that cannot change. */
	for_each_option(spec)
		if (spec->changeable)
			option_set(&cache->options, spec, option_get(options, spec));
	ledger_save_options(&cache->ledger, options);
	grow_to(cache, 0, objects, waiter);
	return 0;
}
