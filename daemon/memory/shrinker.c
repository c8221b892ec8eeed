#include "daemon/memory/shrinker.h"

#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/core/log.h"
#include "daemon/core/memory.h"
#include "daemon/core/settings.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/reap.h"

/* A client can stall its cache's worker, and that must not hold up the growth of another cache. */
#define STALL_MS 1000
/* Punching is at least this quick. */
#define PUNCHED_BYTES_A_MS MIB
/* slab_idle_ms() is coarse. */
#define RECENT_WAIT_MS (YIELD_IDLE_MS + 100)
#define ENDING_WAIT_MS 2

enum round {
	ROUND_LONG_IDLE,
	ROUND_ANY,
	ROUND_RECENT,
	ROUND_FAILED,
};

struct donor {
	struct cache *cache; /* with a reference */
	int64_t active_ms;
};

/* One run of the rounds. Several may be under way. */
struct shrink {
	struct account
		*account; /* with a reference; NULL: it is for the host, and takes everything */
	struct need need, at_least;
	bool spares_busy_caches; /* even with no account */
	bool is_for_pressure;
	struct waiter *waiter;

	enum round round;
	bool left_recent, has_freed;
	struct failed_slabs left_failed; /* by this round */
	struct reap_order order;
	struct cache *asked; /* the cache that has the order, or NULL */
	struct event *timer;
	size_t next, count;
	struct donor donors[];
};

static unsigned fruitful_shrinks; /* that are still running */

static struct {
	int64_t last_sign_ms;
	uint64_t episodes;
	struct waiter relieved;
	bool shrinking;
} pressure;

static uint64_t reapable_by(const struct cache *cache)
{
	return cache_is_ready(cache) ? cost_above_reserve(cache) : 0;
}

uint64_t shrinker_reapable_bytes(void)
{
	uint64_t bytes = 0;

	for_each_cache(cache)
		bytes += cost_above_reserve(cache);
	return bytes;
}

static bool is_same_owner(const struct shrink *shrink, const struct cache *cache)
{
	return shrink->account ? shrink->account == cache->account : !shrink->spares_busy_caches;
}

/* What the caches that are being destroyed are about to give back; with an account, its own. */
static uint64_t ending_bytes(const struct account *account)
{
	uint64_t bytes = 0;

	list_for_each(link, &ending_caches) {
		const struct cache *cache = container_of(link, struct cache, ending_link);
		const uint64_t charged = cache->charged[RESOURCE_MEMORY];

		if ((!account || cache->account == account) &&
		    now_ms() - cache->work_started_ms <
			    (int64_t)(STALL_MS + charged / PUNCHED_BYTES_A_MS))
			bytes += charged;
	}
	return bytes;
}

/* How many bytes are needed, and not only wanted. */
static uint64_t shrink_lacks(const struct shrink *shrink)
{
	struct shortfall shortfall;

	if (!shrink->account) {
		const struct memory memory = memory_measure();

		return shrink->is_for_pressure ? policy_host_lacks(memory.total, memory.spare) : 0;
	}
	shortfall = room_shortfall(shrink->account, shrink->at_least);
	return MAX(shortfall.own, shortfall.shared);
}

/* How much this cache's slabs could still help. */
static uint64_t shrink_wants_from(const struct shrink *shrink, const struct cache *cache)
{
	struct shortfall shortfall;

	if (!shrink->account)
		return shrink->round == ROUND_FAILED ? shrink_lacks(shrink) : UINT64_MAX;
	shortfall = room_shortfall(shrink->account,
				   shrink->round == ROUND_FAILED ? shrink->at_least : shrink->need);
	if (cache->account == shrink->account)
		return MAX(shortfall.own, shortfall.shared);
	return shortfall.shared - MIN(shortfall.shared, shortfall.own);
}

static uint64_t shrink_idle_required_ms(const struct shrink *shrink, const struct cache *cache)
{
	const int64_t now = now_ms();
	const bool has_just_regrown =
		cache->regrew_ms && now - cache->regrew_ms < (int64_t)settings.reap_interval_ms;
	const uint64_t required = policy_idle_before_yield_ms(
		is_same_owner(shrink, cache), has_just_regrown, settings.reap_interval_ms);
	const uint64_t longest = now - shrink->donors[0].active_ms + YIELD_IDLE_MS;

	return shrink->round == ROUND_LONG_IDLE ? MAX(required, longest) : required;
}

