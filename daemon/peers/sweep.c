#include "daemon/peers/sweep.h"

#include <inttypes.h>

#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/settings.h"
#include "daemon/memory/reap.h"
#include "daemon/peers/first_seen.h"
#include "daemon/peers/peers.h"
#include "daemon/queue/sweep.h"
#include "proto/shm/cache/sweep.h"

/* How often to look whether a full queue has room for what a sweep could not put back. */
#define RETRY_INTERVAL_MS 10

/* What has been asked of one pass. */
struct pass {
	bool wanted;
	bool is_tick;
	bool every_slot; /* even those with tokens */
	bool every_word; /* even if nobody has died */
	struct list waiters;
};

struct sweeper {
	struct cache *cache;
	struct pass current; /* under way if it is wanted */
	struct pass next;    /* for those who ask meanwhile, since they may know of a later death */

	struct task probe;
	uint32_t next_slot;
	struct walk walk;
	struct tally tally;
	struct queue_sweep queues;
	bool sweeps_queues;
	struct event *retry_timer;
};

static void pass_begin(struct sweeper *sweeper);

static bool word_names_the_dead(const struct cache *cache, uint64_t word)
{
	const struct slot_record *record = &cache->ledger.slots[slot_of(word)];

	if (state_of(word) != HELD && tag_of(word) == TAG_ANYONE)
		return false;
	return record->state != SLOT_ALIVE ||
	       (state_of(word) == OFFERED && tag_of(word) != tag_of(record->peer));
}

static enum cause sweep_judge(uint64_t word, uint32_t index, void *context)
{
	const struct sweeper *sweeper = context;
	const struct cache *cache = sweeper->cache;
	uint64_t age_ms;

	if (word_names_the_dead(cache, word))
		return CAUSE_PEER_GONE;
	if (!sweeper->current.is_tick || state_of(word) == HELD)
		return CAUSE_NONE;
	/* A publication never expires, but ListHolders shows its age. */
	age_ms = first_seen_record(&cache->view, index);
	if (state_of(word) == OFFERED && age_ms >= cache->options.offer_timeout_ms)
		return CAUSE_EXPIRED;
	return CAUSE_NONE;
}

static bool sweep_slab(struct walk *walk, uint32_t slab)
{
	struct sweeper *sweeper = container_of(walk, struct sweeper, walk);

	slab_sweep(&walk->cache->view, slab, sweep_judge, sweeper, &sweeper->tally);
	if (sweeper->sweeps_queues)
		queue_sweep_slab(&sweeper->queues, slab, sweeper->current.is_tick);
	return true;
}

static void tally_report(struct cache *cache, const struct tally *tally)
{
	const uint64_t orphaned = tally->by_cause[CAUSE_PEER_GONE];
	const uint64_t expired = tally->by_cause[CAUSE_EXPIRED];

	cache->ledger.counters->reclaims += orphaned;
	cache->ledger.counters->expiries += expired;
	if (orphaned) {
		event_emit(EVENT_RECLAIMED, cache->name, orphaned);
		log_limited(LOG_INFO, "cache \"%s\": reclaimed %" PRIu64 " from dead clients",
			    cache->name, orphaned);
	}
	if (expired) {
		event_emit(EVENT_EXPIRED, cache->name, expired);
		log_limited(LOG_WARNING, "cache \"%s\": %" PRIu64 " offers expired untaken",
			    cache->name, expired);
	}
}

static void pass_end(struct sweeper *sweeper)
{
	waiter_wake_all(&sweeper->current.waiters, NULL);
	sweeper->current.wanted = false;
	if (sweeper->next.wanted)
		pass_begin(sweeper);
	cache_put(sweeper->cache);
}

static void tick_advance(struct cache *cache)
{
	struct ledger_header *header = cache->ledger.header;
	struct counters *counters = cache->ledger.counters;

	counters->even_ticks = counters->tick_interval_ms == settings.reap_interval_ms
				       ? counters->even_ticks + 1
				       : 0;
	counters->tick_interval_ms = settings.reap_interval_ms;
	counters->ticked_ms = now_ms();
	header->tick = (header->tick + 1) & DETAIL_MASK;
	atomic_store(&cache->view.header->tick, header->tick);
}

static void sweep_end(struct sweeper *sweeper)
{
	struct cache *cache = sweeper->cache;
	const struct ledger *ledger = &cache->ledger;

	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++)
		if (ledger->slots[slot].state == SLOT_SWEEPING &&
		    !queue_sweep_left_unfinished(&sweeper->queues, slot))
			ledger->slots[slot].state = SLOT_UNUSED;
	if (sweeper->queues.unfinished && sweeper->retry_timer)
		timer_arm(sweeper->retry_timer, RETRY_INTERVAL_MS);
	tally_report(cache, &sweeper->tally);
	event_emit(EVENT_DETACHED, cache->name, 0);
	if (sweeper->current.is_tick) {
		tick_advance(cache);
		reap_idle(cache);
	}
	pass_end(sweeper);
}

static void sweep_queues_finished(struct task *task)
{
	sweep_end(container_of(task, struct sweeper, queues.task));
}

static void sweep_walked(struct walk *walk)
{
	struct sweeper *sweeper = container_of(walk, struct sweeper, walk);

	if (sweeper->sweeps_queues)
		queue_sweep_finish(&sweeper->queues, sweep_queues_finished);
	else
		sweep_end(sweeper);
}

