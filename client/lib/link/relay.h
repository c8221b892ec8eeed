/*
 * A thread that sleeps on a queue's bell, and passes each ring on to an eventfd of its poller's
 * own. That serves where the queue's eventfd cannot. A queue for replies does without one. And the
 * kernel lets a file wake only 500 epoll loops through private epolls, or 100 if those loops are
 * nested.
 */
#pragma once

#include <pthread.h>

#include "proto/shm/bell.h"

/* Below 100, since a program may put one descriptor in several loops. */
#define POLLERS_WITHOUT_RELAY 64

struct relay {
	uint64_t process; /* which has the thread; 0 if there is no relay */
	pthread_t thread;
	_Atomic bool is_stopping;
	struct bell *bell;
	uint32_t first_seen;
	struct kept_fd event;
};

/* Its poller must arm the bell as a sleeper does. */
int relay_start(struct relay *relay, struct bell *bell);
/* Also for one that was never started, or was inherited. */
void relay_stop(struct relay *relay);
