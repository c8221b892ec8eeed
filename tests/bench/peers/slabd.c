/* The pipeline uses a broadcast queue. Hand-offs use the harness's ring, as the other pools do. */
#define PEER_HAS_BULK
#define PEER_HAS_SIZES
#define PEER_SENDS
#define item slabd_object

#ifdef INLINE
#include <slabd-inline.h>
#define slabd_acquire slabd_acquire_inline
#define slabd_acquire_size slabd_acquire_size_inline
#define slabd_release slabd_release_inline
#endif

#include "client/examples/check.h"
#include "tests/bench/peer.h"

static slabd_cache *cache;
static slabd_queue *frames;

static void peer_create(void)
{
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = workload.size,
		.limit = workload.kind == NEARLY_FULL ? workload.depth : 0,
		.min_object_size =
			workload.kind == SIZES || workload.kind == ONE_CLASS ? SMALLEST_SIZE : 0,
	};
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "bench", &options, &cache));
}

static void peer_enter(int worker)
{
	const struct slabd_queue_options options = { sizeof(options), SLABD_QUEUE_BROADCAST,
						     workload.depth };

	check(slabd_cache_peer(cache, &shared->addresses[worker]));
	if (workload.kind != SEND_FRAMES)
		return;
	check(slabd_queue_create(cache, "frames", &options, &frames));
	if (worker)
		check(slabd_queue_subscribe(frames, 0, 0));
}

static inline void peer_acquire(struct item *item)
{
	check(slabd_acquire(cache, item));
}

static inline void peer_acquire_size(struct item *item, size_t size)
{
	check(slabd_acquire_size(cache, size, item));
}

static inline void peer_release(struct item *item)
{
	check(slabd_release(cache, item->handle));
}

static inline void peer_acquire_bulk(struct item *items, size_t count)
{
	check(slabd_acquire_bulk(cache, items, count));
}

static inline void peer_release_bulk(struct item *items, size_t count)
{
	check(slabd_release_bulk(cache, items, count));
}

static inline void peer_send(struct item *item)
{
	if (frames) {
		check(slabd_send(frames, item->handle, item->size, -1));
		return;
	}
	if (workload.workers == 2)
		check(slabd_offer(cache, item->handle, item->size, shared->addresses[1]));
	else
		CHECK(slabd_share(cache, item->handle, item->size, shared->addresses + 1, 2) == 2);
	for (int reader = 1; reader < workload.workers; reader++)
		ring_put(&shared->rings[reader], item->handle);
}

static inline void peer_receive(int worker, struct item *item)
{
	struct slabd_message message;
	slabd_handle handle;

	if (frames) {
		check(slabd_receive(frames, -1, &message));
		*item = message.object;
		return;
	}
	handle = ring_get(&shared->rings[worker]);
	check(workload.workers == 2 ? slabd_claim(cache, handle, item)
				    : slabd_borrow(cache, handle, item));
}

#include "tests/bench/workloads.h"
