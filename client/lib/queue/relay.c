#include "client/lib/queue/relay.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "client/lib/attach/fork.h"
#include "proto/shm/bell.h"
#include "proto/util/error.h"

static void *relay_run(void *argument)
{
	const struct relay *relay = argument;
	struct epoll_event edge;
	uint64_t one;

	while (kept_fd_is_ours(&relay->epoll))
		if (epoll_wait(relay->epoll.fd, &edge, 1, -1) == 1 &&
		    kept_fd_is_ours(&relay->event))
			syscall(SYS_read, relay->event.fd, &one, sizeof(one));
	return NULL;
}

int relay_start(struct relay *relay, const struct kept_fd *event)
{
	AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	AUTO_CLOSE int event_fd = bell_event_fd_make();
	sigset_t all, previous;

	if (epoll_fd < 0 || event_fd < 0 || kept_fd_mark(epoll_fd) < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, event->fd,
		      &(struct epoll_event){ .events = EPOLLOUT | EPOLLET }) < 0)
		return fail_system("cannot make a queue's descriptor");
	relay->epoll = kept_fd_make(epoll_fd);
	relay->event = kept_fd_make(event_fd);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	errno = pthread_create(&relay->thread, NULL, relay_run, relay);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (errno)
		return fail_system("cannot start a thread for a queue's descriptor");
	relay->process = process_identity();
	take_fd(&epoll_fd);
	take_fd(&event_fd);
	return 0;
}

void relay_stop(struct relay *relay)
{
	if (!relay->process)
		return;
	if (relay->process == process_identity()) {
		pthread_cancel(relay->thread);
		pthread_join(relay->thread, NULL);
	}
	kept_fd_close(&relay->epoll);
	kept_fd_close(&relay->event);
	relay->process = 0;
}
