/*
 * The kernel lets a file wake only 500 epoll loops through private epolls, or 100 if those loops
 * are nested. It sets no limit on epolls that are waited on directly. So a queue's later pollers
 * each have a thread that waits for the queue's eventfd, and passes its edges on to one of their
 * own.
 */
#pragma once

#include <pthread.h>

#include "proto/util/fd.h"

/* Below 100, since a program may put one descriptor in several loops. */
#define POLLERS_WITHOUT_RELAY 64

struct relay {
	uint64_t process; /* which has the thread; 0 if there is no relay */
	pthread_t thread;
	struct kept_fd epoll, event;
};

int relay_start(struct relay *relay, const struct kept_fd *event);
/* Also for one that was never started, or was inherited. */
void relay_stop(struct relay *relay);
