#include "client/lib/alloc/magazine.h"

#include <string.h>

#include "client/lib/link/link.h"
#include "proto/util/barrier.h"

/* A magazine that is recalled this often in a tick is better off fenced, which spares the barriers.
 */
#define RECALLS_BEFORE_FENCING 16

/* Programs have these compiled in, so a change to any of them makes a new format. */
_Static_assert(sizeof(struct slabd_thread_3) <= THREAD_SIZE, "a thread's part");
_Static_assert(sizeof(struct slabd_magazine_3) == offsetof(struct magazine, handles) &&
		       offsetof(struct slabd_magazine_3, count) == offsetof(struct magazine, count),
	       "a magazine");
/* NOLINTNEXTLINE(misc-redundant-expression) */
_Static_assert(SLABD_GATE_OPEN_3 == GATE_OPEN, "the gate");
_Static_assert(CLASSES_MAX == 128, "the entries of the table");
_Static_assert(OFFSET_UNIT == 4096, "an entry of the table");

__thread size_t slabd_thread_offset_3 = NO_THREAD_OFFSET;

/* A thread that exits leaves its magazines, contents and all, to the next one that starts. */
static _Atomic bool number_is_taken[THREADS];
static _Atomic uint32_t numbers_used;
static pthread_key_t number_key;
static bool have_number_key;

static void return_number(void *taken)
{
	slabd_thread_offset_3 = NO_THREAD_OFFSET;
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
		if (++number == THREADS)
			return false;
	if (pthread_setspecific(number_key, (void *)&number_is_taken[number])) {
		atomic_store(&number_is_taken[number], false);
		return false;
	}

	atomic_raise(&numbers_used, number + 1);
	slabd_thread_offset_3 = FIRST_THREAD_OFFSET + number * THREAD_SIZE;
	return true;
}

static struct slabd_class_3 *use_in(const slabd_cache *cache, struct slabd_thread_3 *thread,
				    uint32_t class)
{
	return has_classes(&cache->view.geometry) ? &thread->classes[class] : &thread->plain;
}

static void thread_init(struct slabd_thread_3 *thread, const slabd_cache *cache)
{
	const struct geometry *geometry = &cache->view.geometry;

	thread->words = (uint64_t *)cache->view.words;
	thread->objects = cache->objects;
	thread->slab_shift = geometry->slab_shift;
	if (has_classes(geometry)) {
		thread->table = (uint64_t *)cache->view.table;
		thread->largest_size = geometry->object_size;
		thread->unit_shift = geometry->unit_shift;
		thread->first_rank = geometry->first_rank;
	} else if (geometry->magazines) {
		thread->object_size = geometry->object_size;
		thread->slab_gap = geometry->slab_gap;
	}
}

/* Empties it, and sends the next call down the slow path. */
static void magazine_put_away(slabd_cache *cache, struct slabd_class_3 *use)
{
	if (!use->capacity)
		return;
	magazine_flush(&cache->view, magazine_of(use), 0);
	use->acquires_from = use->releases_to = NULL;
	use->capacity = 0;
}

/* Starting again from the lowest slabs at each tick is what lets the others drain. */
static void use_begin_tick(slabd_cache *cache, struct slabd_class_3 *use, uint32_t tick)
{
	/* After a pause, the pages that refill.c asked for may have been reaped. */
	if (use->refills > 2 && tick != detail_of(use->tick + 1))
		cache->pages_requested = 0;
	magazine_put_away(cache, use);
	use->refills = use->refills > 2;
	use->recalls = use->keeps = 0;
	use->tick = tick;
	use->held = held_under(slot_of(cache->peer), tick);
}

struct slabd_class_3 *class_use(slabd_cache *cache, uint32_t class)
{
	const struct view *view = &cache->view;
	const uint32_t tick = cache_tick(cache), opened = view->opened;
	const uint32_t slabs_end = slab_start(&view->geometry, view_slab_end(view));
	struct slabd_thread_3 *thread;
	struct slabd_class_3 *use;

	if (slabd_thread_offset_3 == NO_THREAD_OFFSET && !take_number())
		return NULL;
	thread = slabd_thread_of_3(cache);
	if (unlikely(!thread->words))
		thread_init(thread, cache);
	/* To read the word of a wild handle, beyond the slabs, would allocate its page. */
	if (!cache->debugged && !cache->checked)
		*(has_classes(&view->geometry) ? &thread->class_limit : &thread->limit) =
			MIN(slabs_end, opened);
	use = use_in(cache, thread, class);
	if (unlikely(use->tick != tick || !use->held))
		use_begin_tick(cache, use, tick);
	return use;
}

static int magazine_claim(slabd_cache *cache, uint32_t class)
{
	struct process_state *state = process_state_of(cache);
	const int spares = state->spare_count > 0 ? atomic_fetch_sub(&state->spare_count, 1) : 0;

	return spares > 0 ? state->spares[spares - 1]
			  : claim_add(&cache->view, claim_make(slot_of(cache->peer), class, 0));
}

/* It registers only now, since a process that has done so is interrupted by every barrier. */
static bool may_be_unfenced(slabd_cache *cache, const struct slabd_class_3 *use)
{
	struct process_state *state = process_state_of(cache);

	if (cache->prepares || use->recalls >= RECALLS_BEFORE_FENCING ||
	    slots_have_any(cache->view.header->fencing_slots))
		return false;
	if (!state->has_registered && !barrier_register()) {
		magazines_fence(&cache->view, slot_of(cache->peer));
		return false;
	}
	state->has_registered = true;
	return true;
}

