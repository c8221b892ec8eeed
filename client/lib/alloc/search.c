#include "client/lib/alloc/search.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "client/lib/alloc/growth.h"
#include "client/lib/alloc/magazine.h"
#include "client/lib/alloc/refill.h"
#include "client/lib/alloc/watch.h"
#include "client/lib/attach/attachment.h"
#include "client/lib/attach/fork.h"
#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/stock.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/util/error.h"
#include "proto/util/futex.h"

/* When another class has taken the room first, a waiter asks again after this long. */
#define GROWTH_RETRY_MS 10
/* A sleeper wakes this often to see whether the cache has been lost. */
#define SHORTAGE_SLEEP_US 1000000
/* A waiter whose cache was refused memory asks again this often. */
#define BUDGET_RETRY_US 100000
/* An older refusal is no reason to free a message, since the budget may have room again. */
#define REFUSAL_LASTS_MS 100
#define DROP_TIMEOUT_US 100000
#define DROP_REQUEST_INTERVAL_US 1000
/* A wait that was shorter than this is not prolonged to find out who has the objects. */
#define NAMED_AFTER_MS 100

static struct label limit_label(const slabd_cache *cache)
{
	struct label label;

	if (has_classes(&cache->view.geometry))
		snprintf(label.text, sizeof(label.text), "%" PRIu64 " bytes",
			 cache->options.limit_bytes);
	else
		snprintf(label.text, sizeof(label.text), "%" PRIu64 " objects",
			 cache->options.limit);
	return label;
}

/* One acquire's search. */
struct search {
	struct stock_request request;
	slabd_cache *cache;
	const struct view *view;
	uint32_t class;
	slabd_handle found; /* which is then this attachment's */
	bool is_at_budget;  /* the cache is below its limit, but has just been refused memory */
	bool is_polling;    /* it fails at once, but its caller will wait on slabd_cache_fd() */
	bool has_looked;
};

struct limits {
	enum patience patience;
	int64_t started_us;
	int64_t deadline; /* the caller's own, or 0 */
};

static bool slabs_can_go(const slabd_cache *cache)
{
	return !cache->options.no_reap && !view_is_pinned(&cache->view);
}

static bool take_hinted(struct search *search)
{
	search->found =
		refill(search->cache, search->class) ?: take_larger(search->cache, search->class);
	return search->found;
}

static uint64_t look_and_take(struct stock_request *request)
{
	struct search *search = container_of(request, struct search, request);
	const bool is_after_recall = search->has_looked;

	search->has_looked = true;
	if (!take_hinted(search))
		return 0;
	if (is_after_recall) {
		atomic_fetch_add_explicit(&search->view->header->scans, 1, memory_order_relaxed);
		/* With no hints left, the cache was as good as past any mark. */
		growth_look_ahead(search->cache, search->class, NO_GROW_MARK);
	}
	return 1;
}

/* As stock_search(). A barrier that the kernel has come to refuse is left to the daemon. */
static int search_stock(slabd_cache *cache, struct stock_request *request)
{
	int r;

	request->slabs_can_go = has_classes(&cache->view.geometry) && slabs_can_go(cache);
	r = stock_search(&cache->view, request);
	if (r != -EPERM)
		return r;
	magazines_do_without_barriers(cache, false);
	return -EAGAIN;
}

/* Returns 0 with an object, -ENOSPC, or -EAGAIN if the cache can grow. It sets no error. */
static int look_everywhere(struct search *search, bool will_wait)
{
	search->request = (struct stock_request){ search->class, 1, .will_wait = will_wait,
						  .look = look_and_take };
	search->has_looked = false;
	return search_stock(search->cache, &search->request);
}

static bool search_briefly(void *search)
{
	return look_everywhere(search, false) == 0;
}

static struct class_wait *wait_of(const struct search *search)
{
	return &process_state_of(search->cache)->waits[search->class];
}

