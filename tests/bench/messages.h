/*
 * main() for each way of passing messages between two processes: "PEER WORKLOAD DIVISOR". A peer
 * includes this and defines the four functions. Each message is made, numbered, checked and freed.
 */
#pragma once

#include <string.h>
#include <sys/epoll.h>

#include "tests/bench/harness.h"
#include "tests/bench/kill.h"

#define MESSAGE_SIZE (workload.size ?: 256)
#define QUEUE_DEPTH (workload.depth ?: 256)
#define BATCH_MAX 32
/* Worker 0 sends on channel 0, and worker 1 answers on channel 1. */
#define CHANNELS 2

enum waiting {
	SLEEPING,
	SPINNING,
	IN_EPOLL,
};

enum victim {
	NOBODY,
	SENDER,
	RECEIVER,
};

static const struct workload {
	const char *name;
	size_t count, batch;
	enum waiting waiting;
	bool round_trip, redelivery;
	unsigned max_readers; /* of a broadcast; otherwise 0 */
	unsigned size, depth; /* if not the usual ones */
	enum victim victim;
	/* These are only for slabd. */
	bool clones;
	size_t meta_size;
	unsigned askers; /* queues for replies, which the asking side uses in turn */
} workloads[] = {
	{ "stream", 400000, 1, SLEEPING },
	{ "stream-spinning", 1000000, 1, SPINNING },
	{ "stream-64", 1000000, 1, SPINNING, .size = 64 },
	{ "stream-redelivery", 1000000, 1, SPINNING, .redelivery = true },
	{ "stream-clones", 1000000, 1, SPINNING, .clones = true },
	{ "stream-metadata", 1000000, 1, SPINNING, .meta_size = 48 },
	{ "request", 4000, 1, SLEEPING, .round_trip = true, .askers = 1 },
	{ "request-1000", 8000, 1, SLEEPING, .round_trip = true, .askers = 1000 },
	{ "batches", 1600000, BATCH_MAX, SLEEPING },
	{ "batches-32-deep", 1600000, BATCH_MAX, SLEEPING, .depth = 32 },
	{ "batches-spinning", 3200000, BATCH_MAX, SPINNING },
	{ "round-trip", 4000, 1, SLEEPING, .round_trip = true },
	{ "round-trip-epoll", 4000, 1, IN_EPOLL, .round_trip = true },
	{ "round-trip-spinning", 100000, 1, SPINNING, .round_trip = true },
	{ "round-trip-64", 100000, 1, SPINNING, .round_trip = true, .size = 64 },
	{ "kill-sender", 0, 1, SLEEPING, .redelivery = true, .victim = SENDER },
	{ "kill-receiver", 0, 1, SLEEPING, .redelivery = true, .victim = RECEIVER },
	{ "broadcast", 400000, 1, SPINNING, .max_readers = 16 },
	{ "broadcast-1024", 400000, 1, SPINNING, .max_readers = 1024 },
};

static struct workload workload;

/* Before the workers start, and then in each. */
static void peer_create(void);
static void peer_enter(int worker);
/* Sends `count` messages, numbered from `first`. */
static void peer_produce(int channel, uint64_t first, size_t count);
/* Waits for a message, takes up to `most`, and returns how many. */
static size_t peer_consume(int channel, uint64_t first, size_t most);

static inline void message_number(void *data, uint64_t number)
{
	*(uint64_t *)data = number;
}

static inline void message_check(const void *data, uint64_t number)
{
	if (workload.victim)
		kill_trial_note(*(const uint64_t *)data);
	else
		CHECK(*(const uint64_t *)data == number);
}

/* A worker waits for one descriptor only. */
static inline void await_in_epoll(int fd)
{
	static int epoll_fd = -1;
	struct epoll_event event = { .events = EPOLLIN };

	if (epoll_fd < 0) {
		epoll_fd = epoll_create1(0);
		CHECK(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0);
	}
	CHECK(epoll_wait(epoll_fd, &event, 1, -1) == 1);
}

static void pass_messages(int worker, size_t count)
{
	for (uint64_t number = 0; number < count;) {
		const size_t batch =
			count - number < workload.batch ? count - number : workload.batch;

		if (worker == 0) {
			peer_produce(0, number, batch);
			number += workload.round_trip ? peer_consume(1, number, 1) : batch;
		} else {
			number += peer_consume(0, number, batch);
			if (workload.round_trip)
				peer_produce(1, number - 1, 1);
		}
	}
}

static void *work(void *argument)
{
	const int worker = *(const int *)argument;

	pin(worker);
	peer_enter(worker);
	meet();
	pass_messages(worker, workload.count / 5);
	harness_begin(worker, true);
	pass_messages(worker, workload.count);
	harness_end(worker, true);
	return NULL;
}

static void work_until_killed(int worker)
{
	pin(worker);
	peer_enter(worker);
	if (worker == 1)
		for (;;)
			peer_consume(0, 0, 1);
	for (; trial->sent < TRIAL_MESSAGES; trial->sent++)
		peer_produce(0, trial->sent, 1);
	pause();
}

int main(int argc, char **argv)
{
	for (size_t i = 0; argc == 3 && i < sizeof(workloads) / sizeof(*workloads); i++)
		if (strcmp(workloads[i].name, argv[1]) == 0)
			workload = workloads[i];
	if (!workload.name)
		errx(2, "usage: PEER WORKLOAD DIVISOR");
	workload.count /= strtoul(argv[2], NULL, 10);
	harness_start();
	peer_create();
	if (workload.victim)
		return kill_trial(work_until_killed, workload.victim == RECEIVER);
	return harness_run(work, 2, false, workload.count);
}