static bool magazine_reopen(slabd_cache *cache, struct slabd_class_3 *use, uint32_t class,
			    bool keeps)
{
	const struct view *view = &cache->view;
	const uint32_t capacity = magazine_capacity(&view->geometry, &cache->classes[class]);
	uint64_t gate;

	magazine_put_away(cache, use);
	if (shortage_lasts(view))
		return false;
	if (!use->magazine) {
		const int number = magazine_claim(cache, class);

		if (number < 0)
			return false;
		use->magazine = (struct slabd_magazine_3 *)magazine_at(view, number);
	}
	gate = magazine_open(view, magazine_of(use), class,
			     (keeps ? GATE_KEEPS : 0) |
				     (may_be_unfenced(cache, use) ? GATE_UNFENCED : 0));
	if (!gate)
		return false;
	use->keeps = keeps;
	use->is_fenced = !(gate & GATE_UNFENCED);
	use->released = keeps ? (uint32_t)gate : word_make(0, FREE, CAUSE_RELEASED);
	use->capacity = keeps ? capacity : MIN(capacity, BATCH_OBJECTS);
	use->stride = cache->classes[class].stride;
	use->releases_to = use->is_fenced ? NULL : use->magazine;
	use->acquires_from = keeps ? use->releases_to : NULL;
	return true;
}

void slabd_flush_3(slabd_cache *cache, struct slabd_class_3 *use)
{
	if (use->recalls < RECALLS_BEFORE_FENCING)
		use->recalls++;
	magazine_put_away(cache, use);
}

/* Returns whether it is open. */
static bool magazine_check_gate(slabd_cache *cache, struct slabd_class_3 *use)
{
	if (use->capacity && !magazine_is_open(magazine_of(use)))
		slabd_flush_3(cache, use);
	return use->capacity;
}

bool magazine_ensure(slabd_cache *cache, struct slabd_class_3 *use, uint32_t class, bool keeps)
{
	if (magazine_check_gate(cache, use) && (use->keeps || !keeps))
		return true;
	return cache->classes[class].size <= KEPT_SIZE_MAX &&
	       magazine_reopen(cache, use, class, keeps);
}

slabd_handle magazine_pop(slabd_cache *cache, struct slabd_class_3 *use)
{
	slabd_handle handle;

	if (use->keeps && use->capacity &&
	    slabd_pop_3(slabd_thread_of_3(cache), use, use->magazine, use->is_fenced, &handle))
		return handle;
	if (magazine_check_gate(cache, use))
		magazine_flush(&cache->view, magazine_of(use), 0);
	return 0;
}

/*
 * A thread keeps objects once it has acquired one in this tick, and stops when its magazine
 * overflows: to hand on a kept object takes a swap, and one that is only listed takes none.
 */
struct slabd_class_3 *magazine_with_room(slabd_cache *cache, uint32_t class)
{
	struct slabd_class_3 *use = class_use(cache, class);

	if (!use || !magazine_ensure(cache, use, class, use->keeps))
		return NULL;
	if (magazine_held_count(use) < use->capacity)
		return use;
	if (use->keeps)
		return magazine_reopen(cache, use, class, false) ? use : NULL;
	magazine_flush(&cache->view, magazine_of(use), 0);
	return use;
}

/* The daemon makes the barrier for the magazines that were opened before. */
int magazines_do_without_barriers(slabd_cache *cache, bool may_wait)
{
	struct call call = { .method = "io.slabd.RecallMagazines" };

	magazines_fence(&cache->view, slot_of(cache->peer));
	if (magazines_recall(&cache->view, ANY_CLASS, RECALL_ALL) >= 0)
		return 0;
	call.parameters = attachment_parameters(cache);
	if (may_wait)
		return link_call(cache->daemon, &call, NULL);
	link_notify(cache->daemon, call.method, call.parameters);
	return 0;
}

int magazines_prefault(slabd_cache *cache)
{
	struct process_state *state = process_state_of(cache);
	int count = 0, number;

	pthread_mutex_lock(&state->reserving);
	while (!state->is_prefaulted && count < PREFAULTED_THREADS &&
	       (number = claim_add(&cache->view, claim_make(slot_of(cache->peer), 0, 0))) >= 0) {
		atomic_store(&magazine_at(&cache->view, number)->count, 0);
		state->spares[count++] = number;
	}
	if (count)
		state->spare_count = count;
	state->is_prefaulted = true;
	pthread_mutex_unlock(&state->reserving);
	return magazines_do_without_barriers(cache, true);
}

void magazines_retire_all(slabd_cache *cache)
{
	const bool is_destroyed = atomic_load(&cache->view.header->destroyed);

	for (size_t number = 0; number < numbers_used; number++) {
		struct slabd_thread_3 *thread =
			(void *)((char *)cache + FIRST_THREAD_OFFSET + number * THREAD_SIZE);

		if (!thread->words)
			continue;
		for (uint32_t class = 0; class < cache->view.geometry.classes && !is_destroyed;
		     class ++)
			if (use_in(cache, thread, class)->magazine)
				magazine_retire(&cache->view,
						magazine_of(use_in(cache, thread, class)));
		memset(thread, 0, sizeof(*thread));
	}
}
