#include "client/lib/alloc/watch.h"

#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"

#define FETCH_TIMEOUT_US 20000
#define FETCH_INTERVAL_US 500000
/* While the daemon is away, releases try to reach it no more often than this. */
#define WAKE_RETRY_US 10000

bool watch_wake_pollers(const struct view *view)
{
	slabd_cache *cache = container_of(view, slabd_cache, view);
	_Atomic int64_t *due_us = &process_state_of(cache)->next_wake_us;
	const int64_t now = now_us();

	if (now < *due_us)
		return false;
	if (link_notify(cache->daemon, "io.slabd.WakeWatchers", attachment_parameters(cache)))
		return true;
	*due_us = now + WAKE_RETRY_US;
	return false;
}

static int event_take(const json_t *reply, struct inbox *inbox, void *context)
{
	int *fd = inbox_fd_for("event_fd", reply, inbox);
	struct kept_fd *event = context;

	if (!fd)
		return -EBADMSG;
	*event = kept_fd_make(take_fd(fd));
	return 0;
}

/* With the lock held. Each daemon has an eventfd of its own. */
static void event_fetch(slabd_cache *cache, uint32_t opener)
{
	struct watch *watch = &cache->watch;
	struct kept_fd event = { .fd = -1 };
	struct call call = { .method = "io.slabd.WatchCache",
			     .parameters = attachment_parameters(cache),
			     .deadline = now_us() + FETCH_TIMEOUT_US,
			     .once = true,
			     .use_fds = event_take,
			     .context = &event };
	const int r =
		link_call(cache->daemon, &call, NULL) ?: poller_add_event(&watch->poller, &event);

	kept_fd_close(r < 0 ? &event : &watch->event);
	if (r == 0) {
		watch->event = event;
		watch->opener = opener;
	}
}

int watch_open(slabd_cache *cache)
{
	NO_CANCELLATION;
	struct process_state *state = process_state_of(cache);
	int r = 0;

	pthread_mutex_lock(&state->watching);
	if (!state->is_watched) {
		cache->watch.opener = 0;
		r = poller_open(&cache->watch.poller, NULL, NULL);
		if (r == 0)
			watch_wake_in(cache, 0);
		state->is_watched = r == 0;
	}
	pthread_mutex_unlock(&state->watching);
	return r ?: cache->watch.poller.epoll_fd;
}

bool watch_arm(slabd_cache *cache)
{
	NO_CANCELLATION;
	struct process_state *state = process_state_of(cache);
	const uint32_t opener = atomic_load(&cache->view.header->openers);

	if (cache->watch.opener != opener && turn_take(&state->next_fetch_us, FETCH_INTERVAL_US)) {
		pthread_mutex_lock(&state->watching);
		event_fetch(cache, opener);
		pthread_mutex_unlock(&state->watching);
	}
	poller_drain(&cache->watch.poller);
	if (cache->watch.opener != opener)
		return false;
	bell_arm_for_poll(&cache->view.header->released_bell);
	return true;
}

/* A timer that is set to 0 would stop. */
void watch_wake_in(slabd_cache *cache, int64_t time_ms)
{
	poller_expire_in(&cache->watch.poller, time_ms * 1000 + 1);
}

void watch_close(slabd_cache *cache)
{
	NO_CANCELLATION;

	poller_close(&cache->watch.poller);
	kept_fd_close(&cache->watch.event);
}
