#include "client/lib/alloc/growth.h"

#include <stdio.h>

#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"

#define PAUSE_US 10000
#define PAUSE_MAX_US 500000
#define FOLLOWERS_A_PAUSE 4
#define REQUEST_INTERVAL_US 1000
#define REFUSED_REQUEST_INTERVAL_US 20000
#define RESERVE_WORDS_READ 65536

/* With no number of objects, the daemon decides. With `ahead`, it may decline. */
static json_t *grow_parameters(const slabd_cache *cache, uint32_t class, uint64_t objects,
			       bool ahead)
{
	json_auto_t *id = id_to_json(cache->id), *peer = id_to_json(cache->peer);

	return json_pack("{ss sO sO so* sI sb}", "name", cache->name, "id", id, "peer", peer,
			 "objects", objects ? count_to_json(objects) : NULL, "size",
			 (json_int_t)cache->classes[class].size, "ahead", ahead);
}

void growth_notify(slabd_cache *cache, uint32_t class, uint32_t objects_ahead)
{
	link_notify(cache->daemon, "io.slabd.Grow",
		    grow_parameters(cache, class, objects_ahead, objects_ahead));
}

static int growth_call(slabd_cache *cache, uint32_t class, uint64_t objects, struct call *call)
{
	call->method = "io.slabd.Grow";
	call->parameters = grow_parameters(cache, class, objects, false);
	return link_call(cache->daemon, call, NULL);
}

/* A daemon that is away reads them when it is back, so a failure is none of the caller's. */
void growth_report_reserves(slabd_cache *cache)
{
	struct call call = { .method = "io.slabd.Grow",
			     .parameters = grow_parameters(cache, 0, 0, true),
			     .once = true };
	char error[ERROR_SIZE];

	snprintf(error, sizeof(error), "%s", error_last());
	link_call(cache->daemon, &call, NULL);
	error_set("%s", error);
}

void growth_request(slabd_cache *cache, uint32_t class)
{
	const bool was_refused = atomic_load(&cache->view.header->growth_refused[class]);

	if (turn_take(&process_state_of(cache)->growth.next_request_us[class],
		      was_refused ? REFUSED_REQUEST_INTERVAL_US : REQUEST_INTERVAL_US))
		growth_notify(cache, class, 0);
}

/* Other threads' magazines can push a refill past the reserve while the load is within it. */
static bool reserve_has_room(const struct view *view)
{
	const uint32_t reserve = has_classes(&view->geometry)
					 ? 0
					 : atomic_load(&view->header->reserves[0]),
		       opened = view->opened;
	const uint32_t end = MIN(reserve, opened);

	for (uint32_t index = end - MIN(end, RESERVE_WORDS_READ); index < end; index++)
		if (state_of(word_peek(&view->words[index])) == FREE)
			return true;
	return false;
}

/* Refills take the lowest objects first, so few are left once one has reached the mark. */
void growth_look_ahead(slabd_cache *cache, uint32_t class, uint32_t index)
{
	_Atomic uint32_t *mark = &cache->view.header->grow_marks[class];
	const uint32_t seen = atomic_load(mark);

	if (seen != NO_GROW_MARK && index >= seen && !reserve_has_room(&cache->view) &&
	    atomic_exchange(mark, NO_GROW_MARK) != NO_GROW_MARK)
		growth_notify(cache, class, 0);
}

int64_t growth_deadline(slabd_cache *cache, int64_t started_us)
{
	const int64_t progress_us = process_state_of(cache)->growth.progress_us;

	return MAX(started_us, progress_us) + link_timeout_us(cache->daemon);
}

int growth_to(slabd_cache *cache, uint32_t class, uint64_t objects)
{
	return growth_call(cache, class, objects, &(struct call){ 0 });
}

static int64_t wait_deadline(slabd_cache *cache, const struct growth_wait *wait)
{
	return wait->deadline ?: growth_deadline(cache, wait->started_us);
}

static void round_end(void *context)
{
	struct shared_growth *shared = context;

	atomic_fetch_add(&shared->round, 1);
	futex_wake_all(&shared->round);
}

static int round_ask(slabd_cache *cache, uint32_t round, const struct growth_wait *wait)
{
	struct shared_growth *shared = &process_state_of(cache)->growth;
	struct call call = {
		.deadline = wait->deadline,
		.progress_us = &shared->progress_us,
		.give_up = wait->give_up,
		.context = wait->context,
		.interruptible = wait->interruptible,
	};
	const int r = growth_call(cache, wait->class, 0, &call);

	/*
	 * A timeout, a signal or an object found concerns only this thread, so a waiting one asks
	 * next.
	 */
	if (r == 0 || r == -ECANCELED || r == -EINTR || r == -ETIMEDOUT)
		return r;
	pthread_mutex_lock(&shared->lock);
	shared->failed_round = round;
	shared->failed_class = wait->class;
	shared->error = r;
	snprintf(shared->sentence, sizeof(shared->sentence), "%s", error_last());
	pthread_mutex_unlock(&shared->lock);
	return r;
}

static int round_lead(slabd_cache *cache, uint32_t round, const struct growth_wait *wait)
{
	int r;

	pthread_cleanup_push(round_end, &process_state_of(cache)->growth);
	r = round_ask(cache, round, wait);
	pthread_cleanup_pop(true);
	return r;
}

/*
 * A follower wakes now and then to look for a released object. The more that were waiting when it
 * came, the less often, or thousands of them would leave the daemon no CPU to grow with.
 */
static int round_await_end(slabd_cache *cache, uint32_t round, const struct growth_wait *wait,
			   int64_t others)
{
	const int64_t pause_us = MIN(PAUSE_US * (1 + others / FOLLOWERS_A_PAUSE), PAUSE_MAX_US);
	struct shared_growth *shared = &process_state_of(cache)->growth;
	int r = 0;

	while (atomic_load(&shared->round) == round) {
		const int64_t left = MIN(wait_deadline(cache, wait) - now_us(), pause_us);

		if (left <= 0)
			return fail(ETIMEDOUT, "the slabd daemon did not grow cache \"%s\" in time",
				    cache->name);
		if (!wait->interruptible)
			futex_wait(&shared->round, round, deadlines_note_wait(left));
		else if (futex_wait_cancellably(&shared->round, round, left) == -EINTR)
			return -EINTR;
		if (wait->give_up(wait->context))
			return -ECANCELED;
	}
	pthread_mutex_lock(&shared->lock);
	if (shared->failed_round == round && shared->failed_class == wait->class)
		r = fail(-shared->error, "%s", shared->sentence);
	pthread_mutex_unlock(&shared->lock);
	return r;
}

static void round_leave(void *context)
{
	struct shared_growth *shared = context;

	atomic_fetch_sub(&shared->followers, 1);
}

static int round_follow(slabd_cache *cache, uint32_t round, const struct growth_wait *wait)
{
	struct shared_growth *shared = &process_state_of(cache)->growth;
	const int64_t others = atomic_fetch_add(&shared->followers, 1);
	int r;

	pthread_cleanup_push(round_leave, shared);
	r = round_await_end(cache, round, wait, others);
	pthread_cleanup_pop(true);
	return r;
}

int growth_await(slabd_cache *cache, const struct growth_wait *wait)
{
	const uint32_t before = atomic_fetch_or(&process_state_of(cache)->growth.round, 1);

	return before & 1 ? round_follow(cache, before, wait) : round_lead(cache, before | 1, wait);
}