static bool shrink_is_satisfied(const struct shrink *shrink)
{
	return shrink->account && room_check(shrink->account, shrink->need) == 0;
}

static void shrink_end(struct shrink *shrink)
{
	struct waiter *waiter = shrink->waiter;
	const bool fruitful = shrink->has_freed || (shrink->account && !shrink_lacks(shrink));

	fruitful_shrinks -= shrink->has_freed;
	while (shrink->count)
		cache_put(shrink->donors[--shrink->count].cache);
	account_put(shrink->account);
	event_free(shrink->timer);
	free(shrink);
	waiter->wake(waiter, FAILURE_OF(fruitful ? 0 : fail_memory()));
}

/* Returns whether it has given the cache an order. */
static bool shrink_ask(struct shrink *shrink, struct cache *cache)
{
	const bool is_stalled =
		cache->running_work && now_ms() - cache->work_started_ms >= STALL_MS;
	const uint64_t reapable = reapable_by(cache),
		       wanted = reapable ? shrink_wants_from(shrink, cache) : 0;

	if (!wanted || is_stalled)
		return false;
	shrink->asked = cache;
	shrink->order.bytes = wanted;
	shrink->order.idle_ms = shrink_idle_required_ms(shrink, cache);
	timer_arm(shrink->timer,
		  STALL_MS + MIN(reapable, MAX(wanted, cache->view.geometry.slab_size)) /
				     PUNCHED_BYTES_A_MS);
	reap_to_order(cache, &shrink->order);
	return true;
}

/* No message is freed for a request that would fail all the same. */
static bool failed_must_give_way(const struct shrink *shrink)
{
	const uint64_t lacking = shrink->left_failed.bytes ? shrink_lacks(shrink) : 0;

	return lacking && (!shrink->account || shrink->left_failed.bytes >= lacking);
}

static void round_begin(struct shrink *shrink, enum round round)
{
	shrink->order.takes_failed = round == ROUND_FAILED;
	shrink->order.failed_ms = shrink->left_failed.oldest_ms - shrink->left_failed.oldest_ms / 8;
	shrink->left_failed = (struct failed_slabs){ 0 };
	shrink->next = 0;
	shrink->round = round;
	timer_arm(shrink->timer, round == ROUND_RECENT ? RECENT_WAIT_MS : 0);
}

static void shrink_continue(struct shrink *shrink)
{
	while (shrink->next < shrink->count && !shrink_is_satisfied(shrink))
		if (shrink_ask(shrink, shrink->donors[shrink->next++].cache))
			return;
	if (shrink_is_satisfied(shrink)) {
		shrink_end(shrink);
		return;
	}
	if (shrink->round == ROUND_LONG_IDLE || (shrink->round == ROUND_ANY && shrink->left_recent))
		round_begin(shrink, shrink->round + 1);
	else if (ending_bytes(NULL))
		timer_arm(shrink->timer, ENDING_WAIT_MS);
	else if (failed_must_give_way(shrink))
		round_begin(shrink, ROUND_FAILED);
	else
		shrink_end(shrink);
}

static void shrink_order_done(struct waiter *waiter, const struct failure *unused)
{
	struct shrink *shrink = container_of(waiter, struct shrink, order.waiter);

	if (shrink->order.reaped && !is_same_owner(shrink, shrink->asked))
		shrink->asked->yielded_ms = now_ms();
	fruitful_shrinks += shrink->order.reaped && !shrink->has_freed;
	shrink->has_freed |= shrink->order.reaped != 0;
	shrink->left_recent |= shrink->round == ROUND_ANY && shrink->order.left_recent;
	shrink->left_failed.bytes += shrink->order.left_failed.bytes;
	shrink->left_failed.oldest_ms =
		MAX(shrink->left_failed.oldest_ms, shrink->order.left_failed.oldest_ms);
	shrink->asked = NULL;
	timer_arm(shrink->timer, 0);
}

/* The timer starts each step, and also ends the wait for a cache that has stalled. */
static void shrink_on_timer(evutil_socket_t fd, short what, void *context)
{
	struct shrink *shrink = context;

	if (shrink->asked)
		reap_cancel(shrink->asked, &shrink->order);
	shrink->asked = NULL;
	shrink_continue(shrink);
}

