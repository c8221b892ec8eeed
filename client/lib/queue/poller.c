#include "client/lib/queue/poller.h"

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

int poller_open(struct poller *poller, int event_fd)
{
	NO_CANCELLATION;
	const struct timespec interval = { .tv_sec = CHECK_INTERVAL_MS / 1000 };
	AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	AUTO_CLOSE int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	struct epoll_event expiry = { .events = EPOLLIN, .data.fd = timer_fd };
	const int old_fd = poller->epoll_fd;

	if (epoll_fd < 0 || timer_fd < 0 ||
	    timerfd_settime(timer_fd, 0,
			    &(struct itimerspec){ .it_interval = interval, .it_value = interval },
			    NULL) < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, timer_fd, &expiry) < 0 ||
	    event_fd_watch(epoll_fd, EPOLL_CTL_ADD, event_fd) < 0 ||
	    (old_fd >= 0 && dup3(epoll_fd, old_fd, O_CLOEXEC) < 0))
		return fail_system("cannot make a queue's descriptor");

	if (old_fd >= 0)
		close(poller->timer_fd);
	poller->timer_fd = take_fd(&timer_fd);
	if (old_fd < 0)
		poller->epoll_fd = take_fd(&epoll_fd);
	return 0;
}

void poller_close(struct poller *poller)
{
	NO_CANCELLATION;

	if (poller->epoll_fd < 0)
		return;
	close(poller->epoll_fd);
	close(poller->timer_fd);
}

void poller_drain(const struct poller *poller)
{
	NO_CANCELLATION;
	struct epoll_event events[2];
	const int count = epoll_wait(poller->epoll_fd, events, ARRAY_SIZE(events), 0);
	uint64_t expiries;

	for (int i = 0; i < count; i++)
		if (events[i].data.fd == poller->timer_fd &&
		    read(poller->timer_fd, &expiries, sizeof(expiries)) < 0)
			return; /* another thread has read it */
}

/*
 * A change to a watch reports the descriptor's present state as an edge, and it is always writable.
 */
void poller_make_readable(const struct poller *poller, int event_fd)
{
	event_fd_watch(poller->epoll_fd, EPOLL_CTL_MOD, event_fd);
}