static void sweep_walk(struct task *task)
{
	struct sweeper *sweeper = container_of(task, struct sweeper, queues.task);

	walk_start(&sweeper->walk, sweeper->cache, TASK_URGENT, sweep_slab, sweep_walked);
}

static void sweep_begin(struct sweeper *sweeper)
{
	sweeper->sweeps_queues = cache_has_had_queues(sweeper->cache);
	if (sweeper->sweeps_queues)
		queue_sweep_adopt(&sweeper->queues, sweeper->cache, sweep_walk);
	else
		sweep_walk(&sweeper->queues.task);
}

static void sweep_retry(evutil_socket_t fd, short what, void *context)
{
	struct sweeper *sweeper = context;

	if (queue_sweep_can_go_on(&sweeper->queues))
		sweep_request(sweeper->cache, NULL);
	else if (sweeper->queues.unfinished)
		timer_arm(sweeper->retry_timer, RETRY_INTERVAL_MS);
}

static bool probe_step(struct task *task)
{
	struct sweeper *sweeper = container_of(task, struct sweeper, probe);
	struct cache *cache = sweeper->cache;

	while (sweeper->next_slot < cache->ledger.header->slot_end && !cache_is_destroyed(cache)) {
		const uint32_t slot = sweeper->next_slot++;

		if (cache->ledger.slots[slot].state == SLOT_ALIVE &&
		    (sweeper->current.every_slot || !bitset_has(cache->tokens, slot))) {
			slot_probe(cache, slot);
			return true;
		}
	}
	return false;
}

static void probe_end(struct task *task)
{
	struct sweeper *sweeper = container_of(task, struct sweeper, probe);
	const struct ledger *ledger = &sweeper->cache->ledger;
	bool must_sweep = sweeper->current.is_tick || sweeper->current.every_word;

	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		struct slot_record *record = &ledger->slots[slot];

		if (record->state == SLOT_DEAD || record->state == SLOT_SWEEPING) {
			record->state = SLOT_SWEEPING;
			must_sweep = true;
		}
	}
	if (must_sweep)
		sweep_begin(sweeper);
	else
		pass_end(sweeper);
}

static void pass_begin(struct sweeper *sweeper)
{
	cache_hold(sweeper->cache);
	sweeper->current.wanted = true;
	sweeper->current.is_tick = sweeper->next.is_tick;
	sweeper->current.every_word = sweeper->next.every_word;
	sweeper->current.every_slot = sweeper->next.every_slot;
	sweeper->next.every_slot = false;
	list_move_all(&sweeper->current.waiters, &sweeper->next.waiters);
	sweeper->next.wanted = sweeper->next.is_tick = sweeper->next.every_word = false;
	sweeper->next_slot = 1;
	sweeper->tally = (struct tally){ 0 };
	task_start(&sweeper->probe, TASK_URGENT);
}

void sweep_after_report(struct cache *cache)
{
	struct sweeper *sweeper = cache->sweeper;

	sweeper->next.wanted = true;
	if (!sweeper->current.wanted)
		pass_begin(sweeper);
}

void sweep_request(struct cache *cache, struct waiter *waiter)
{
	if (waiter)
		list_append(&cache->sweeper->next.waiters, &waiter->link);
	cache->sweeper->next.every_slot = true;
	sweep_after_report(cache);
}

void sweep_every_word(struct cache *cache, struct waiter *waiter)
{
	cache->sweeper->next.every_word = true;
	sweep_request(cache, waiter);
}

void sweep_for_tick(struct cache *cache)
{
	cache->sweeper->next.is_tick = true;
	sweep_request(cache, NULL);
}

int sweep_init(struct cache *cache)
{
	struct sweeper *sweeper = calloc(1, sizeof(*sweeper));

	if (!sweeper)
		return fail_memory();
	sweeper->cache = cache;
	sweeper->probe = (struct task){ .step = probe_step, .finish = probe_end };
	list_init(&sweeper->current.waiters);
	list_init(&sweeper->next.waiters);
	cache->sweeper = sweeper;
	sweeper->retry_timer = evtimer_new(loop, sweep_retry, sweeper);
	return sweeper->retry_timer ? 0 : fail_memory();
}

void sweep_stop(struct cache *cache)
{
	struct sweeper *sweeper = cache->sweeper;

	if (!sweeper || !sweeper->retry_timer)
		return;
	event_free(sweeper->retry_timer);
	sweeper->retry_timer = NULL;
}

static struct event *timer;
static int64_t due_ms;

void tick_restart(void)
{
	due_ms = now_ms() + (int64_t)settings.reap_interval_ms;
	if (timer)
		timer_arm(timer, settings.reap_interval_ms);
}

static void tick_run(evutil_socket_t fd, short what, void *context)
{
	tick_restart();
	event_emit(EVENT_TICK, NULL, 0);
	for_each_cache(cache)
		if (cache_is_ready(cache))
			sweep_for_tick(cache);
}

int tick_init(void)
{
	timer = evtimer_new(loop, tick_run, NULL);
	if (!timer)
		return fail_memory();
	tick_restart();
	return 0;
}

uint64_t tick_due_in_ms(void)
{
	const int64_t left = due_ms - now_ms();

	return MAX(left, 0);
}
