#include "client/lib/alloc/scan.h"

#include "client/lib/alloc/growth.h"
#include "client/lib/alloc/magazine.h"
#include "client/lib/attach/locate.h"
#include "proto/shm/cache/shortage.h"

#define PASSES_MAX 4

static bool search_take(struct search *search, uint32_t index)
{
	const struct view *view = search->view;
	struct location location;
	/* Not the magazine's tick, which a long wait may have outlasted. */
	const uint64_t held = held_under(slot_of(search->cache->peer), cache_tick(search->cache));
	const uint64_t seen = handle_is_present(view, handle_make(0, index))
				      ? object_acquire(&view->words[index], held)
				      : 0;

	if (!seen)
		return false;
	/*
	 * Its slab may have been reaped, and made again for another class, since we learnt of it.
	 */
	if (!object_locate(search->cache, index, &location) ||
	    location.class != &search->cache->classes[search->class]) {
		object_release(&view->words[index], handle_after(seen, index), CAUSE_NONE);
		if (atomic_load(&view->header->waiters))
			object_announce(view, index);
		return false;
	}
	search->found = handle_after(seen, index);
	return true;
}

bool take_hinted(struct search *search)
{
	struct magazine *magazine = search->magazine;

	do {
		while (magazine->count)
			if (search_take(search, handle_index(magazine->handles[--magazine->count])))
				return true;
	} while (magazine_refill(search->cache, magazine));
	return false;
}

static bool scan_slab(struct search *search, uint32_t slab)
{
	const struct view *view = search->view;
	uint32_t end;

	if (!slab_can_be_read(view, slab)) {
		search->saw_absent = true;
		return false;
	}
	if (slab_class(view, slab) != search->class)
		return false;
	end = slab_stop(view, slab);
	for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
		uint64_t word = atomic_load(&view->words[index]);

		if (state_of(word) == FREE && search_take(search, index)) {
			slab_announce(view, slab);
			/* With no hints left, the cache is as good as past any mark. */
			growth_look_ahead(search->cache, search->class, NO_GROW_MARK);
			return true;
		}
		/* A word that was FREE just now may have been reaped instead of taken. */
		search->saw_absent |= state_of(word) == ABSENT ||
				      (state_of(word) == FREE && !atomic_load(&view->words[index]));
		search->digest = search->digest * 31 + word;
	}
	/* A slab that was reaped after the first look seemed to have no objects. */
	search->saw_absent |= end <= slab_start(&view->geometry, slab);
	return false;
}

/* Looks at about this many objects. */
static bool scan_words(struct search *search, uint32_t objects)
{
	const struct geometry *geometry = &search->view->geometry;
	const uint32_t end = view_slab_end(search->view);
	uint32_t *slab = &search->magazine->scan_from;

	search->saw_absent = end < geometry->slabs;
	search->digest = 0;
	for (uint32_t left = MIN(end, slabs_for(geometry, objects)); left; left--) {
		*slab %= end;
		if (scan_slab(search, *slab))
			return true;
		++*slab;
	}
	return false;
}

bool take_after_brief_scan(struct search *search)
{
	return take_hinted(search) || scan_words(search, BRIEF_SCAN_OBJECTS);
}

static void scan_count(const struct view *view)
{
	atomic_fetch_add_explicit(&view->header->scans, 1, memory_order_relaxed);
}

/* Objects move while a pass is under way, so it takes two that agree to say that none is free. */
static int scan_until_still(struct search *search)
{
	scan_count(search->view);
	for (int pass = 0; pass < PASSES_MAX; pass++) {
		const uint64_t previous = search->digest;

		if (scan_words(search, search->view->geometry.limit))
			return 0;
		if (search->saw_absent)
			return -EAGAIN;
		if (pass && search->digest == previous)
			break;
	}
	return -ENOSPC;
}

/*
 * Whether a class can grow depends on the others, so a finding that it cannot is never remembered.
 */
static int scan_class(struct search *search)
{
	struct stock stock;
	int passes = 0;

	do {
		if (take_hinted(search) || scan_words(search, search->view->geometry.limit))
			return 0;
		stock = scan_for_stock(search->cache, search->class, 1);
	} while (stock.free && ++passes < PASSES_MAX);
	return stock.absent ? -EAGAIN : -ENOSPC;
}

static bool take_listed(struct search *search)
{
	for (int entry = 0; entry < RELEASES_LISTED; entry++) {
		const uint64_t handle = shortage_listed(search->view, entry);

		if (handle && search_take(search, handle_index(handle)))
			return true;
	}
	return false;
}