/* Returns whether the caller must look again within TURN_RENEWAL_MS. */
static bool search_request_turn(const struct search *search)
{
	return has_classes(&search->view->geometry) &&
	       turn_request(search->view, search->class, wait_of(search));
}

/* For the broadcasts that this attachment does not have open. */
static bool daemon_drop_messages(slabd_cache *cache, enum patience patience)
{
	json_auto_t *reply = NULL;
	struct call call = {
		.method = "io.slabd.DropMessages",
		.parameters = attachment_parameters(cache),
		.deadline = now_us() + DROP_TIMEOUT_US,
		.once = true,
	};

	if (patience != WAIT_FOR_NOTHING)
		return link_call(cache->daemon, &call, &reply) == 0 &&
		       field_is_true(reply, "dropped");
	if (turn_take(&process_state_of(cache)->next_drop_request_us, DROP_REQUEST_INTERVAL_US))
		link_notify(cache->daemon, call.method, call.parameters);
	else
		json_decref(call.parameters);
	return false;
}

/*
 * For when the cache cannot grow. What waits only for subscribers that drop gives way first, and
 * then failed messages. Returns whether anything has. At a budget, other classes are the daemon's
 * matter.
 */
static bool room_make(slabd_cache *cache, uint32_t class, uint64_t lacking, int cause,
		      enum patience patience)
{
	bool dropped = false;

	if (atomic_load(&cache->view.header->has_droppable)) {
		fork_block();
		list_for_each(link, &cache->open_broadcasts)
			dropped |= broadcast_give_way(
				container_of(link, struct open_broadcast, link)->view);
		fork_unblock();
		dropped = dropped || daemon_drop_messages(cache, patience);
	}
	return dropped || failed_give_way(&cache->view, class, lacking,
					  cause == ENOSPC && slabs_can_go(cache));
}

static int wait_for_release(struct search *search, int64_t deadline);

/* The budget may come to have room without a release, so this asks for growth again now and then.
 */
static int wait_at_budget(struct search *search, int64_t deadline)
{
	const int64_t retry_at = now_us() + BUDGET_RETRY_US;
	char refusal[ERROR_SIZE];
	int r;

	snprintf(refusal, sizeof(refusal), "%s", error_last());
	search->is_at_budget = true;
	r = wait_for_release(search, MIN(deadline, retry_at));
	search->is_at_budget = false;
	if (r != -ETIMEDOUT)
		return r;
	return now_us() < deadline
		       ? 0
		       : fail(ETIMEDOUT, "no object was released in time, and %s", refusal);
}

/* Keeps looking meanwhile: a release is as good as growth, and the daemon may be away. */
static int wait_for_growth(struct search *search, const struct limits *limits)
{
	const struct growth_wait wait = {
		.class = search->class,
		.started_us = limits->started_us,
		.deadline = limits->deadline,
		.give_up = search_briefly,
		.context = search,
		.interruptible = limits->patience == WAIT_FOR_RELEASE,
	};
	const int r = growth_await(search->cache, &wait);
	const int found = r == 0 || r == -ECANCELED ? 0 : look_everywhere(search, false);
	/* The daemon may have stopped just as its last growth took the cache to its limit. */
	const int cause = found == -ENOSPC ? ENOSPC : -r;

	if (found == 0 || ((cause == ENOMEM || cause == ENOSPC) &&
			   room_make(search->cache, search->class, 1, cause, limits->patience)))
		return 0;
	/* A cache with no slab has nothing that could be released. */
	if (r == -ENOMEM && limits->patience == WAIT_FOR_RELEASE && view_slab_end(search->view))
		return wait_at_budget(search, limits->deadline);
	/* Another class has taken the room first. */
	if (r == -ENOSPC && limits->patience == WAIT_FOR_RELEASE) {
		search_request_turn(search);
		return poll(NULL, 0, GROWTH_RETRY_MS) < 0 ? -EINTR : 0;
	}
	/* The caller's own deadline is the one that counts. */
	return r == -ETIMEDOUT && limits->patience == WAIT_FOR_RELEASE ? 0 : r;
}

