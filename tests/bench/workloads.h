/* main() for each peer, in C or C++. Run it as "PEER WORKLOAD DIVISOR". */
#pragma once

#include <string.h>

#include "tests/bench/peer.h"

#define FRAME_1080P 3110400
#define SIZES_DRAWN 4096

static const struct workload workloads[] = {
	{ "pair", CHURN, 256, 1, 2000000, 1, false },
	{ "page", CHURN, 4096, 1, 2000000, 1, false },
	{ "burst", CHURN, 256, 200, 2000000, 1, false },
	{ "page-burst", CHURN, 4096, 200, 1000000, 1, false },
	{ "bulk", BULK, 256, 200, 2000000, 1, false },
	{ "class-pair", ONE_CLASS, 256, 1, 2000000, 1, false },
	{ "sizes", SIZES, 65536, 1, 2000000, 1, false },
	{ "sizes-200-out", SIZES, 65536, 200, 2000000, 1, false },
	{ "deep-burst", CHURN, 256, 100000, 1000000, 1, false },
	{ "pair-2-processes", CHURN, 256, 1, 2000000, 2, false },
	{ "burst-2-processes", CHURN, 256, 200, 2000000, 2, false },
	{ "pair-2-threads", CHURN, 256, 1, 2000000, 2, true },
	{ "burst-2-threads", CHURN, 256, 200, 2000000, 2, true },
	{ "burst-2-ticking", CHURN, 256, 200, 4000000, 2, false },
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

/*
 * Replaces the oldest of those that are out. Each doubling of the size is as likely as any other.
 */
static void churn_sizes(struct item *items, size_t count)
{
#ifdef PEER_HAS_SIZES
	const size_t depth = workload.depth;
	static uint32_t sizes[SIZES_DRAWN];

	for (size_t i = 0; i < SIZES_DRAWN; i++) {
		const size_t lowest = SMALLEST_SIZE
				      << random() % __builtin_ctzl(workload.size / SMALLEST_SIZE);

		sizes[i] = workload.kind == ONE_CLASS ? workload.size
						      : lowest + (size_t)random() % lowest;
	}
	for (size_t done = 0; done < count; done += depth) {
		for (size_t i = 0; i < depth; i++) {
			if (items[i].data)
				peer_release(&items[i]);
			peer_acquire_size(&items[i], sizes[(done + i) % SIZES_DRAWN]);
			touch(&items[i]);
		}
	}
#else
	errx(1, "no sizes");
#endif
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
	else if (workload.kind == SIZES || workload.kind == ONE_CLASS)
		churn_sizes(items, count);
	else if (workload.kind == NEARLY_FULL)
		churn_nearly_full(items, count);
	else if (workload.kind >= SEND)
		send_or_receive(worker, count);
	else
		churn(items, count);
}

static void *work(void *argument)
{
	const int worker = *(const int *)argument;
	struct item *items = (struct item *)malloc(workload.depth * sizeof(*items));

	CHECK(items);
	explicit_bzero((void *)items, workload.depth * sizeof(*items));
	pin(worker);
	peer_enter(worker);
	meet();
	for (size_t i = 0; workload.kind == NEARLY_FULL && i < workload.depth / 100 * 99; i++)
		peer_acquire(&items[i]);
	if (workload.kind != GROW)
		run(worker, items, workload.count / 5);
	harness_begin(worker, workload.workers == 2 && workload.depth > 1);
	run(worker, items, workload.count);
	harness_end(worker, workload.workers == 2 && workload.depth > 1);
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
	choose_workload(argc, argv);
	harness_start();
	peer_create();
	return harness_run(work, workload.workers, workload.threads, workload.count);
}
