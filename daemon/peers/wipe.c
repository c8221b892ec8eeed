#include "daemon/peers/wipe.h"

#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/cache/slab.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/peers/peers.h"
#include "proto/shm/cache/transitions.h"

/* Small, so that the first objects are free again soon. */
#define BATCH_BYTES (8 * MIB)
#define BATCH_OBJECTS 256

struct wiper {
	struct work work;
	BITSET(slots, SLOTS); /* those that were WIPING when this pass began */
	uint32_t next;	      /* the index that the pass has reached */
	uint64_t freed;

	/* This batch. */
	struct wiped_object {
		uint32_t index;
		uint64_t word;
		struct extent extent;
	} objects[BATCH_OBJECTS];
	uint32_t count;
	uint64_t bytes;
	struct task task;
	struct job job;
};

static struct size_class class_at(const struct view *view, uint32_t index)
{
	return size_class_of(&view->geometry, slab_class(view, index >> view->geometry.slab_shift));
}

bool object_needs_wipe(const struct cache *cache, uint32_t index, uint32_t slot)
{
	const struct slot_record *record = &cache->ledger.slots[slot];

	return record->state == SLOT_WIPING ||
	       (record->state != SLOT_UNUSED && class_at(&cache->view, index).size >= page_size() &&
		cache_may_punch(cache));
}

/* With its padding, so that neighbours join up, unless that is a red zone. */
static struct extent object_extent(const struct cache *cache, uint32_t slab, uint32_t index)
{
	const struct size_class shape = class_at(&cache->view, index);

	return (struct extent){ slab_extent(cache, slab).offset +
					(index - slab_start(&cache->view.geometry, slab)) *
						shape.stride,
				cache->options.red_zone ? shape.size : shape.stride };
}

static int pages_replace(const struct cache *cache, uint64_t from, uint64_t to)
{
	const uint64_t first = round_up(from, page_size()), end = round_down(to, page_size());
	const struct extent pages = { first, end - first };

	if (first >= end)
		return 0;
	return cache_punch_objects(cache, pages)
		       ?: segment_populate_objects(&cache->segment, pages);
}

static int batch_wipe(struct job *job)
{
	const struct wiper *wiper = container_of(job, struct wiper, job);
	int r = 0;

	for (uint32_t i = 0; i < wiper->count;) {
		const uint64_t from = wiper->objects[i].extent.offset;
		uint64_t to = from;

		while (i < wiper->count && wiper->objects[i].extent.offset == to)
			to += wiper->objects[i++].extent.size;
		r = pages_replace(wiper->work.cache, from, to) ?: r;
	}
	return r;
}

static void batch_wiped(struct job *job, const struct failure *failure)
{
	struct wiper *wiper = container_of(job, struct wiper, job);
	struct cache *cache = wiper->work.cache;

	if (failure)
		log_limited(LOG_ERR, "cache \"%s\": %s", cache->name, failure->sentence);
	for (uint32_t i = 0; i < wiper->count; i++)
		wiper->freed += object_free(&cache->view, wiper->objects[i].index,
					    wiper->objects[i].word, CAUSE_PEER_GONE);
	wiper->count = wiper->bytes = 0;
	event_emit(EVENT_PROGRESS, cache->name, 0);
	task_start(&wiper->task, TASK_URGENT);
}

static bool batch_is_full(const struct wiper *wiper)
{
	return wiper->count == BATCH_OBJECTS || wiper->bytes >= BATCH_BYTES;
}

/* Goes through one slab. */
static bool batch_step(struct task *task)
{
	struct wiper *wiper = container_of(task, struct wiper, task);
	const struct cache *cache = wiper->work.cache;
	const struct view *view = &cache->view;
	const uint32_t slab = wiper->next >> view->geometry.slab_shift;

	if (wiper->next >= slab_start(&view->geometry, cache->ledger.header->slab_end))
		return false;
	for (; wiper->next < slab_stop(view, slab); wiper->next++) {
		const uint64_t word = atomic_load(&view->words[wiper->next]);

		if (batch_is_full(wiper))
			return false;
		if (state_of(word) != HELD || !bitset_has(wiper->slots, slot_of(word)))
			continue;
		wiper->objects[wiper->count] =
			(struct wiped_object){ wiper->next, word,
					       object_extent(cache, slab, wiper->next) };
		wiper->bytes += wiper->objects[wiper->count++].extent.size;
	}
	wiper->next = slab_start(&view->geometry, slab + 1);
	return true;
}

static void batch_chosen(struct task *task)
{
	struct wiper *wiper = container_of(task, struct wiper, task);
	struct cache *cache = wiper->work.cache;

	if (wiper->count) {
		job_start(&wiper->job, batch_wipe, batch_wiped);
		return;
	}
	for (uint32_t slot = 1; slot < cache->ledger.header->slot_end; slot++)
		if (bitset_has(wiper->slots, slot))
			cache->ledger.slots[slot].state = SLOT_UNUSED;
	peers_report_reclaimed(cache, wiper->freed);
	work_finish(&wiper->work);
}

static void wipe_start(struct work *work)
{
	struct wiper *wiper = container_of(work, struct wiper, work);
	const struct ledger *ledger = &work->cache->ledger;
	bool any = false;

	memset(wiper->slots, 0, sizeof(wiper->slots));
	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		if (ledger->slots[slot].state == SLOT_WIPING) {
			bitset_add(wiper->slots, slot);
			any = true;
		}
	}
	wiper->next = wiper->freed = 0;
	wiper->task = (struct task){ .step = batch_step, .finish = batch_chosen };
	if (any)
		task_start(&wiper->task, TASK_URGENT);
	else
		work_finish(work);
}

int wipe_init(struct cache *cache)
{
	return work_create(cache, WORK_WIPE, sizeof(struct wiper), wipe_start);
}