/*
 * Signals are blocked except here, since a handler that ran between two sleeps would go unnoticed.
 */
static int sleep_with_signals(_Atomic uint32_t *futex, uint32_t value, int64_t timeout_us,
			      const sigset_t *callers)
{
	sigset_t all;
	int r;

	if (ppoll(NULL, 0, &(struct timespec){ 0 }, callers) < 0)
		return -EINTR;
	pthread_sigmask(SIG_SETMASK, callers, &all);
	r = futex_wait_cancellably(futex, value, timeout_us);
	pthread_sigmask(SIG_SETMASK, &all, NULL);
	return r == -EINTR ? r : 0;
}

/*
 * Returns -ENOSPC if there is still nothing, and 0 with an object or if it is worth starting again.
 */
static int sleep_once(struct search *search, int64_t deadline, const sigset_t *callers)
{
	const struct view *view = search->view;
	struct bell *bell = &view->header->released_bell;
	const uint32_t armed = bell_arm_for_sleep(bell);
	const int r =
		turn_is_anothers(view, search->class) ? -EAGAIN : look_everywhere(search, true);
	const int64_t left = deadline - now_us();

	if (r == 0 ||
	    (r == -EAGAIN && (!search->is_at_budget || turn_is_anothers(view, search->class))) ||
	    atomic_load(&view->header->destroyed))
		return 0;
	if (room_make(search->cache, search->class, 1, search->is_at_budget ? ENOMEM : ENOSPC,
		      WAIT_FOR_RELEASE))
		return 0;
	if (left <= 0)
		return -ENOSPC;
	return sleep_with_signals(&bell->sleepers, armed,
				  MIN(left, search_request_turn(search) ? TURN_RENEWAL_MS * 1000
									: SHORTAGE_SLEEP_US),
				  callers)
		       ?: -ENOSPC;
}

static int sleep_and_search(struct search *search, int64_t deadline, const sigset_t *callers)
{
	int r;

	do {
		r = attachment_check_lost(search->cache);
		if (r < 0)
			return r;
		if (now_us() >= deadline)
			return fail(ETIMEDOUT, "cache \"%s\" stayed at its limit of %s",
				    search->cache->name, limit_label(search->cache).text);
		r = sleep_once(search, deadline, callers);
	} while (r == -ENOSPC);
	return r;
}

static void signals_restore(void *mask)
{
	pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* Returns 0 with an object, or when it is worth starting again. */
static int wait_for_release(struct search *search, int64_t deadline)
{
	sigset_t all, callers;
	int r;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &callers);
	pthread_cleanup_push(signals_restore, &callers);
	r = sleep_and_search(search, deadline, &callers);
	pthread_cleanup_pop(true);
	return r;
}

static int fail_without_waiting(slabd_cache *cache, uint32_t class)
{
	const int r = attachment_check_lost(cache);

	if (r < 0)
		return r;
	growth_request(cache, class);
	if (atomic_load(&cache->view.header->growth_refused[class]) == ENOMEM)
		return now_ms() - atomic_load(&cache->view.header->refused_ms) < REFUSAL_LASTS_MS &&
				       room_make(cache, class, 1, ENOMEM, WAIT_FOR_NOTHING)
			       ? 0
			       : fail(ENOMEM,
				      "cache \"%s\" has no free object, and there was no memory to grow it; the daemon's log says why",
				      cache->name);
	return fail(EAGAIN, "cache \"%s\" has no free object, and has been asked to grow",
		    cache->name);
}

/* Lets another class have its turn. At the end of the caller's time, it takes an object after all.
 */
static int hold_back(struct search *search, int64_t deadline)
{
	struct bell *bell = &search->view->header->released_bell;

	while (turn_is_anothers(search->view, search->class) && now_us() < deadline) {
		const uint32_t armed = bell_arm_for_sleep(bell);
		const int64_t left = deadline - now_us();

		search_request_turn(search);
		if (turn_is_anothers(search->view, search->class) && left > 0 &&
		    futex_wait_cancellably(&bell->sleepers, armed,
					   MIN(left, TURN_RENEWAL_MS * 1000)) == -EINTR)
			return -EINTR;
	}
	return 0;
}

