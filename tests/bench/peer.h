/*
 * What an allocator must provide for workloads.h. Each is a program of its own, so that its calls
 * are inlined into the loops if they would be for its users. It defines `struct item`, with a
 * member `data`, before including this; and PEER_HAS_BULK, PEER_HAS_SIZES or PEER_SENDS if it
 * has those.
 */
#pragma once

#include "tests/bench/harness.h"

#define SMALLEST_SIZE 64

enum kind {
	CHURN,
	SIZES,
	ONE_CLASS,
	BULK,
	GROW,
	NEARLY_FULL,
	SEND,
	SEND_FRAMES
};

struct workload {
	const char *name;
	enum kind kind;
	size_t size;
	size_t depth; /* objects out at once */
	size_t count;
	int workers; /* when sending, the first sends to all the others */
	bool threads;
};

static struct workload workload;

/* Before any worker starts, and then in each. */
static void peer_create(void);
static void peer_enter(int worker);
static void peer_acquire(struct item *item);
static void peer_release(struct item *item);
