/*
 * The descriptor that slabd_queue_fd() and slabd_cache_fd() give. It is a private epoll, which
 * becomes readable at each edge of a bell's eventfd and once a second, and stays so until it is
 * drained.
 */
#pragma once

#include <stdatomic.h>

#include "client/lib/link/relay.h"

/* How often a waiter checks that its cache has not been lost, since nobody could tell it. */
#define CHECK_INTERVAL_MS 1000

struct poller {
	_Atomic int epoll_fd; /* -1 until it is asked for */
	struct kept_fd epoll, timer;
	struct relay relay;
};

/*
 * If it is open already, as in a forked child, a new epoll takes its place under the same number.
 * With a source, it has a relay of that, and does without the eventfd.
 */
int poller_open(struct poller *poller, const struct kept_fd *event,
		const struct relay_source *relayed);
/* For one that was opened with none, or whose eventfd is never signalled again. */
int poller_add_event(const struct poller *poller, const struct kept_fd *event);
void poller_close(struct poller *poller);
void poller_drain(const struct poller *poller);
/* Brings its next tick forward. */
void poller_expire_in(const struct poller *poller, int64_t time_us);
void poller_make_readable(const struct poller *poller, const struct kept_fd *event);