/* The look of a caller who polls. If it finds nothing, the next release wakes the descriptor. */
static int look_and_watch(struct search *search)
{
	int r = look_everywhere(search, false);
	bool is_armed;

	if (r == 0)
		return 0;
	is_armed = watch_arm(search->cache);
	r = look_everywhere(search, true);
	if (r == 0)
		watch_wake_in(search->cache, 0);
	/* A request for growth may have been left out or refused, which nobody announces. */
	else if (search_request_turn(search) || r == -EAGAIN || !is_armed)
		watch_wake_in(search->cache, TURN_RENEWAL_MS);
	return r;
}

static int search_once(struct search *search, const struct limits *limits)
{
	slabd_cache *cache = search->cache;
	struct header *header = search->view->header;
	const enum patience patience = limits->patience;
	const uint32_t class = search->class;
	int r;

	if (atomic_load(&header->destroyed))
		return fail_destroyed(cache->name);
	if (patience == WAIT_FOR_RELEASE && hold_back(search, limits->deadline) < 0)
		return -EINTR;
	if (search->is_polling && turn_is_anothers(search->view, class)) {
		watch_arm(cache);
		search_request_turn(search);
		watch_wake_in(cache, TURN_RENEWAL_MS);
		return fail(EAGAIN, "cache \"%s\" is making room for an object of another size",
			    cache->name);
	}
	r = search->is_polling ? look_and_watch(search) : look_everywhere(search, false);
	if (r == 0)
		return 0;
	if (r == -EAGAIN)
		return patience == WAIT_FOR_NOTHING ? fail_without_waiting(cache, class)
						    : wait_for_growth(search, limits);

	atomic_store(&search->view->header->met_limit, true);
	if (room_make(cache, class, 1, ENOSPC, patience))
		return 0;
	if (patience == WAIT_FOR_RELEASE)
		return wait_for_release(search, limits->deadline);
	r = attachment_check_lost(cache);
	if (r == 0 && has_classes(&search->view->geometry))
		return fail(
			ENOSPC,
			"cache \"%s\" is at its limit of %s, with no room for an object of %" PRIu64
			"%s",
			cache->name, limit_label(cache).text, cache->classes[class].size,
			cache->options.no_reap
				? "; with no-reap, a slab keeps its class even when it is free"
				: "");
	return r ?: fail_at_limit(cache->name, cache->view.geometry.limit);
}

static int search_until(struct search *search, enum patience patience, int timeout_ms)
{
	struct limits limits = { patience, now_us() };

	if (patience == WAIT_FOR_RELEASE)
		limits.deadline = timeout_ms < 0 ? NO_DEADLINE
						 : limits.started_us + timeout_ms * INT64_C(1000);

	for (;;) {
		int r = search_once(search, &limits);

		if (r == -EINTR)
			return fail(EINTR, "a signal interrupted the wait for cache \"%s\"",
				    search->cache->name);
		if (r < 0 || search->found ||
		    (!turn_is_anothers(search->view, search->class) && take_hinted(search)))
			return r;
		if (now_us() >=
		    (limits.deadline ?: growth_deadline(search->cache, limits.started_us)))
			return attachment_check_lost(search->cache)
				       ?: fail(ETIMEDOUT, "cache \"%s\" had no free object in time",
					       search->cache->name);
	}
}

static int64_t holder_count(const json_t *holder)
{
	return field_integer(holder, "held") + field_integer(holder, "borrowed");
}

