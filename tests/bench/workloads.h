/*
 * main() for each peer, in C or C++. "PEER WORKLOAD DIVISOR" prints nanoseconds: for an object, and
 * for a cache line between two workers that have many objects out, before and after that.
 */
#pragma once

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/bench/distance.h"
#include "tests/bench/peer.h"

#define FRAME_1080P 3110400

static const struct workload workloads[] = {
	{ "pair", CHURN, 256, 1, 2000000, 1, false },
	{ "page", CHURN, 4096, 1, 2000000, 1, false },
	{ "burst", CHURN, 256, 200, 2000000, 1, false },
	{ "page-burst", CHURN, 4096, 200, 1000000, 1, false },
	{ "bulk", BULK, 256, 200, 2000000, 1, false },
	{ "deep-burst", CHURN, 256, 100000, 1000000, 1, false },
	{ "pair-2-processes", CHURN, 256, 1, 2000000, 2, false },
	{ "burst-2-processes", CHURN, 256, 200, 2000000, 2, false },
	{ "pair-2-threads", CHURN, 256, 1, 2000000, 2, true },
	{ "burst-2-threads", CHURN, 256, 200, 2000000, 2, true },
	{ "hand-off", SEND, 256, RING_SLOTS, 1000000, 2, false },
	{ "fan-out", SEND, 3 << 20, 16, 200000, 3, false },
	{ "cold-growth", GROW, 4096, 1 << 18, 1 << 18, 1, false },
	{ "nearly-full-100k", NEARLY_FULL, 8, 100000, 200000, 1, false },
	{ "nearly-full-1m", NEARLY_FULL, 8, 1000000, 200000, 1, false },
	{ "pipeline", SEND_FRAMES, FRAME_1080P, 4, 2000, 3, false },
};

static inline void touch(const struct item *item)
{
	*(volatile char *)item->data = 1;
}

static void churn(struct item *items, size_t count)
{
	const size_t depth = workload.depth;

	if (depth == 1) {
		for (struct item item; count; count--) {
			peer_acquire(&item);
			touch(&item);
			peer_release(&item);
		}
	}
	for (size_t done = 0; done < count; done += depth) {
		for (size_t i = 0; i < depth; i++) {
			peer_acquire(&items[i]);
			touch(&items[i]);
		}
		for (size_t i = 0; i < depth && workload.kind != GROW; i++)
			peer_release(&items[i]);
	}
}

/* Lets go of 900 at random, which is more than any thread cache holds, and takes as many again. */
static __attribute__((noinline)) void churn_nearly_full(struct item *items, size_t count)
{
	const size_t held = workload.depth / 100 * 99, batch = 900;

	for (size_t done = 0; done < count; done += batch) {
		for (size_t left = held; left > held - batch; left--) {
			struct item *chosen = &items[(size_t)random() % left];

			peer_release(chosen);
			*chosen = items[left - 1];
		}
		for (size_t i = held - batch; i < held; i++) {
			peer_acquire(&items[i]);
			touch(&items[i]);
		}
	}
}

static void churn_in_bulk(struct item *items, size_t count)
{
#ifdef PEER_HAS_BULK
	const size_t depth = workload.depth;

	for (size_t done = 0; done < count; done += depth) {
		peer_acquire_bulk(items, depth);
		for (size_t i = 0; i < depth; i++)
			touch(&items[i]);
		peer_release_bulk(items, depth);
	}
#else
	errx(1, "no bulk calls");
#endif
}

static void send_or_receive(int worker, size_t count)
{
#ifdef PEER_SENDS
	const size_t used = workload.kind == SEND_FRAMES ? workload.size : 1;

	for (size_t number = 0; number < count; number++) {
		struct item item;

		if (worker == 0) {
			peer_acquire(&item);
			memset(item.data, (char)number, used);
			peer_send(&item);
		} else {
			peer_receive(worker, &item);
			CHECK(*(char *)item.data == (char)number &&
			      (used == 1 || !memchr(item.data, (char)~number, used)));
			peer_release(&item);
		}
	}
#else
	errx(1, "no hand-off");
#endif
}

