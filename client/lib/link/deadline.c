#include "client/lib/link/deadline.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "client/lib/attach/mapping.h"
#include "proto/util/error.h"

/* A sleep takes no more than this part of a deadline, which leaves the rest for a late wake-up. */
#define SLEEPS_A_DEADLINE 4

struct deadline {
	struct deadline_terms terms; /* with no cache, it is not running */
	slabd_handle handle;
	pthread_t thread;
	int64_t due_ms;
	int timer;
};

/* A fork wipes this, as it does the timers. */
static struct deadlines {
	pthread_mutex_t lock;
	int made, end; /* none from `end` on is running */
	struct deadline list[DEADLINES_MAX];
} * all;

_Atomic bool deadlines_are_used;

static void deadlines_map(void)
{
	struct deadlines *mapped = map_private(sizeof(*all));

	if (mapped && madvise(mapped, sizeof(*all), MADV_WIPEONFORK) == 0) {
		all = mapped;
		deadlines_are_used = true;
	}
}

/* With the lock held, as for all that follow. 0 stops the timer. */
static void timer_set(struct deadline *deadline, int timeout_ms)
{
	const struct itimerspec time = { .it_value = { timeout_ms / 1000,
						       timeout_ms % 1000 * 1000000L } };
	_Atomic uint64_t *published = deadline->terms.published;
	int64_t first_ms = 0;

	deadline->due_ms = now_ms() + timeout_ms;
	if (!timeout_ms)
		deadline->terms = (struct deadline_terms){ 0 };
	syscall(SYS_timer_settime, deadline->timer, 0, &time, NULL);
	while (all->end && !all->list[all->end - 1].terms.cache)
		all->end--;
	for (const struct deadline *other = all->list; other < all->list + all->end; other++)
		if (other->terms.published == published && (!first_ms || other->due_ms < first_ms))
			first_ms = other->due_ms;
	atomic_store(published, first_ms);
}

int deadline_check_process(void)
{
	if (getpid() != 1)
		return 0;
	return fail(
		EPERM,
		"a deadline cannot kill the first process of a container; run this program under an init, as \"docker run --init\" does");
}

/* Returns the number of a timer that is not running. */
static int timer_find(void)
{
	struct sigevent killing = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };

	for (int number = 0; number < all->made; number++)
		if (!all->list[number].terms.cache)
			return number;
	if (all->made == DEADLINES_MAX)
		return fail(
			ENOBUFS,
			"this process already holds %d messages that have a deadline, which is the limit",
			DEADLINES_MAX);
	if (deadline_check_process() < 0)
		return -EPERM;
	if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &killing, &all->list[all->made].timer) < 0)
		return fail(ENOBUFS, "cannot make a timer for a deadline (see ulimit -i): %m");
	return all->made++;
}

int deadline_start(const struct deadline_terms *terms)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int number;

	pthread_once(&once, deadlines_map);
	if (!all)
		return fail_memory();
	pthread_mutex_lock(&all->lock);
	number = timer_find();
	if (number >= 0) {
		struct deadline *deadline = &all->list[number];

		*deadline = (struct deadline){ *terms, .thread = pthread_self(),
					       .timer = deadline->timer };
		all->end = MAX(all->end, number + 1);
		timer_set(deadline, terms->timeout_ms);
	}
	pthread_mutex_unlock(&all->lock);
	return number;
}

void deadline_assign(int number, slabd_handle handle)
{
	pthread_mutex_lock(&all->lock);
	all->list[number].handle = handle;
	if (!handle)
		timer_set(&all->list[number], 0);
	pthread_mutex_unlock(&all->lock);
}

static void deadline_change(const slabd_cache *cache, slabd_handle handle, bool stop)
{
	pthread_mutex_lock(&all->lock);
	for (struct deadline *deadline = all->list; deadline < all->list + all->end; deadline++) {
		if (deadline->terms.cache == cache && deadline->handle == handle && handle) {
			deadline->thread = pthread_self();
			timer_set(deadline, stop ? 0 : deadline->terms.timeout_ms);
		}
	}
	pthread_mutex_unlock(&all->lock);
}

void deadline_extend(const slabd_cache *cache, slabd_handle handle)
{
	if (deadlines_are_used)
		deadline_change(cache, handle, false);
}

void deadline_stop(const slabd_cache *cache, slabd_handle handle)
{
	if (deadlines_are_used)
		deadline_change(cache, handle, true);
}

void deadlines_cancel(const slabd_cache *cache, const slabd_queue *queue)
{
	if (!deadlines_are_used)
		return;
	pthread_mutex_lock(&all->lock);
	for (struct deadline *deadline = all->list; deadline < all->list + all->end; deadline++)
		if (deadline->terms.cache == cache && (!queue || deadline->terms.queue == queue) &&
		    deadline->handle)
			timer_set(deadline, 0);
	pthread_mutex_unlock(&all->lock);
}

int64_t deadlines_restart(int64_t sleep_us)
{
	const int saved_errno = errno;

	if (!deadlines_are_used)
		return sleep_us;
	pthread_mutex_lock(&all->lock);
	for (struct deadline *deadline = all->list; deadline < all->list + all->end; deadline++) {
		if (deadline->terms.cache && pthread_equal(deadline->thread, pthread_self())) {
			sleep_us = MIN(sleep_us, deadline->terms.timeout_ms * INT64_C(1000) /
							 SLEEPS_A_DEADLINE);
			timer_set(deadline, deadline->terms.timeout_ms);
		}
	}
	pthread_mutex_unlock(&all->lock);
	errno = saved_errno;
	return sleep_us;
}
