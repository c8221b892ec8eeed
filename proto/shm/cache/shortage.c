#include "proto/shm/cache/shortage.h"

void shortage_wake(const struct view *view)
{
	static const struct kept_fd no_pollers = { .fd = -1 };

	bell_ring(&view->header->released_bell, &no_pollers);
}

uint32_t shortage_begin(const struct view *view)
{
	uint32_t seen = atomic_load(&view->header->waiters), next;

	if (seen)
		return seen;
	next = (uint32_t)atomic_fetch_add(&view->header->shortages, 1) << 1 | 1;
	return atomic_compare_exchange_strong(&view->header->waiters, &seen, next) ? next : seen;
}

/*
 * It wakes the sleepers before it clears `waiters` too. If this process stopped just after clearing
 * it, no later release would wake them.
 */
void shortage_end(const struct view *view)
{
	shortage_wake(view);
	if (atomic_load(&view->header->waiters))
		atomic_store(&view->header->waiters, 0);
	shortage_wake(view);
}

/* An object that has been taken has another generation, so its entry never becomes true again. */
uint64_t shortage_listed(const struct view *view, int entry)
{
	atomic_word *listed = &view->header->released[entry];
	const uint64_t handle = atomic_load(listed);
	uint64_t word;

	if (!handle)
		return 0;
	word = handle_is_present(view, handle) ? atomic_load(&view->words[handle_index(handle)])
					       : 0;
	if (state_of(word) == FREE && generation_of(word) == generation_of(handle))
		return handle;
	word_swap(listed, handle, 0);
	return 0;
}

static bool list_add(const struct view *view, uint32_t index)
{
	const uint64_t word = atomic_load(&view->words[index]), handle = handle_make(word, index);

	for (int entry = 0; state_of(word) == FREE; entry++) {
		if (entry == RELEASES_LISTED)
			return false;
		if (shortage_listed(view, entry) == handle ||
		    word_swap(&view->header->released[entry], 0, handle))
			break;
	}
	return true;
}

void shortage_relieve(const struct view *view, uint32_t index)
{
	const bool is_of_use =
		!view_is_quick_to_scan(view) || bell_is_armed(&view->header->released_bell);

	if (is_of_use && list_add(view, index))
		shortage_wake(view);
	else
		shortage_end(view);
}

bool shortage_is_total(const struct view *view)
{
	const uint32_t shortage = atomic_load(&view->header->waiters);
	const uint64_t cursor = atomic_load(&view->header->scan_cursor);

	if (!shortage || !cursor_is_of(cursor, shortage) || (uint32_t)cursor < view_slab_end(view))
		return false;
	for (int entry = 0; entry < RELEASES_LISTED; entry++)
		if (shortage_listed(view, entry))
			return false;
	return atomic_load(&view->header->waiters) == shortage;
}
