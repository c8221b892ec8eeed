#include "daemon/memory/reap.h"

#include <inttypes.h>

#include "daemon/cache/events.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/demand.h"
#include "proto/shm/cache/lease.h"
#include "proto/shm/cache/stock.h"

#define BATCH_COST (32 * MIB)
/* The count runs on the loop, so it stops here. */
#define SURPLUS_BYTES_COUNTED (256 * MIB)

/* Its waiters are those of orders, and each gets a pass of its own. */
struct reaper {
	struct work work;
	bool tick_wanted;
	struct reap_order surplus;
	uint64_t surplus_this_tick; /* bytes */
	bool surplus_is_ordered;

	/* This pass. */
	bool is_tick;
	struct reap_order *order; /* NULL for a tick, or once the order is cancelled */
	struct reap_order terms;  /* a copy, whose bytes count down */
	uint32_t cursor;	  /* the slabs below are still to be looked at; 0 between passes */
	uint32_t claims_left;	  /* whose magazines are still to be emptied, before any slab */
	uint32_t in_use[CLASSES_MAX]; /* as far as a tick has counted */

	/* This batch, which covers the slabs from the cursor to `end`. */
	uint32_t end;
	uint64_t lowest_offset, highest_offset; /* of its slabs */
	uint64_t cost;				/* to give back once it is punched */
	struct task task;
	struct job job;
};

struct scrubber {
	struct work work;
	bool takes_magazines;
	uint64_t resident_bytes; /* as the last scrub left it */
	struct job job;
};

static struct reaper *reaper_of(const struct cache *cache)
{
	return container_of(cache->works[WORK_REAP], struct reaper, work);
}

static struct scrubber *scrubber_of(const struct cache *cache)
{
	return container_of(cache->works[WORK_SCRUB], struct scrubber, work);
}

/* Punches the gaps that overlap a stretch of the range. */
static int punch_gaps(const struct cache *cache, uint64_t from, uint64_t to)
{
	int r = 0;

	for (size_t i = 0; i < cache->gaps.count && r == 0; i++) {
		const struct extent gap = cache->gaps.list[i];

		if (gap.offset < to && gap.offset + gap.size > from)
			r = cache_punch_objects(cache, gap);
	}
	return r;
}

/* On a worker. Punches the bookkeeping of each run of absent slabs in a range. */
static int punch_absent(const struct cache *cache, uint32_t first, uint32_t end)
{
	const uint32_t live_end = MIN(end, cache->ledger.header->slab_end);

	for (uint32_t slab = first; slab < live_end; slab++) {
		int r;

		if (!slab_is_live(cache, slab))
			continue;
		r = first < slab ? segment_punch_arrays(&cache->segment, first, slab) : 0;
		if (r < 0)
			return r;
		first = slab + 1;
	}
	return first < end ? segment_punch_arrays(&cache->segment, first, end) : 0;
}

static void punch_report(const struct cache *cache, const struct failure *failure)
{
	if (failure)
		log_limited(LOG_ERR, "cache \"%s\": %s", cache->name, failure->sentence);
}

static void pass_report(struct cache *cache, const struct reap_order *terms)
{
	if (!terms->reaped)
		return;
	log_limited(terms->is_yield ? LOG_INFO : LOG_DEBUG, "cache \"%s\": %s %" PRIu64 " slabs",
		    cache->name, terms->is_yield ? "memory is short, so it yielded" : "reaped",
		    terms->reaped);
	event_emit(terms->is_yield ? EVENT_YIELDED : EVENT_REAPED, cache->name, terms->reaped);
	cache->ledger.counters->yields += terms->is_yield ? terms->reaped : 0;
}

static void tick_end(struct reaper *reaper)
{
	struct cache *cache = reaper->work.cache;
	uint64_t in_use = 0;

	for (uint32_t class = 0; class < cache->view.geometry.classes; class ++) {
		demand_assess_at_tick(cache, class, reaper->in_use[class]);
		in_use += reaper->in_use[class];
		reaper->in_use[class] = 0;
	}
	cache_update_peak(cache, in_use);
	reaper->surplus_this_tick = 0;
}