/* Adds the process that has the most objects to this thread's error, if the daemon says in time. */
static void error_name_holder(slabd_cache *cache)
{
	struct call call = { .method = "io.slabd.ListHolders",
			     .parameters = json_pack("{ss}", "name", cache->name),
			     .deadline = now_us() + NAMED_AFTER_MS * 1000 / 2,
			     .once = true };
	const json_t *most = NULL, *holder;
	json_auto_t *reply = NULL;
	char cause[ERROR_SIZE];
	size_t position;

	snprintf(cause, sizeof(cause), "%s", error_last());
	link_call(cache->daemon, &call, &reply);
	json_array_foreach(json_object_get(reply, "holders"), position, holder)
		if (holder_count(holder) > holder_count(most))
			most = holder;
	if (most)
		error_set("%s; process %" PRId64 " (%s) holds %" PRId64 " and borrows %" PRId64,
			  cause, field_integer(most, "pid"), field_string(most, "process") ?: "",
			  field_integer(most, "held"), field_integer(most, "borrowed"));
	else
		error_set("%s", cause);
}

static int failure_count(slabd_cache *cache, int r)
{
	if (r < 0)
		atomic_fetch_add(&cache->view.header->failed_acquires, 1);
	return r;
}

int search_for_object(slabd_cache *cache, uint32_t class, enum patience patience, int timeout_ms,
		      slabd_handle *ret)
{
	struct search search = {
		.cache = cache,
		.view = &cache->view,
		.class = class,
		.is_polling = patience == WAIT_FOR_NOTHING && process_state_of(cache)->is_watched,
	};
	const bool is_ordinary = !turn_is_anothers(search.view, class) &&
				 !atomic_load(&search.view->header->destroyed);
	int r = is_ordinary && take_hinted(&search) ? 0
						    : search_until(&search, patience, timeout_ms);

	/* Any failure starts a wait on the descriptor. */
	if ((r == -ENOSPC || r == -ENOMEM || r == -ETIMEDOUT) && !search.is_polling &&
	    process_state_of(cache)->is_watched && look_and_watch(&search) == 0)
		r = 0;
	if (r == 0)
		turn_end(search.view, class, wait_of(&search));
	if (r == -ETIMEDOUT && timeout_ms >= NAMED_AFTER_MS)
		error_name_holder(cache);
	*ret = search.found;
	return failure_count(cache, r);
}

static uint64_t look_and_count(struct stock_request *request)
{
	const struct search *search = container_of(request, struct search, request);
	return hints_count(search->view, request->class, request->count);
}

static int stock_ensure(slabd_cache *cache, uint32_t class, size_t count)
{
	struct search search = { { class, count, .look = look_and_count }, .view = &cache->view };
	const struct stock_request *stock = &search.request;
	uint64_t live;
	int r;

	do {
		live = atomic_load(&cache->view.header->live_objects[class]);
		r = search_stock(cache, &search.request);
	} while (r == -ENOSPC && room_make(cache, class, count - stock->found - stock->room, ENOSPC,
					   WAIT_FOR_GROWTH));

	if (r == -ENOSPC)
		return attachment_check_lost(cache)
			       ?: fail(ENOSPC,
				       "cache \"%s\" has fewer than %zu objects left below its limit of %s",
				       cache->name, count, limit_label(cache).text);
	return r == 0 ? 0
		      : growth_to(cache, class,
				  MIN(live + count - stock->found, cache->options.limit));
}

int search_ensure_stock(slabd_cache *cache, uint32_t class, size_t count)
{
	struct slabd_class_3 *use = class_use(cache, class);
	const uint32_t own =
		use && use->capacity && use->keeps && magazine_is_open(magazine_of(use))
			? magazine_held_count(use)
			: 0;

	if (atomic_load(&cache->view.header->destroyed))
		return fail_destroyed(cache->name);
	if (use && use->capacity && !own)
		magazine_flush(&cache->view, magazine_of(use), 0);
	if (own >= count || hints_count(&cache->view, class, count - own) >= count - own)
		return 0;
	return failure_count(cache, stock_ensure(cache, class, count));
}

int slabd_cache_fd(slabd_cache *cache)
{
	return attachment_ensure(cache) ?: watch_open(cache);
}
