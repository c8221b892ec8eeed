#include "client/lib/alloc/magazine.h"

#include <string.h>
#include <sys/mman.h>

#include "client/lib/alloc/growth.h"
#include "proto/shm/cache/hints.h"

/*
 * Refills take the lowest free objects, so two busy threads would have alternate leaves of one page
 * of words, and each CPU's prefetcher would keep taking lines from the other. So a busy thread
 * claims a page until the next tick, and other busy threads go to one of the next few. A claim is
 * only a preference: it hides no object from anyone.
 */
#define PAGE_OBJECTS (4096 / (uint32_t)sizeof(atomic_word))
/* These two bound the memory that keeping apart can cost a cache, to 2 MiB. */
#define PAGES_TRIED 8
#define STRIDE_MAX 512

static atomic_word *page_claim(const struct view *view, uint32_t page)
{
	return &view->header->page_claims[page % PAGE_CLAIMS];
}

static uint64_t claim_make(const slabd_cache *cache, const struct magazine *magazine, uint32_t page)
{
	const uint32_t thread = ((const char *)magazine - (const char *)cache) / MAGAZINE_SIZE;

	return (uint64_t)(page << 16 | thread) << 32 | magazine->held;
}

/* Whether another thread, of a living attachment, has claimed the page in this tick. */
static bool page_is_taken(const slabd_cache *cache, const struct magazine *magazine, uint32_t page)
{
	const uint64_t seen = word_peek(page_claim(&cache->view, page));
	const uint64_t mine = claim_make(cache, magazine, page);

	return seen != mine && seen >> 48 == mine >> 48 && detail_of(seen) == magazine->tick &&
	       word_peek(&cache->view.peers[slot_of(seen)]);
}

static struct leaf leaf_claim_page(slabd_cache *cache, const struct magazine *magazine,
				   struct leaf leaf)
{
	const uint32_t page = leaf.first / PAGE_OBJECTS;

	atomic_store_explicit(page_claim(&cache->view, page), claim_make(cache, magazine, page),
			      memory_order_relaxed);
	return leaf;
}

/* Only once for each page while the load lasts, so that a refusal or a reap does not lead to asking
 * for ever. */
static void page_request(slabd_cache *cache, uint32_t page)
{
	if (page < PAGES_TRIED &&
	    !(atomic_fetch_or(&cache->pages_requested, 1U << page) >> page & 1))
		growth_notify(cache, 0, page * PAGE_OBJECTS + PAGE_OBJECTS);
}

/* Returns the hints to refill from: `lowest`, or others, for which it has given those back. */
static struct leaf leaf_choose_apart(slabd_cache *cache, const struct magazine *magazine,
				     struct leaf lowest, uint32_t most)
{
	const struct view *view = &cache->view;
	const uint32_t first = lowest.first / PAGE_OBJECTS;
	const uint64_t reserve = atomic_load(&view->header->reserve);
	const uint32_t present = slab_start(&view->geometry, view_slab_end(view));

	if (!cache->is_simple || magazine->stride > STRIDE_MAX)
		return lowest;
	if (!page_is_taken(cache, magazine, first))
		return leaf_claim_page(cache, magazine, lowest);
	for (uint32_t page = first + 1; page < first + PAGES_TRIED; page++) {
		const uint64_t end = ((uint64_t)page + 1) * PAGE_OBJECTS;
		struct leaf leaf;

		/* Within its reserve, a cache promises no system call and no page fault. */
		if (end > view->geometry.limit || (reserve && end > reserve))
			break;
		if (page_is_taken(cache, magazine, page))
			continue;
		leaf = hints_take_within(view, page * PAGE_OBJECTS, end, most);
		if (leaf.bits) {
			hints_add_leaf(view, lowest.first / LEAF_OBJECTS, lowest.bits);
			return leaf_claim_page(cache, magazine, leaf);
		}
		if (end > present) {
			page_request(cache, page);
			break;
		}
	}
	return lowest;
}

/* The most memory in one magazine. Other threads can find those objects only by a scan. */
#define MAGAZINE_BYTES (2 * MIB)
/*
 * A thread counts as busy from its second refill of a tick, or throughout after a tick with more.
 */
#define BUSY_REFILLS 1

__thread size_t slabd_magazine_offset_3 = NO_MAGAZINE_OFFSET;

/* A thread that exits leaves its magazines, contents and all, to the next one that starts. */
static _Atomic bool number_is_taken[MAGAZINES];
static _Atomic uint32_t numbers_used;
static pthread_key_t number_key;
static bool have_number_key;

static void return_number(void *taken)
{
	slabd_magazine_offset_3 = NO_MAGAZINE_OFFSET;
	atomic_store((_Atomic bool *)taken, false);
}

static void create_number_key(void)
{
	have_number_key = pthread_key_create(&number_key, return_number) == 0;
}