static void pass_end(struct reaper *reaper)
{
	struct cache *cache = reaper->work.cache;
	struct reap_order *order = reaper->order;

	pass_report(cache, &reaper->terms);
	cache_report_given_way(cache);
	if (reaper->is_tick)
		tick_end(reaper);
	for (uint32_t class = 0; class < cache->view.geometry.classes; class ++)
		demand_publish_mark(cache, class);
	if ((reaper->is_tick && cache->has_unclaimed_magazines) ||
	    policy_should_scrub(cache_may_punch(cache), segment_resident_bytes(&cache->segment),
				scrubber_of(cache)->resident_bytes))
		work_request(cache, WORK_SCRUB, NULL);
	else
		cost_settle(cache);
	if (!order)
		return;
	order->reaped = reaper->terms.reaped;
	order->left_recent = reaper->terms.left_recent;
	order->left_failed = reaper->terms.left_failed;
	reap_cancel(cache, order);
	order->waiter.wake(&order->waiter, NULL);
}

static void batch_end(struct job *job, const struct failure *failure)
{
	struct reaper *reaper = container_of(job, struct reaper, job);
	struct cache *cache = reaper->work.cache;

	punch_report(cache, failure);
	cache_charge(cache, RESOURCE_MEMORY, -(int64_t)reaper->cost);
	if (!reaper->cursor)
		pass_end(reaper);
	reaper->work.wanted =
		reaper->cursor || reaper->tick_wanted || !list_is_empty(&reaper->work.waiters);
	work_finish(&reaper->work);
}

/* Neighbouring slabs share a page of words, which can go only with the last of them. */
static int batch_punch(struct job *job)
{
	const struct reaper *reaper = container_of(job, struct reaper, job);
	const struct cache *cache = reaper->work.cache;
	const uint32_t neighbours = page_size() / sizeof(atomic_word);

	return punch_gaps(cache, reaper->lowest_offset, reaper->highest_offset + 1)
		       ?: punch_absent(cache, reaper->cursor - MIN(reaper->cursor, neighbours),
				       MIN(reaper->end + neighbours, cache->view.geometry.slabs));
}

static void batch_closed(struct task *task)
{
	struct reaper *reaper = container_of(task, struct reaper, task);

	if (reaper->cost)
		job_start(&reaper->job, batch_punch, batch_end);
	else
		batch_end(&reaper->job, NULL);
}

static bool slab_may_go(const struct cache *cache, uint32_t slab)
{
	const struct pool *pool = &cache->pools[slab_class(&cache->view, slab)];

	return cache_may_punch(cache) && slab_start(&cache->view.geometry, slab) >=
						 MAX(pool->reserve_end, cache->options.reserve);
}

static bool slab_goes_at_tick(struct reaper *reaper, uint32_t slab)
{
	struct cache *cache = reaper->work.cache;
	const uint32_t in_use = slab_count_in_use(cache, slab);
	const bool was_used = cache->ledger.slabs[slab].used;

	reaper->in_use[slab_class(&cache->view, slab)] += in_use;
	cache->ledger.slabs[slab].used = in_use != 0;
	return !in_use && !was_used && slab_may_go(cache, slab);
}

static bool slab_of_failed_goes(struct reaper *reaper, uint32_t slab)
{
	const struct cache *cache = reaper->work.cache;
	struct failed_slabs *left = &reaper->terms.left_failed;
	uint64_t age_ms;

	if (!slab_has_only_failed(&cache->view, slab, &age_ms))
		return false;
	if (reaper->terms.takes_failed && age_ms >= reaper->terms.failed_ms) {
		slab_give_way(&cache->view, slab);
		return true;
	}
	left->bytes += cost_of_slab(cache, slab);
	left->oldest_ms = MAX(left->oldest_ms, age_ms);
	return false;
}

