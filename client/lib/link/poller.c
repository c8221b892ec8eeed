#include "client/lib/link/poller.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "client/lib/link/cancel.h"
#include "proto/util/error.h"

static int event_fd_watch(int epoll_fd, int operation, int event_fd)
{
	struct epoll_event edges = { .events = EPOLLOUT | EPOLLET, .data.fd = event_fd };

	return epoll_ctl(epoll_fd, operation, event_fd, &edges);
}

static int timer_start(int fd, int64_t first_us)
{
	const struct itimerspec times = { .it_interval = { CHECK_INTERVAL_MS / 1000 },
					  .it_value = { first_us / 1000000,
							first_us % 1000000 * 1000 } };

	return timerfd_settime(fd, 0, &times, NULL);
}

static const struct kept_fd *source_of(const struct poller *poller, const struct kept_fd *event)
{
	return poller->relay.process ? &poller->relay.event : event;
}

static int epoll_open(struct poller *poller, const struct kept_fd *event)
{
	/* These come first, since the new descriptors may get the numbers of any that were closed.
	 */
	const bool replaces = poller->epoll_fd >= 0 && kept_fd_is_ours(&poller->epoll);
	const bool has_timer = poller->epoll_fd >= 0 && kept_fd_is_ours(&poller->timer);
	AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	AUTO_CLOSE int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	struct epoll_event expiry = { .events = EPOLLIN, .data.fd = timer_fd };

	if (epoll_fd < 0 || timer_fd < 0 || kept_fd_mark(epoll_fd) < 0 ||
	    kept_fd_mark(timer_fd) < 0 ||
	    timer_start(timer_fd, CHECK_INTERVAL_MS * INT64_C(1000)) < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, timer_fd, &expiry) < 0 ||
	    (event && event_fd_watch(epoll_fd, EPOLL_CTL_ADD, event->fd) < 0) ||
	    (replaces && dup3(epoll_fd, poller->epoll_fd, O_CLOEXEC) < 0))
		return fail_system("cannot make a descriptor to poll");

	if (has_timer)
		close(poller->timer.fd);
	poller->timer = kept_fd_make(take_fd(&timer_fd));
	poller->epoll = kept_fd_make(replaces ? poller->epoll_fd : take_fd(&epoll_fd));
	poller->epoll_fd = poller->epoll.fd;
	return 0;
}

int poller_open(struct poller *poller, const struct kept_fd *event,
		const struct relay_source *relayed)
{
	NO_CANCELLATION;
	int r;

	relay_stop(&poller->relay);
	r = relayed ? relay_start(&poller->relay, relayed) : 0;
	if (r == 0)
		r = epoll_open(poller, source_of(poller, event));
	if (r < 0)
		relay_stop(&poller->relay);
	return r;
}

int poller_add_event(const struct poller *poller, const struct kept_fd *event)
{
	return kept_fd_is_ours(&poller->epoll) &&
			       event_fd_watch(poller->epoll_fd, EPOLL_CTL_ADD, event->fd) < 0
		       ? fail_system("cannot watch a cache")
		       : 0;
}

void poller_close(struct poller *poller)
{
	NO_CANCELLATION;

	if (poller->epoll_fd < 0)
		return;
	kept_fd_close(&poller->epoll);
	kept_fd_close(&poller->timer);
	relay_stop(&poller->relay);
}

void poller_drain(const struct poller *poller)
{
	NO_CANCELLATION;
	struct epoll_event events[2];
	const int count = kept_fd_is_ours(&poller->epoll)
				  ? epoll_wait(poller->epoll_fd, events, ARRAY_SIZE(events), 0)
				  : 0;
	uint64_t expiries;

	for (int i = 0; i < count; i++)
		if (events[i].data.fd == poller->timer.fd && kept_fd_is_ours(&poller->timer) &&
		    read(poller->timer.fd, &expiries, sizeof(expiries)) < 0)
			return; /* another thread has read it */
}

/* A change to a watch reports the descriptor's present state as an edge, and it is always writable.
 */
void poller_make_readable(const struct poller *poller, const struct kept_fd *event)
{
	event = source_of(poller, event);
	if (kept_fd_is_ours(&poller->epoll) && kept_fd_is_ours(event))
		event_fd_watch(poller->epoll_fd, EPOLL_CTL_MOD, event->fd);
}

void poller_expire_in(const struct poller *poller, int64_t time_us)
{
	if (kept_fd_is_ours(&poller->timer))
		timer_start(poller->timer.fd, time_us);
}
