#include "client/lib/alloc/refill.h"

#include "client/lib/alloc/growth.h"
#include "client/lib/alloc/magazine.h"
#include "client/lib/attach/locate.h"
#include "proto/shm/cache/hints.h"

/* Up to 1.75 times the size. To go further would waste more than it saves. */
#define LARGER_CLASSES_TRIED 3
/* A prefaulted thread is fenced, and a long refill would be its slowest acquire. */
#define FENCED_REFILL_MAX 15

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

static uint64_t page_claim_make(const struct slabd_class_3 *use, uint32_t page)
{
	return (uint64_t)(page << 16 | slabd_thread_offset_3 / THREAD_SIZE) << 32 | use->held;
}

/* Whether another thread, of a living attachment, has claimed the page in this tick. */
static bool page_is_taken(const struct view *view, const struct slabd_class_3 *use, uint32_t page)
{
	const uint64_t seen = word_peek(page_claim(view, page)), mine = page_claim_make(use, page);

	return seen != mine && seen >> 48 == mine >> 48 && detail_of(seen) == use->tick &&
	       word_peek(&view->peers[slot_of(seen)]);
}

static struct leaf leaf_claim_page(const struct view *view, const struct slabd_class_3 *use,
				   struct leaf leaf)
{
	const uint32_t page = leaf.first / PAGE_OBJECTS;