static bool slab_goes_to_order(struct reaper *reaper, uint32_t slab)
{
	struct cache *cache = reaper->work.cache;
	bool is_recent;

	if (slab_class(&cache->view, slab) + 1 == reaper->terms.spared_class)
		return false;
	if (!slab_may_go(cache, slab))
		return false;
	if (!slab_looks_free(cache, slab))
		return slab_of_failed_goes(reaper, slab);
	if (slab_count_in_use(cache, slab))
		return false;
	is_recent = slab_idle_ms(cache, slab) < reaper->terms.idle_ms;
	reaper->terms.left_recent |= is_recent;
	return !is_recent;
}

static void batch_consider(struct reaper *reaper, uint32_t slab)
{
	struct cache *cache = reaper->work.cache;
	const uint64_t cost = cost_of_slab(cache, slab);
	const struct extent extent = slab_extent(cache, slab);
	bool is_closed;

	if (!(reaper->is_tick ? slab_goes_at_tick : slab_goes_to_order)(reaper, slab))
		return;
	is_closed = slab_close(cache, slab);
	if (is_closed)
		slab_retire(cache, slab);
	cache_end_closing(cache);
	if (!is_closed)
		return;
	reaper->lowest_offset = MIN(reaper->lowest_offset, extent.offset);
	reaper->highest_offset = MAX(reaper->highest_offset, extent.offset);
	reaper->cost += cost;
	reaper->terms.bytes -=
		MIN(reaper->terms.bytes, reaper->terms.spared_class ? extent.size : cost);
	reaper->terms.reaped++;
	cache->ledger.counters->reaps++;
}

static bool batch_step(struct task *task)
{
	struct reaper *reaper = container_of(task, struct reaper, task);

	if (reaper->claims_left) {
		magazine_take_back(&reaper->work.cache->view, ANY_CLASS, --reaper->claims_left);
		return true;
	}
	if (!reaper->terms.bytes)
		reaper->cursor = 0;
	if (!reaper->cursor)
		return false;
	reaper->cursor--;
	if (slab_is_live(reaper->work.cache, reaper->cursor))
		batch_consider(reaper, reaper->cursor);
	return reaper->cost < BATCH_COST;
}

static void pass_begin(struct reaper *reaper)
{
	struct cache *cache = reaper->work.cache;
	struct list *orders = &reaper->work.waiters;

	/* Ticks and orders take turns, so that neither can starve the other. */
	reaper->is_tick = reaper->tick_wanted && (!reaper->is_tick || list_is_empty(orders));
	reaper->terms = (struct reap_order){ .bytes = reaper->is_tick ? UINT64_MAX : 0 };
	if (reaper->is_tick) {
		reaper->tick_wanted = false;
	} else if (!list_is_empty(orders)) {
		reaper->order = container_of(orders->next, struct reap_order, waiter.link);
		reaper->terms = *reaper->order;
	}
	reaper->cursor = cache->ledger.header->slab_end;
	demand_read_reserves(cache);
	if (reaper->order == &reaper->surplus)
		return;
	/* At a tick even the empty ones close, so that their threads start from the lowest slabs.
	 */
	magazines_close(&cache->view, ANY_CLASS, reaper->is_tick ? RECALL_ALL : RECALL_STOCKED);
	reaper->claims_left = claims_end(&cache->view);
}

static void batch_start(struct work *work)
{
	struct reaper *reaper = container_of(work, struct reaper, work);

	if (!reaper->cursor)
		pass_begin(reaper);
	reaper->end = reaper->cursor;
	reaper->cost = reaper->highest_offset = 0;
	reaper->lowest_offset = UINT64_MAX;
	reaper->task = (struct task){ .step = batch_step, .finish = batch_closed };
	task_start(&reaper->task, TASK_ORDINARY);
}

