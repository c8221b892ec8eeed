#include "daemon/peers/sweep.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/settings.h"
#include "daemon/memory/demand.h"
#include "daemon/memory/reap.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/wipe.h"
#include "daemon/queue/sweep.h"
#include "proto/shm/cache/first_seen.h"
#include "proto/shm/cache/sweep.h"
#include "proto/shm/cache/ticket.h"
#include "proto/util/barrier.h"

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
	struct task unclaiming;
	uint32_t claims_left;
	struct walk walk;
	struct tally tally;
	struct queue_sweep queues;
	bool sweeps_queues;
	BITSET(slots_to_wipe, SLOTS);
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

/* `word` may also be an offer, a publication or a ticket, whose object nobody was writing. */
static bool leave_for_wipe(struct sweeper *sweeper, uint64_t word, uint32_t index)
{
	if (state_of(word) != HELD || word != word_peek(&sweeper->cache->view.words[index]) ||
	    !object_needs_wipe(sweeper->cache, index, slot_of(word)))
		return false;
	bitset_add(sweeper->slots_to_wipe, slot_of(word));
	return true;
}

static enum cause sweep_judge(uint64_t word, uint32_t index, void *context)
{
	struct sweeper *sweeper = context;
	const struct cache *cache = sweeper->cache;
	uint64_t age_ms;

	/* Leases are for the sweep of the queues, and those who have only just died for the next.
	 */
	if (state_of(word) == LEASED ||
	    (state_of(word) == HELD && cache->ledger.slots[slot_of(word)].state == SLOT_DEAD))
		return CAUSE_NONE;
	if (word_names_the_dead(cache, word))
		return leave_for_wipe(sweeper, word, index) ? CAUSE_NONE : CAUSE_PEER_GONE;
	if (!sweeper->current.is_tick || state_of(word) == HELD)
		return CAUSE_NONE;
	/* A publication never expires, but ListHolders shows its age. */
	age_ms = first_seen_record(&cache->view, index);
	if (state_of(word) == OFFERED && age_ms >= cache->options.offer_timeout_ms)
		return CAUSE_EXPIRED;
	return CAUSE_NONE;
}

static void clones_undo(const struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;

	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if ((state_of(word) == HELD || state_of(word) == LEASED) &&
		    cache->ledger.slots[slot_of(word)].state == SLOT_SWEEPING)
			object_unclone(view, index);
	}
}

static bool sweep_slab(struct walk *walk, uint32_t slab)
{
	struct sweeper *sweeper = container_of(walk, struct sweeper, walk);

	if (atomic_load(&walk->cache->view.header->has_clones))
		clones_undo(walk->cache, slab);
	if (sweeper->sweeps_queues)
		queue_sweep_slab(&sweeper->queues, slab);
	slab_sweep(&walk->cache->view, slab, sweep_judge, sweeper, &sweeper->tally);
	return true;
}

static void tally_report(struct cache *cache, const struct tally *tally)
{
	const uint64_t expired = tally->by_cause[CAUSE_EXPIRED];

	peers_report_reclaimed(cache, tally->by_cause[CAUSE_PEER_GONE]);
	cache->ledger.counters->expiries += expired;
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
	bool any_wipes = false;

	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		const bool wipes = bitset_has(sweeper->slots_to_wipe, slot);

		if (ledger->slots[slot].state != SLOT_SWEEPING || cache->lacks_records)
			continue;
		ledger->slots[slot].state = wipes ? SLOT_WIPING : SLOT_UNUSED;
		any_wipes |= wipes;
	}
	if (any_wipes)
		work_request(cache, WORK_WIPE, NULL);
	cache_report_given_way(cache);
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

static bool unclaim_step(struct task *task)
{
	struct sweeper *sweeper = container_of(task, struct sweeper, unclaiming);
	struct cache *cache = sweeper->cache;
	const struct view *view = &cache->view;
	uint32_t number, state;
	uint64_t claim;

	if (!sweeper->claims_left || cache_is_destroyed(cache))
		return false;
	number = --sweeper->claims_left;
	claim = atomic_load(&view->claims[number]);
	state = cache->ledger.slots[slot_of(claim)].state;
	if (!slot_of(claim) || state == SLOT_ALIVE || state == SLOT_DEAD)
		return true;
	if (claim_is_a_magazine(claim) && number < view->geometry.magazines) {
		magazine_retire(view, magazine_at(view, number));
		cache->has_unclaimed_magazines = true;
	}
	atomic_store(&view->claims[number], 0);
	return true;
}

static void sweep_unclaimed(struct task *task)
{
	struct sweeper *sweeper = container_of(task, struct sweeper, unclaiming);

	if (!cache_is_destroyed(sweeper->cache))
		demand_read_reserves(sweeper->cache);
	sweeper->sweeps_queues = cache_has_had_queues(sweeper->cache);
	if (sweeper->sweeps_queues)
		queue_sweep_adopt(&sweeper->queues, sweeper->cache, sweep_walk);
	else
		sweep_walk(&sweeper->queues.task);
}

/* The magazines and reserves of the dead go first, and then the words. */
static void sweep_begin(struct sweeper *sweeper)
{
	sweeper->claims_left = claims_end(&sweeper->cache->view);
	sweeper->unclaiming = (struct task){ .step = unclaim_step, .finish = sweep_unclaimed };
	task_start(&sweeper->unclaiming, TASK_URGENT);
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
	bool any_dead = false;

	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		struct slot_record *record = &ledger->slots[slot];

		if (record->state == SLOT_DEAD || record->state == SLOT_SWEEPING) {
			record->state = SLOT_SWEEPING;
			any_dead = true;
		}
	}
	peers_forget_the_dead(sweeper->cache);
	/* For object_offer(). If it is refused, an offer that has just been missed goes at the next
	 * tick. */
	if (any_dead)
		barrier_make();
	if (any_dead || sweeper->current.is_tick || sweeper->current.every_word)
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
	sweeper->cache->lacks_records = false;
	sweeper->tally = (struct tally){ 0 };
	memset(sweeper->slots_to_wipe, 0, sizeof(sweeper->slots_to_wipe));
	task_start(&sweeper->probe, TASK_URGENT);
}

void sweep_after_report(struct cache *cache, struct waiter *waiter)
{
	struct sweeper *sweeper = cache->sweeper;

	if (waiter)
		list_append(&sweeper->next.waiters, &waiter->link);
	sweeper->next.wanted = true;
	if (!sweeper->current.wanted)
		pass_begin(sweeper);
}

void sweep_request(struct cache *cache, struct waiter *waiter)
{
	cache->sweeper->next.every_slot = true;
	sweep_after_report(cache, waiter);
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
	return 0;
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
