#include "daemon/cache/slab.h"

#include "daemon/core/random.h"
#include "daemon/memory/cost.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/lease.h"
#include "proto/shm/cache/transitions.h"

#define ABSENT_SLABS_A_STEP 4096

/* In 16 bits these last 70 minutes. A slab that is idle for longer may seem not to be, briefly. */
#define SEEN_USED_UNIT_MS 64

static uint16_t seen_used_now(void)
{
	return now_ms() / SEEN_USED_UNIT_MS;
}

static void slab_note_use(struct slab_record *record)
{
	record->used = true;
	record->seen_used = seen_used_now();
}

uint64_t slab_idle_ms(const struct cache *cache, uint32_t slab)
{
	return (uint16_t)(seen_used_now() - cache->ledger.slabs[slab].seen_used) *
	       (uint64_t)SEEN_USED_UNIT_MS;
}

bool slab_looks_free(const struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;
	const uint32_t end = slab_stop(view, slab);

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++)
		if (word_is_in_use(word_peek(&view->words[index])))
			return false;
	return true;
}

struct extent slab_extent(const struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;

	return (struct extent){
		entry_offset(view->table[slab]),
		slab_shape(&view->geometry, slab_class(view, slab), slab).slab_size
	};
}

static void count_live(struct cache *cache, uint32_t slab, int sign)
{
	const struct view *view = &cache->view;
	const uint32_t objects = slab_stop(view, slab) - slab_start(&view->geometry, slab);
	const struct extent extent = slab_extent(cache, slab);

	cache->live_slabs += sign;
	cache->live_objects += sign * objects;
	cache->pools[slab_class(view, slab)].live_objects += sign * objects;
	cache->live_bytes += sign * extent.size;
	(sign > 0 ? gaps_take : gaps_give_back)(&cache->gaps, extent);
}

/* A client takes these to be all there are, so a new slab's hints must be in place first. */
static void live_objects_publish(const struct cache *cache, uint32_t class)
{
	atomic_store(&cache->view.header->live_objects[class], cache->pools[class].live_objects);
}

int slabs_restore(struct cache *cache)
{
	if (gaps_reserve(&cache->gaps, cache->ledger.header->slab_end) < 0)
		return -ENOMEM;
	gaps_give_back(&cache->gaps, (struct extent){ 0, cache->view.geometry.range_bytes });
	for (uint32_t slab = 0; slab < cache->ledger.header->slab_end; slab++) {
		if (!slab_is_live(cache, slab))
			continue;
		count_live(cache, slab, 1);
		cache_charge(cache, RESOURCE_MEMORY, (int64_t)cost_of_slab(cache, slab));
	}
	for (uint32_t class = 0; class < cache->view.geometry.classes; class ++)
		live_objects_publish(cache, class);
	return 0;
}

/*
 * A send advances the generation before it knows that it has room, and may take that back. Leaving
 * that step out until the object has left the queue keeps a slab's sum from ever going down.
 */
static uint32_t generation_counted(uint64_t word)
{
	return generation_of(word) - word_is_queued(word);
}

/* Generations start at random, so that no handle from before a reap matches again. */
static uint32_t next_generation(void)
{
	static uint64_t seed;

	if (!seed)
		seed = random_secret();
	return generation_scatter(seed++);
}

void slab_fill(struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;
	const uint32_t end = slab_stop(view, slab);
	uint32_t generations = 0;

	/* The entry comes first, since a client may hold an object as soon as its word is FREE. */
	atomic_store(&view->header->slab_end, cache->ledger.header->slab_end);
	atomic_store(&cache->shared_table[slab], view->table[slab]);
	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++)
		generations +=
			generation_counted(object_make(&view->words[index], next_generation()));
	cache->ledger.slabs[slab].generations = generations;
	slab_announce(view, slab);
	live_objects_publish(cache, slab_class(view, slab));
}

uint32_t slab_lowest_absent(struct cache *cache)
{
	while (cache->lowest_absent < cache->view.geometry.slabs &&
	       slab_is_live(cache, cache->lowest_absent))
		cache->lowest_absent++;
	return cache->lowest_absent;
}