/* It claims them meanwhile. A claim that an earlier daemon left is as good as its own. */
static int punch_unclaimed_magazines(const struct cache *cache)
{
	const struct view *view = &cache->view;
	const uint32_t a_page = MAX(page_size() / view->geometry.magazine_size, 1);
	const uint32_t claimed = claims_end(view),
		       end = MIN(round_up(claimed, a_page), view->geometry.magazines);
	int r = 0;

	for (uint32_t first = 0; first < end && r == 0; first += a_page) {
		bool has_all = true;

		for (uint32_t number = first; number < first + a_page; number++)
			has_all &= word_swap(&view->claims[number], 0, CLAIM_FOR_PUNCHING) ||
				   word_peek(&view->claims[number]) == CLAIM_FOR_PUNCHING;
		if (has_all)
			r = segment_punch_magazines(&cache->segment, first, first + a_page);
		for (uint32_t number = first; number < first + a_page; number++)
			word_swap(&view->claims[number], CLAIM_FOR_PUNCHING, 0);
	}
	return r;
}

static int scrub_punch(struct job *job)
{
	const struct scrubber *scrubber = container_of(job, struct scrubber, job);
	const struct cache *cache = scrubber->work.cache;
	const int r = scrubber->takes_magazines ? punch_unclaimed_magazines(cache) : 0;

	if (r < 0)
		return r;
	if (!cache_may_punch(cache))
		return 0;
	return punch_gaps(cache, 0, UINT64_MAX)
		       ?: punch_absent(cache, 0, cache->view.geometry.slabs);
}

static void scrub_end(struct job *job, const struct failure *failure)
{
	struct scrubber *scrubber = container_of(job, struct scrubber, job);

	punch_report(scrubber->work.cache, failure);
	scrubber->resident_bytes = segment_resident_bytes(&scrubber->work.cache->segment);
	cost_settle(scrubber->work.cache);
	work_finish(&scrubber->work);
}

static void scrub_start(struct work *work)
{
	scrubber_of(work->cache)->takes_magazines = work->cache->has_unclaimed_magazines;
	work->cache->has_unclaimed_magazines = false;
	job_start(&scrubber_of(work->cache)->job, scrub_punch, scrub_end);
}

void reap_idle(struct cache *cache)
{
	reaper_of(cache)->tick_wanted = true;
	work_request(cache, WORK_REAP, NULL);
}

void reap_to_order(struct cache *cache, struct reap_order *order)
{
	order->reaped = 0;
	order->left_recent = false;
	order->left_failed = (struct failed_slabs){ 0 };
	work_request(cache, WORK_REAP, &order->waiter);
}

static void surplus_reaped(struct waiter *waiter, const struct failure *unused)
{
	container_of(waiter, struct reaper, surplus.waiter)->surplus_is_ordered = false;
}

void reap_surplus(struct cache *cache, uint32_t spared_class)
{
	struct reaper *reaper = reaper_of(cache);
	uint64_t idle, bytes;
	uint32_t slabs;

	if (reaper->surplus_is_ordered || !cache_may_punch(cache))
		return;
	idle = stock_idle_bytes(&cache->view, spared_class, SURPLUS_BYTES_COUNTED, &slabs);
	bytes = policy_surplus(cache->live_bytes, idle, reaper->surplus_this_tick);
	if (!bytes)
		return;
	reaper->surplus_this_tick += bytes;
	reaper->surplus_is_ordered = true;
	reaper->surplus = (struct reap_order){ .waiter.wake = surplus_reaped,
					       .bytes = bytes,
					       .spared_class = spared_class + 1 };
	reap_to_order(cache, &reaper->surplus);
}

void reap_cancel(struct cache *cache, struct reap_order *order)
{
	list_remove(&order->waiter.link);
	if (reaper_of(cache)->order == order)
		reaper_of(cache)->order = NULL;
}

int reap_init(struct cache *cache)
{
	int r = work_create(cache, WORK_REAP, sizeof(struct reaper), batch_start);

	return r ?: work_create(cache, WORK_SCRUB, sizeof(struct scrubber), scrub_start);
}
