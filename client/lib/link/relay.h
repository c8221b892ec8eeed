/*
 * A thread that sleeps on a queue's bell, and passes each ring on to an eventfd of its poller's
 * own. That serves where the queue's eventfd cannot. A queue for replies does without one. It wakes
 * all who watch it, where one receiver of a work queue would do. And the kernel lets a file wake
 * only 500 epoll loops through private epolls, or 100 if those loops are nested.
 */
#pragma once

#include <pthread.h>

#include "proto/shm/queue/ring.h"

/* Below 100, since a program may put one descriptor in several loops. */
#define POLLERS_WITHOUT_RELAY 64
#define RECEIVERS_WITHOUT_RELAY 2

struct relay_source {
	struct bell *bell;
	const struct queue_view *crew_of; /* the work queue, if the relay is one of its crew */
};

struct relay {
	uint64_t process; /* which has the thread; 0 if there is no relay */
	pthread_t thread;
	_Atomic bool is_stopping;
	_Atomic uint32_t is_wanted; /* a futex; in a crew, whether its poller waits */
	struct relay_source source;
	uint32_t first_seen;
	struct kept_fd event;
};

int relay_start(struct relay *relay, const struct relay_source *source);
/* In place of arming the bell. */
void relay_arm(struct relay *relay);
/* Also for one that was never started, or was inherited. */
void relay_stop(struct relay *relay);