void slab_open(struct cache *cache, uint32_t slab, uint32_t class, uint64_t offset)
{
	const struct geometry *geometry = &cache->view.geometry;
	struct ledger_header *header = cache->ledger.header;

	ASSERT(has_classes(geometry) ||
	       offset == object_offset(geometry, slab_start(geometry, slab)));
	/* A new daemon looks at no slab from slab_end on, so that is stored before the entry. */
	header->slab_end = MAX(header->slab_end, slab + 1);
	slab_note_use(&cache->ledger.slabs[slab]);
	atomic_store(&cache->ledger.table[slab],
		     entry_make(class, slab_shape(geometry, class, slab).objects, offset));
	count_live(cache, slab, 1);
	slab_fill(cache, slab);
}

bool slab_close(struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;
	const uint32_t end = slab_stop(view, slab);

	atomic_fetch_or(&view->header->closings, 1);
	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		if (!object_unmake(&view->words[index])) {
			slab_fill(cache, slab);
			return false;
		}
	}
	return true;
}

void slab_retire(struct cache *cache, uint32_t slab)
{
	struct ledger_header *header = cache->ledger.header;

	atomic_store(&cache->shared_table[slab], 0);
	hints_correct_slab(&cache->view, slab);
	count_live(cache, slab, -1);
	live_objects_publish(cache, slab_class(&cache->view, slab));
	atomic_store(&cache->ledger.table[slab], 0);
	cache->lowest_absent = MIN(cache->lowest_absent, slab);
	/* The reverse of slab_open(): slab_end comes down only after the slab is no longer live. */
	while (header->slab_end && !slab_is_live(cache, header->slab_end - 1))
		header->slab_end--;
	atomic_store(&cache->view.header->slab_end, header->slab_end);
}

uint32_t slab_count_in_use(struct cache *cache, uint32_t slab)
{
	const struct view *view = &cache->view;
	const uint32_t end = slab_stop(view, slab);
	struct slab_record *record = &cache->ledger.slabs[slab];
	uint32_t generations = 0, in_use = 0;
	bool whole = true;

	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		uint64_t word = word_peek(&view->words[index]);

		generations += generation_counted(word);
		in_use += word_is_in_use(word);
		whole &= state_of(word) != ABSENT;
	}
	/*
	 * Every acquire, claim, send or receive adds one to a generation, which is how we count
	 * without cost.
	 */
	if (whole) {
		if (in_use || generations != record->generations)
			slab_note_use(record);
		cache->ledger.counters->acquires += generations - record->generations;
		record->generations = generations;
	}
	return in_use;
}

static bool walk_step(struct task *task)
{
	struct walk *walk = container_of(task, struct walk, task);
	const struct cache *cache = walk->cache;

	for (int skipped = 0; skipped < ABSENT_SLABS_A_STEP; skipped++) {
		if (walk->next >= cache->ledger.header->slab_end || cache_is_destroyed(cache))
			return false;
		if (slab_is_live(cache, walk->next++))
			return walk->visit(walk, walk->next - 1);
	}
	return true;
}

static void walk_finish(struct task *task)
{
	struct walk *walk = container_of(task, struct walk, task);
	struct cache *cache = walk->cache;

	walk->finish(walk);
	cache_put(cache);
}

void walk_start(struct walk *walk, struct cache *cache, enum priority priority,
		bool (*visit)(struct walk *, uint32_t), void (*finish)(struct walk *))
{
	*walk = (struct walk){
		.task = { .step = walk_step, .finish = walk_finish },
		.cache = cache_hold(cache),
		.visit = visit,
		.finish = finish,
	};
	task_start(&walk->task, priority);
}

static bool count_slab(struct walk *walk, uint32_t slab)
{
	struct count *count = container_of(walk, struct count, walk);

	if (count->class == ANY_CLASS || count->class == slab_class(&walk->cache->view, slab))
		count->in_use += slab_count_in_use(walk->cache, slab);
	if (count->class == ANY_CLASS && cache_has_had_queues(walk->cache))
		count->may_give_way += slab_count_failed(&walk->cache->view, slab).may_give_way;
	return true;
}

void count_start(struct count *count, struct cache *cache, uint32_t class,
		 void (*finish)(struct walk *))
{
	count->in_use = count->may_give_way = 0;
	count->class = class;
	walk_start(&count->walk, cache, TASK_ORDINARY, count_slab, finish);
}
