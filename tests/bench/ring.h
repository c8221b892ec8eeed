/* A ring from one producer to one consumer, in shared memory. It also compiles as C++. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#define RING_SLOTS 256

/* Each side keeps its last sight of the other's position, and so seldom reads the other's line. */
struct ring {
	__attribute__((aligned(128))) uint64_t written;
	uint64_t read_as_seen;
	__attribute__((aligned(128))) uint64_t read;
	uint64_t written_as_seen;
	__attribute__((aligned(128))) uint64_t slots[RING_SLOTS];
};

static uint64_t ring_depth = RING_SLOTS;
/* Sleeping keeps polling out of the CPU time; yielding keeps three processes going on two CPUs. */
static bool wait_by_sleeping;

static inline void wait_a_little(void)
{
	if (wait_by_sleeping)
		usleep(50);
	else
		sched_yield();
}

static inline void ring_put(struct ring *ring, uint64_t value)
{
	while (ring->written - ring->read_as_seen == ring_depth &&
	       ring->written - (ring->read_as_seen =
					__atomic_load_n(&ring->read, __ATOMIC_ACQUIRE)) ==
		       ring_depth)
		wait_a_little();
	ring->slots[ring->written % RING_SLOTS] = value;
	__atomic_store_n(&ring->written, ring->written + 1, __ATOMIC_RELEASE);
}

static inline uint64_t ring_get(struct ring *ring)
{
	uint64_t value;

	while (ring->read == ring->written_as_seen &&
	       ring->read ==
		       (ring->written_as_seen = __atomic_load_n(&ring->written, __ATOMIC_ACQUIRE)))
		wait_a_little();
	value = ring->slots[ring->read % RING_SLOTS];
	__atomic_store_n(&ring->read, ring->read + 1, __ATOMIC_RELEASE);
	return value;
}