	atomic_store_explicit(page_claim(view, page), page_claim_make(use, page),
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

/* Returns the hints to refill from: `lowest`, or others. */
static struct leaf leaf_choose_apart(slabd_cache *cache, const struct slabd_class_3 *use,
				     struct leaf lowest)
{
	const struct view *view = &cache->view;
	const uint32_t first = lowest.first / PAGE_OBJECTS;
	const uint64_t reserve = atomic_load(&view->header->reserves[0]);
	const uint32_t present = slab_start(&view->geometry, view_slab_end(view));

	if (!cache->is_simple || view->geometry.stride > STRIDE_MAX)
		return lowest;
	if (!page_is_taken(view, use, first))
		return leaf_claim_page(view, use, lowest);
	for (uint32_t page = first + 1; page < first + PAGES_TRIED; page++) {
		const uint64_t end = ((uint64_t)page + 1) * PAGE_OBJECTS;
		struct leaf leaf;

		/* Within its reserve, a cache promises no system call and no page fault. */
		if (end > view->geometry.limit || (reserve && end > reserve))
			break;
		if (page_is_taken(view, use, page))
			continue;
		leaf = hints_next(view, 0, page * PAGE_OBJECTS);
		if (leaf.bits && leaf.first < end)
			return leaf_claim_page(view, use, leaf);
		if (end > present) {
			page_request(cache, page);
			break;
		}
	}
	return lowest;
}

/* Its slab may have been reaped, and made again for another class, since it was hinted at. */
static slabd_handle object_take(slabd_cache *cache, uint32_t class, uint32_t index)
{
	const struct view *view = &cache->view;
	const uint64_t held = held_under(slot_of(cache->peer), cache_tick(cache));
	const uint64_t seen = handle_is_present(view, handle_make(0, index))
				      ? object_acquire(&view->words[index], held)
				      : 0;
	struct location location;

	if (!seen)
		return 0;
	if (object_locate(cache, index, &location) && location.class == &cache->classes[class])
		return handle_after(seen, index);
	object_release(&view->words[index], handle_after(seen, index), CAUSE_NONE);
	object_announce(view, index);
	return 0;
}

/* Takes the lowest object that it can, and leaves the bits above that one in `leaf`. */
static slabd_handle leaf_take(slabd_cache *cache, uint32_t class, struct leaf *leaf)
{
	slabd_handle handle = 0;

	while (leaf->bits && !handle)
		handle = object_take(cache, class, leaf_pop(leaf));
	return handle;
}

/* For the daemon's policy, and for people. */
static void refill_record(const struct view *view, uint32_t class, uint32_t index)
{
	struct header *header = view->header;

	atomic_store_explicit(&header->active_ms, now_coarse_ms(), memory_order_relaxed);
	atomic_fetch_add_explicit(&header->refills, 1, memory_order_relaxed);
	if (index >= atomic_load_explicit(&header->reached[class], memory_order_relaxed))
		atomic_store_explicit(&header->reached[class], index + 1, memory_order_relaxed);
}

/*
 * A refill stops short of the grow mark, so that another begins exactly when that is reached. With
 * size classes it stays in the slab of the object that it holds, whose class therefore cannot
 * change.
 */
static uint32_t refill_end(const struct view *view, uint32_t class, uint32_t taken)
{
	const uint32_t mark = atomic_load(&view->header->grow_marks[class]), opened = view->opened;
	const uint32_t end = has_classes(&view->geometry)
				     ? slab_stop(view, taken >> view->geometry.slab_shift)
				     : round_up(taken + 1, PAGE_OBJECTS);

	return MIN(taken < mark ? MIN(end, mark) : end, opened);
}

/* The lowest of a leaf's bits below an index, and no more than so many. */
static struct leaf leaf_cut(struct leaf leaf, uint32_t end, uint32_t most)
{
	leaf.bits &= bits_below(end - MIN(end, leaf.first));
	for (uint32_t count = __builtin_popcount(leaf.bits); count > most; count--)
		leaf.bits ^= leaf_bit(31 - __builtin_clz(leaf.bits));
	return leaf;
}

/* Returns the bits that it has tried. */
static uint32_t leaf_keep(slabd_cache *cache, struct slabd_class_3 *use, struct leaf leaf)
{
	const struct leaf present = leaf_present(&cache->view, leaf);
	struct location location;

	/* That opens the bytes of all, which the fast path takes for granted. */
	if (present.bits &&
	    !object_locate(cache, present.first + 31 - __builtin_clz(present.bits), &location))
		return 0;
	/* Each write to one of them would otherwise wait for its own cache miss. */
	for (struct leaf rest = present; rest.bits && cache->is_simple;)
		prefetch_for_write(object_address(cache, leaf_pop(&rest)));
	return leaf.bits ^ magazine_keep(&cache->view, magazine_of(use), present);
}

/* Keeps what follows the object taken, in its leaf and the next. Returns the bits tried in the
 * first. */
static uint32_t magazine_fill(slabd_cache *cache, struct slabd_class_3 *use, uint32_t class,
			      struct leaf rest, uint32_t taken)
{
	const struct view *view = &cache->view;
	const uint32_t end = refill_end(view, class, taken),
		       wanted = MIN((use->capacity - 1) / 2,
				    use->is_fenced ? FENCED_REFILL_MAX : UINT32_MAX);
	const struct leaf lower = leaf_cut(rest, end, wanted);
	const uint32_t left = wanted - __builtin_popcount(lower.bits),
		       next = rest.first + LEAF_OBJECTS;
	struct leaf upper =
		left && next < end ? leaf_cut(hints_at(view, next), end, left) : (struct leaf){ 0 };

	if (upper.bits) {
		const uint64_t doubted = hints_doubt(view, upper.first);

		upper.bits = leaf_keep(cache, use, upper);
		hints_clear(view, upper, doubted);
	}
	return leaf_keep(cache, use, lower);
}

static slabd_handle take_lowest(slabd_cache *cache, uint32_t class, struct slabd_class_3 *use,
				struct leaf hinted)
{
	const struct view *view = &cache->view;
	struct leaf rest = hinted;
	uint64_t doubted;
	slabd_handle handle;

	/* They were last in another CPU, and each swap would wait for its own. */
	for (uint32_t offset = 0; use && use->capacity && offset < 2 * LEAF_OBJECTS;
	     offset += CACHE_LINE / sizeof(atomic_word))
		prefetch_for_write(&view->words[hinted.first + offset]);
	doubted = hints_doubt(view, hinted.first);
	handle = leaf_take(cache, class, &rest);
	hinted.bits ^= rest.bits;
	if (handle && use && magazine_ensure(cache, use, class, true))
		hinted.bits |= magazine_fill(cache, use, class, rest, handle_index(handle));
	hints_clear(view, hinted, doubted);
	return handle;
}

/* A thread counts as busy from its second refill of a tick, or throughout after a tick with more.
 */
static bool refill_is_busy(struct slabd_class_3 *use)
{
	if (!use)
		return false;
	if (use->refills < UINT8_MAX)
		use->refills++;
	return use->refills > 1;
}

/*
 * The large object that was freed last is still in the CPUs' caches. It has a slab to itself, so to
 * prefer it keeps no other from being reaped. A reserve's pages are mapped, and so come first.
 */
static struct leaf leaf_of_warmest(const struct view *view, uint32_t class)
{
	const uint32_t index =
		atomic_load_explicit(&view->header->warmest[class], memory_order_relaxed);
	const uint32_t reserve = atomic_load(&view->header->reserves[class]);

	if (index >= view->opened || class_of_object(view, index) != class ||
	    (reserve && (has_classes(&view->geometry) || index >= reserve)))
		return (struct leaf){ 0 };
	return (struct leaf){ round_down(index, LEAF_OBJECTS), leaf_bit(index) };
}

/*
 * Two threads that start together would share a leaf, and a thread that reuses one object never
 * refills again. They would write one line of words for good, so the second goes past the first.
 */
static struct leaf leaf_past_a_refill(const struct view *view, uint32_t class, struct leaf lowest)
{
	const uint32_t reserve = atomic_load(&view->header->reserves[class]);
	struct leaf next;

	if (!hints_are_doubted(view, lowest.first))
		return lowest;
	next = hints_next(view, class, lowest.first + 2 * LEAF_OBJECTS);
	return !next.bits || (reserve && next.first + LEAF_OBJECTS > reserve) ? lowest : next;
}

/* Returns the hints to try before the lowest, or none. */
static struct leaf leaf_preferred(slabd_cache *cache, uint32_t class, struct slabd_class_3 *use,
				  struct leaf lowest)
{
	struct leaf apart;

	if (cache->classes[class].size > KEPT_SIZE_MAX)
		return leaf_of_warmest(&cache->view, class);
	apart = refill_is_busy(use) ? leaf_choose_apart(cache, use, lowest)
				    : leaf_past_a_refill(&cache->view, class, lowest);
	return apart.first == lowest.first ? (struct leaf){ 0 } : apart;
}

slabd_handle refill(slabd_cache *cache, uint32_t class)
{
	const struct view *view = &cache->view;
	struct slabd_class_3 *use = class_use(cache, class);

	for_each_leaf(lowest, view, class) {
		const struct leaf preferred = leaf_preferred(cache, class, use, lowest);
		slabd_handle handle =
			preferred.bits ? take_lowest(cache, class, use, preferred) : 0;
		uint32_t reached = lowest.first + __builtin_ctz(lowest.bits);

		/* To take higher objects by choice says nothing about demand. */
		if (!handle) {
			handle = take_lowest(cache, class, use, lowest);
			reached = handle_index(handle);
		}
		if (!handle)
			continue;
		refill_record(view, class, reached);
		growth_look_ahead(cache, class, reached);
		/* The thread may have met new slabs, and its releases must know. */
		class_use(cache, class);
		return handle;
	}
	return 0;
}

slabd_handle take_larger(slabd_cache *cache, uint32_t class)
{
	const struct view *view = &cache->view;
	const uint32_t end = MIN(class + 1 + LARGER_CLASSES_TRIED, view->geometry.classes);

	if (cache->classes[class].size <= KEPT_SIZE_MAX)
		return 0;
	for (uint32_t larger = class + 1; larger < end; larger++) {
		if (atomic_load(&view->header->reserves[larger]) ||
		    atomic_load(&view->header->reserves[class]))
			continue;
		for_each_leaf(leaf, view, larger) {
			const slabd_handle handle = take_lowest(cache, larger, NULL, leaf);

			if (handle)
				return handle;
		}
	}
	return 0;
}
