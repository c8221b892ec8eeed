#include "daemon/queue/destroy.h"

#include <inttypes.h>

#include "daemon/cache/slab.h"
#include "daemon/peers/sweep.h"

/* It sweeps, counts the queue's words, marks the record, and sweeps again to free them. */
struct destruction {
	struct cache *cache;
	uint32_t number;
	uint64_t id;
	bool only_if_empty;
	struct waiter *caller;

	struct waiter swept;
	struct walk walk;
	bool was_open;
	uint64_t opens_before;
	uint64_t leased, waiting;
};

/* Another destruction may have got there first. */
static struct queue *destruction_queue(const struct destruction *destruction)
{
	struct queue *queue = queue_by_number(destruction->cache, destruction->number);

	return queue && queue->id == destruction->id ? queue : NULL;
}

static void destruction_end(struct destruction *destruction, const struct failure *failure)
{
	if (destruction->caller)
		destruction->caller->wake(destruction->caller, failure);
	cache_put(destruction->cache);
	free(destruction);
}

static void destruction_cleared(struct waiter *waiter, const struct failure *unused)
{
	destruction_end(container_of(waiter, struct destruction, swept), NULL);
}

/*
 * Only one who has the queue open can take a lease, so the count is exact if nobody had it open
 * meanwhile.
 */
static int destruction_check(const struct destruction *destruction, const struct queue *queue)
{
	if (destruction->was_open || queue->opens != destruction->opens_before)
		return fail(
			EBUSY,
			"queue \"%s\" of cache \"%s\" is open; a forked child keeps it open too",
			queue->name, queue->cache->name);
	if (destruction->leased &&
	    (queue->view.options.max_deliveries > 1 || destruction->only_if_empty))
		return fail(
			EBUSY,
			"%" PRIu64
			" received from queue \"%s\" may still come back to it; \"slabctl holders %s\" shows who has them",
			destruction->leased, queue->name, queue->cache->name);
	if (destruction->only_if_empty && destruction->waiting)
		return fail(EBUSY, "queue \"%s\" is not empty", queue->name);
	return 0;
}

static void destruction_counted(struct walk *walk)
{
	struct destruction *destruction = container_of(walk, struct destruction, walk);
	struct queue *queue = destruction_queue(destruction);
	const int r = queue ? destruction_check(destruction, queue) : 0;

	if (r < 0) {
		destruction_end(destruction, FAILURE_OF(r));
		return;
	}
	if (queue)
		queue_end_now(queue, destruction->waiting);
	destruction->swept.wake = destruction_cleared;
	sweep_every_word(walk->cache, &destruction->swept);
}

static bool destruction_count_slab(struct walk *walk, uint32_t slab)
{
	struct destruction *destruction = container_of(walk, struct destruction, walk);

	for_each_message(scan, &walk->cache->view, slab) {
		if (queue_number_of(scan.word) != destruction->number)
			continue;
		destruction->leased += state_of(scan.word) == LEASED;
		destruction->waiting += word_is_queued(scan.word);
	}
	return true;
}

static void destruction_count(struct waiter *waiter, const struct failure *unused)
{
	struct destruction *destruction = container_of(waiter, struct destruction, swept);
	const struct queue *queue = destruction_queue(destruction);

	if (queue) {
		destruction->was_open = queue_is_open(queue);
		destruction->opens_before = queue->opens;
	}
	walk_start(&destruction->walk, destruction->cache, TASK_ORDINARY, destruction_count_slab,
		   destruction_counted);
}

int queue_destroy(struct queue *queue, bool only_if_empty, struct waiter *waiter)
{
	struct destruction *destruction = malloc(sizeof(*destruction));

	if (!destruction)
		return fail_memory();
	*destruction = (struct destruction){
		.cache = cache_hold(queue->cache),
		.number = queue->view.number,
		.id = queue->id,
		.only_if_empty = only_if_empty,
		.caller = waiter,
		.swept.wake = destruction_count,
	};
	/* The leases of a client that died a moment ago are no reason to refuse. */
	sweep_request(queue->cache, &destruction->swept);
	return 0;
}