static bool take_number(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t number = 0;

	pthread_once(&once, create_number_key);
	if (!have_number_key)
		return false;
	while (number_is_taken[number] || atomic_exchange(&number_is_taken[number], true))
		if (++number == MAGAZINES)
			return false;
	if (pthread_setspecific(number_key, (void *)&number_is_taken[number])) {
		atomic_store(&number_is_taken[number], false);
		return false;
	}

	atomic_raise(&numbers_used, number + 1);
	slabd_magazine_offset_3 = FIRST_MAGAZINE_OFFSET + number * MAGAZINE_SIZE;
	return true;
}

static size_t general_size(const slabd_cache *cache)
{
	return (size_t)(MAGAZINES + 1) * cache->view.geometry.classes *
	       cache->general_magazine_size;
}

int magazines_create_general(slabd_cache *cache)
{
	if (cache->is_simple || cache->general_magazines)
		return 0;
	cache->general_magazine_size =
		has_classes(&cache->view.geometry) ? CLASS_MAGAZINE_SIZE : MAGAZINE_SIZE;
	cache->general_magazines = map_private(general_size(cache));
	if (cache->general_magazines &&
	    madvise(cache->general_magazines, general_size(cache), MADV_WIPEONFORK) == 0)
		return 0;
	error_set_system("cannot map memory for an attachment");
	magazines_destroy_general(cache);
	return -ENOMEM;
}

void magazines_destroy_general(slabd_cache *cache)
{
	if (cache->general_magazines)
		munmap(cache->general_magazines, general_size(cache));
	cache->general_magazines = NULL;
}

static uint32_t magazine_capacity(const slabd_cache *cache, uint32_t class)
{
	const struct geometry *geometry = &cache->view.geometry;
	const uint64_t stride = cache->classes[class].stride;
	const uint64_t size = cache->is_simple ? MAGAZINE_SIZE : cache->general_magazine_size;
	const uint64_t room = (size - offsetof(struct magazine, handles)) / sizeof(slabd_handle);
	const uint64_t limit =
		has_classes(geometry) ? geometry->room_bytes / stride : geometry->limit;
	const uint64_t capacity = MIN(MAGAZINE_BYTES / stride, limit / 4);

	return MAX(1, MIN(capacity, room));
}

/* Turns all but the newest `keep` into hints for everybody. */
static void magazine_flush(slabd_cache *cache, struct magazine *magazine, uint32_t keep)
{
	const uint32_t surplus = magazine->count - keep;

	hints_add(&cache->view, magazine->handles, surplus);
	memmove(magazine->handles, magazine->handles + surplus, keep * sizeof(slabd_handle));
	magazine->count = keep;
}

/* For a magazine that may have lain idle while slabs were reaped. */
static void magazine_empty(slabd_cache *cache, struct magazine *magazine)
{
	const struct view *view = &cache->view;
	uint32_t present = 0;

	for (uint32_t i = 0; i < magazine->count; i++)
		if (slab_is_present(view, handle_index(magazine->handles[i]) >>
						  view->geometry.slab_shift))
			magazine->handles[present++] = magazine->handles[i];
	magazine->count = present;
	magazine_flush(cache, magazine, 0);
}

/* Starting again from the lowest slabs at each tick is what lets the others drain. */
static void magazine_reset(slabd_cache *cache, struct magazine *magazine, uint32_t class,
			   uint32_t tick)
{
	const struct geometry *geometry = &cache->view.geometry;
	const bool was_busy = magazine->refills > BUSY_REFILLS + 1;

	magazine->count = 0;
	magazine->refills = was_busy ? BUSY_REFILLS : 0;
	/* After a pause, the pages that it asked for may have been reaped. */
	if (was_busy && tick != detail_of(magazine->tick + 1))
		cache->pages_requested = 0;
	magazine->capacity_max = magazine_capacity(cache, class);
	magazine->capacity = MIN(magazine->capacity_max, LEAF_OBJECTS);
	magazine->tick = tick;
	magazine->held = held_under(slot_of(cache->peer), tick);
	magazine->words = cache->view.words;
	magazine->header = cache->view.header;
	magazine->objects = cache->objects;
	magazine->object_size = geometry->object_size;
	magazine->stride = geometry->stride;
	magazine->slab_gap = geometry->slab_gap;
	magazine->slab_shift = geometry->slab_shift;
	magazine->scan_from = 0;
	magazine->class = class;
}

/* To read the word of a wild handle, beyond the slabs, would allocate its page. */
static void magazine_set_limit(slabd_cache *cache)
{
	const uint32_t opened = cache->view.opened;
	const uint32_t slabs_end = slab_start(&cache->view.geometry, view_slab_end(&cache->view));

	if (cache->is_simple)
		magazine_of(cache)->limit = MIN(slabs_end, opened);
	else if (!cache->debugged && !cache->checked)
		magazine_of(cache)->general_limit = MIN(slabs_end, opened);
}

struct magazine *magazine_get(slabd_cache *cache, uint32_t class, struct magazine *stand_in)
{
	const uint32_t tick = cache_tick(cache);
	struct magazine *magazine;