static void shortage_let_stores_drain(void)
{
	for (const int64_t end = now_us() + SHORTAGE_DELAY_US; now_us() <= end;)
		cpu_pause();
}

static void shortage_start_scan(const struct view *view, uint32_t shortage, uint64_t old_cursor)
{
	shortage_let_stores_drain();
	if (word_swap(&view->header->scan_cursor, old_cursor, cursor_make(shortage, 0)))
		scan_count(view);
}

/* Others may be scanning the same piece. Any of them may stop, so nobody reserves one. */
static bool shortage_scan_piece(struct search *search, uint64_t cursor)
{
	const struct view *view = search->view;
	const uint32_t first = (uint32_t)cursor;
	const uint32_t end = MIN((uint64_t)first + slabs_for(&view->geometry, BRIEF_SCAN_OBJECTS),
				 view->geometry.slabs);

	for (uint32_t slab = first; slab < end; slab++)
		if (scan_slab(search, slab))
			return true;
	word_swap(&view->header->scan_cursor, cursor, cursor + (end - first));
	return false;
}

int scan_in_shortage(struct search *search, int64_t deadline)
{
	const struct view *view = search->view;

	for (;;) {
		const uint32_t shortage = shortage_begin(view);
		const uint64_t cursor = atomic_load(&view->header->scan_cursor);
		/*
		 * Read on both sides of the list, whose objects may be reaped or come from growth.
		 */
		const bool had_absent = atomic_load(&view->header->has_absent);

		if (has_classes(&view->geometry)) {
			shortage_let_stores_drain();
			return scan_class(search);
		}
		if (take_listed(search) || take_hinted(search))
			return 0;
		if (!cursor_is_of(cursor, shortage))
			shortage_start_scan(view, shortage, cursor);
		else if (shortage_is_total(view))
			return had_absent || atomic_load(&view->header->has_absent) ? -EAGAIN
										    : -ENOSPC;
		else if ((uint32_t)cursor < view_slab_end(view) &&
			 shortage_scan_piece(search, cursor))
			return 0;
		if (now_us() >= deadline)
			return -ETIMEDOUT;
	}
}

int scan_everything(struct search *search, int64_t deadline)
{
	if (has_classes(&search->view->geometry))
		return scan_class(search);
	return view_is_quick_to_scan(search->view) ? scan_until_still(search)
						   : scan_in_shortage(search, deadline);
}

static struct stock slab_stock(const struct view *view, uint32_t slab)
{
	struct stock stock = { 0 };

	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const enum state state = state_of(word_peek(&view->words[index]));

		stock.free += state == FREE;
		stock.live += state != ABSENT;
	}
	return stock;
}

/* Another class's wholly free slab is as good as room, since the daemon would take it back. */
struct stock scan_for_stock(const slabd_cache *cache, uint32_t class, uint64_t enough)
{
	const struct view *view = &cache->view;
	const struct geometry *geometry = &view->geometry;
	const struct size_class *shape = &cache->classes[class];
	uint64_t room = geometry->room_bytes, numbers = geometry->slabs;
	const bool is_pinned = cache->options.no_reap || view_is_pinned(view);
	struct stock stock = { 0 };

	scan_count(view);
	for (uint32_t slab = 0, end = view_slab_end(view); slab < end && stock.free < enough;
	     slab++) {
		uint32_t its_class;
		struct stock own;

		if (!slab_can_be_read(view, slab))
			continue;
		its_class = slab_class(view, slab);
		own = its_class == class ? slab_stock(view, slab) : (struct stock){ 0 };
		stock.free += own.free;
		stock.live += own.live;
		if (own.live || (its_class != class && (is_pinned || slab_is_in_use(view, slab)))) {
			room -= MIN(room, cache->classes[its_class].slab_size);
			numbers--;
		}
	}
	stock.absent = has_classes(&view->geometry)
			       ? MIN(room / shape->slab_size, numbers) * shape->objects
			       : geometry->limit - stock.live;
	return stock;
}

void scan_to_hint(const struct view *view, uint32_t class, uint64_t enough)
{
	for (uint32_t slab = 0, end = view_slab_end(view); slab < end && enough; slab++) {
		const bool is_ours =
			slab_can_be_read(view, slab) && slab_class(view, slab) == class;
		const uint64_t free = is_ours ? slab_stock(view, slab).free : 0;

		if (free)
			slab_announce(view, slab);
		enough -= MIN(enough, free);
	}
}
