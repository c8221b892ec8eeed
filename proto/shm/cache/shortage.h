/*
 * Remembering that nothing is free. To find that out takes a scan of every word, since a free
 * object may be in any thread's magazine. A shortage lets one scan serve all who fail or wait:
 *
 * 1. Whoever finds no hint begins a shortage, by putting a new number in the header's `waiters`.
 * 2. A release stores its word and then reads `waiters`. In a shortage it also puts the object on
 *    a short list, and rings a bell. If the list is full, objects are plentiful, and the shortage
 *    ends.
 * 3. Those who need an object scan the words, a piece at a time, and share one cursor. Once that
 *    has reached the end, every free object is on the list.
 *
 * A release has no fence, so its store may be seen later than its read. The scan therefore starts
 * only after SHORTAGE_DELAY_US, which is many times what a CPU takes to drain its stores. Each tick
 * lists whatever is free all the same.
 */
#pragma once

#include "proto/shm/cache/layout.h"

#define SHORTAGE_DELAY_US 50
/* A scan of this many words takes about as long as that. */
#define BRIEF_SCAN_OBJECTS 32768

/* In such a cache a shortage serves only to wake sleepers. */
static inline bool view_is_quick_to_scan(const struct view *view)
{
	return slab_start(&view->geometry, view_slab_end(view)) <= BRIEF_SCAN_OBJECTS;
}

/* Returns the number of the shortage that there now is, which is never 0. */
uint32_t shortage_begin(const struct view *view);
/* Has every waiter look again. */
void shortage_wake(const struct view *view);
/* Also wakes every waiter. */
void shortage_end(const struct view *view);
/* For an object that has become FREE while `waiters` was not 0. */
void shortage_relieve(const struct view *view, uint32_t index);

/* The handle in that entry of the list, if its object is still free; else 0. */
uint64_t shortage_listed(const struct view *view, int entry);
/* Whether a shortage's scan has ended, and nothing is on the list. */
bool shortage_is_total(const struct view *view);

/* The cursor is a shortage's number, and the next slab to scan. */
static inline uint64_t cursor_make(uint32_t shortage, uint32_t slab)
{
	return (uint64_t)shortage << 32 | slab;
}

static inline bool cursor_is_of(uint64_t cursor, uint32_t shortage)
{
	return cursor >> 32 == shortage;
}