static int longest_idle_first(const void *left, const void *right)
{
	const struct donor *a = left, *b = right;

	return (a->active_ms > b->active_ms) - (a->active_ms < b->active_ms);
}

/* Clients write the time. A false one can do no more than put their cache last in line. */
static int64_t cache_active_ms(const struct cache *cache, int64_t now)
{
	const int64_t refilled_ms = atomic_load(&cache->view.header->active_ms);

	return MAX(cache->grew_ms, MIN(refilled_ms, now));
}

static struct shrink *shrink_start(const struct cache *except, struct waiter *waiter)
{
	const int64_t now = now_ms();
	struct shrink *shrink =
		calloc(1, sizeof(*shrink) + quota_total(RESOURCE_CACHES) * sizeof(struct donor));

	if (shrink)
		shrink->timer = evtimer_new(loop, shrink_on_timer, shrink);
	if (!shrink || !shrink->timer) {
		free(shrink);
		return NULL;
	}
	for_each_cache(cache)
		if (reapable_by(cache) && cache != except)
			shrink->donors[shrink->count++] =
				(struct donor){ cache_hold(cache), cache_active_ms(cache, now) };
	qsort(shrink->donors, shrink->count, sizeof(struct donor), longest_idle_first);
	shrink->waiter = waiter;
	shrink->order = (struct reap_order){ .waiter.wake = shrink_order_done, .is_yield = true };
	timer_arm(shrink->timer, 0);
	return shrink;
}

/* A request that would fail even if every slab were free costs the other caches nothing. */
static bool could_make_room(const struct account *account, struct need need,
			    const struct cache *except)
{
	const struct shortfall shortfall = room_shortfall(account, need);
	uint64_t own = ending_bytes(account), all = ending_bytes(NULL);

	for_each_cache(cache) {
		const uint64_t reapable = cache == except ? 0 : reapable_by(cache);

		all += reapable;
		own += cache->account == account ? reapable : 0;
	}
	return own >= shortfall.own && all >= shortfall.shared;
}

bool shrinker_make_room(struct account *account, struct need need, struct need at_least,
			const struct cache *except, struct waiter *waiter)
{
	struct shrink *shrink;

	if (room_check(account, at_least) == 0 || !could_make_room(account, at_least, except))
		return false;
	shrink = shrink_start(except, waiter);
	if (!shrink)
		return false;
	shrink->account = account_hold(account);
	shrink->need = need;
	shrink->at_least = at_least;
	return true;
}

static bool shrink_everything(struct waiter *waiter, bool is_for_pressure, bool spare_busy_caches)
{
	struct shrink *shrink = shrink_start(NULL, waiter);

	if (shrink) {
		shrink->round = ROUND_ANY;
		shrink->is_for_pressure = is_for_pressure;
		shrink->spares_busy_caches = spare_busy_caches;
	}
	return shrink;
}

bool shrinker_take_all(struct waiter *waiter)
{
	return shrink_everything(waiter, false, false);
}

bool shrinker_is_under_pressure(void)
{
	return pressure.episodes && now_ms() - pressure.last_sign_ms < PRESSURE_LASTS_MS;
}

uint64_t shrinker_pressure_episodes(void)
{
	return pressure.episodes;
}

bool shrinker_allows_growth_ahead(void)
{
	return !fruitful_shrinks && !shrinker_is_under_pressure();
}

static void pressure_relieved(struct waiter *waiter, const struct failure *unused)
{
	pressure.shrinking = false;
}

/*
 * If the pressure goes on, what busy caches have grown again since the first sign is left to them.
 */
void shrinker_relieve_pressure(const char *cause)
{
	const bool goes_on = shrinker_is_under_pressure();

	pressure.last_sign_ms = now_ms();
	if (!goes_on) {
		pressure.episodes++;
		log_line(LOG_NOTICE,
			 "memory pressure (%s): giving free slabs back, and not growing ahead",
			 cause);
		event_emit(EVENT_PRESSURE, NULL, 0);
	}
	if (pressure.shrinking)
		return;
	pressure.relieved.wake = pressure_relieved;
	pressure.shrinking = shrink_everything(&pressure.relieved, true, goes_on);
}