	if (slabd_magazine_offset_3 == NO_MAGAZINE_OFFSET && !take_number()) {
		stand_in->refills = 0;
		magazine_reset(cache, stand_in, class, tick);
		stand_in->capacity = stand_in->capacity_max = 1;
		stand_in->limit = 0;
		return stand_in;
	}
	magazine = cache->is_simple ? magazine_of(cache) : general_magazine_of(cache, class);
	if (!magazine->capacity || magazine->tick != tick) {
		magazine_empty(cache, magazine);
		magazine_reset(cache, magazine, class, tick);
	}
	magazine_set_limit(cache);
	return magazine;
}

/* The bits of a leaf that are for objects below an index. */
static uint64_t leaf_bits_below(struct leaf leaf, uint32_t index)
{
	if (index <= leaf.first)
		return 0;
	return index - leaf.first < LEAF_OBJECTS ? leaf.bits & (bit_of(index) - 1) : leaf.bits;
}

/* A refill stops short of the grow mark, so that another begins exactly when that is reached. */
static struct leaf leaf_take(const struct view *view, uint32_t class, uint32_t most)
{
	struct leaf leaf = hints_take(view, class, most);
	const uint64_t below_mark =
		leaf_bits_below(leaf, atomic_load(&view->header->grow_marks[class]));

	if (below_mark) {
		hints_add_leaf(view, leaf.first / LEAF_OBJECTS, leaf.bits ^ below_mark);
		leaf.bits = below_mark;
	}
	return leaf;
}

/* For the daemon's policy, and for people. */
static void refill_record(const struct view *view, uint32_t class, uint32_t index)
{
	struct header *header = view->header;

	atomic_store_explicit(&header->active_ms, now_coarse_ms(), memory_order_relaxed);
	atomic_fetch_add_explicit(&header->refills, 1, memory_order_relaxed);
	if (index >= atomic_load_explicit(&view->header->reached[class], memory_order_relaxed))
		atomic_store_explicit(&view->header->reached[class], index + 1,
				      memory_order_relaxed);
}

bool magazine_refill(slabd_cache *cache, struct magazine *magazine)
{
	const uint32_t most = divide_up(magazine->capacity_max, 2);
	struct leaf leaf = leaf_take(&cache->view, magazine->class, most);
	slabd_handle *top;
	uint32_t lowest;

	if (!leaf.bits)
		return false;
	lowest = leaf.first + __builtin_ctzll(leaf.bits);
	refill_record(&cache->view, magazine->class, lowest);
	growth_look_ahead(cache, magazine->class, lowest);
	/* Only now, since to take higher objects by choice says nothing about demand. */
	if (most >= LEAF_OBJECTS && magazine->refills++ >= BUSY_REFILLS)
		leaf = leaf_choose_apart(cache, magazine, leaf, most);
	/* The fast path checks no bound, and a leaf may go on beyond the slabs that we have met. */
	view_opens_to(&cache->view, leaf.first + 63 - __builtin_clzll(leaf.bits));
	leaf.bits = leaf_bits_below(leaf, cache->view.opened);

	magazine->capacity = magazine->capacity_max;
	magazine->count = __builtin_popcountll(leaf.bits);
	/* The lowest goes on top. */
	for (top = magazine->handles + magazine->count; leaf.bits; leaf.bits &= leaf.bits - 1) {
		*--top = handle_make(0, leaf.first + __builtin_ctzll(leaf.bits));
		/*
		 * Prefetch now: each acquire's swap waits for earlier writes, so the objects' cache
		 * misses would otherwise come one after another.
		 */
		if (!has_classes(&cache->view.geometry))
			prefetch_for_write(object_address(cache, handle_index(*top)));
	}
	return true;
}

void magazine_make_room(slabd_cache *cache, struct magazine *magazine)
{
	const bool only_releases = magazine->capacity < magazine->capacity_max;

	magazine_flush(cache, magazine, only_releases ? 0 : magazine->capacity / 2);
}

static struct magazine *simple_magazine_at(slabd_cache *cache, size_t row)
{
	return (struct magazine *)((char *)cache + NO_MAGAZINE_OFFSET + row * MAGAZINE_SIZE);
}

void magazines_forget_all(slabd_cache *cache)
{
	for (size_t row = 1; row <= numbers_used; row++) {
		memset(simple_magazine_at(cache, row), 0, offsetof(struct magazine, handles));
		for (uint32_t class = 0; !cache->is_simple && class < cache->view.geometry.classes;
		     class ++)
			if (general_magazine_at(cache, row, class)->capacity)
				memset(general_magazine_at(cache, row, class), 0,
				       offsetof(struct magazine, handles));
	}
}

void magazines_flush_all(slabd_cache *cache)
{
	for (size_t row = 1; row <= numbers_used; row++) {
		for (uint32_t class = 0; class < cache->view.geometry.classes; class ++) {
			struct magazine *magazine =
				cache->is_simple ? simple_magazine_at(cache, row)
						 : general_magazine_at(cache, row, class);

			if (magazine->count)
				magazine_empty(cache, magazine);
		}
	}
}