static void run(int worker, struct item *items, size_t count)
{
	if (workload.kind == BULK)
		churn_in_bulk(items, count);
	else if (workload.kind == NEARLY_FULL)
		churn_nearly_full(items, count);
	else if (workload.kind >= SEND)
		send_or_receive(worker, count);
	else
		churn(items, count);
}

/* As it was at the start, before a worker or a peer narrowed it. */
static cpu_set_t allowed;

static void pin(int worker)
{
	cpu_set_t chosen;

	CPU_ZERO(&chosen);
	worker %= CPU_COUNT(&allowed);
	for (int cpu = 0; worker >= 0; cpu++)
		if (CPU_ISSET(cpu, &allowed) && worker-- == 0)
			CPU_SET(cpu, &chosen);
	CHECK(sched_setaffinity(0, sizeof(chosen), &chosen) == 0);
}

static void meet(int meeting)
{
	__atomic_add_fetch(&shared->arrivals, 1, __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&shared->arrivals, __ATOMIC_SEQ_CST) < meeting * workload.workers)
		sched_yield();
}

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void time_a_line(int worker, double *ret)
{
	const double started = now_ns();

	if (workload.workers != 2 || workload.depth == 1)
		return;
	rally(&shared->ball, worker);
	if (worker == 0)
		*ret = (now_ns() - started) / RALLY_STROKES;
}

static void *work(void *argument)
{
	const int worker = *(const int *)argument;
	struct item *items = (struct item *)malloc(workload.depth * sizeof(*items));
	double started;

	CHECK(items);
	memset((void *)items, 1, workload.depth * sizeof(*items));
	pin(worker);
	peer_enter(worker);
	meet(1);
	for (size_t i = 0; workload.kind == NEARLY_FULL && i < workload.depth / 100 * 99; i++)
		peer_acquire(&items[i]);
	if (workload.kind != GROW)
		run(worker, items, workload.count / 5);
	meet(2);
	time_a_line(worker, &shared->line_before);
	started = now_ns();
	run(worker, items, workload.count);
	shared->nanoseconds[worker] = now_ns() - started;
	meet(3);
	time_a_line(worker, &shared->line_after);
	free(items);
	return NULL;
}

static void choose_workload(int argc, char **argv)
{
	for (size_t i = 0; argc == 3 && i < sizeof(workloads) / sizeof(*workloads); i++)
		if (strcmp(workloads[i].name, argv[1]) == 0)
			workload = workloads[i];
	if (!workload.name)
		errx(2, "usage: PEER WORKLOAD DIVISOR");
	workload.count /= strtoul(argv[2], NULL, 10);
	if (workload.kind == GROW || (workload.kind == CHURN && workload.depth > workload.count))
		workload.depth = workload.count;
	if (workload.kind >= SEND)
		ring_depth = workload.depth;
	wait_by_sleeping = workload.kind == SEND_FRAMES;
}

int main(int argc, char **argv)
{
	static int numbers[WORKERS_MAX] = { 0, 1, 2 };
	pthread_t threads[WORKERS_MAX];
	double slowest = 0;
	int status;

	choose_workload(argc, argv);
	shared = (struct shared *)mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
	peer_create();
	for (int worker = 1; worker < workload.workers; worker++) {
		if (workload.threads)
			CHECK(pthread_create(&threads[worker], NULL, work, &numbers[worker]) == 0);
		else if (fork() == 0 && !work(&numbers[worker]))
			exit(getchar() != EOF);
	}
	work(&numbers[0]);
	for (int worker = 0; worker < workload.workers; worker++)
		slowest = shared->nanoseconds[worker] > slowest ? shared->nanoseconds[worker]
								: slowest;
	printf("%f %f %f\n", slowest / (double)workload.count, shared->line_before,
	       shared->line_after);
	fflush(stdout);

	/* Everybody stays until standard input ends, so that idle memory can be measured. */
	getchar();
	for (int worker = 1; worker < workload.workers; worker++)
		CHECK(workload.threads ? pthread_join(threads[worker], NULL) == 0
				       : wait(&status) > 0 && status == 0);
	return 0;
}
