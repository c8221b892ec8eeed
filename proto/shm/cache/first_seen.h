/*
 * Since when an object has been on offer, leased or set aside. The time is recorded beside the
 * object's generation, so the record stops applying at a claim or a reuse. Whoever offers an object
 * reads no clock, so an offer's age counts from the first tick that saw it.
 */
#pragma once

#include "proto/shm/cache/message.h"

/* 32 bits of these last 497 days, which is more than the longest timeout. */
#define FIRST_SEEN_UNIT_MS 10

static inline void first_seen_store_at(atomic_word *record, uint64_t word, int64_t time_ms)
{
	atomic_store_explicit(record,
			      (uint64_t)generation_of(word) << 32 |
				      (uint32_t)((uint64_t)time_ms / FIRST_SEEN_UNIT_MS),
			      memory_order_relaxed);
}

static inline void first_seen_store(const struct view *view, uint32_t place, uint64_t word,
				    int64_t time_ms)
{
	first_seen_store_at(first_seen_at(view, place), word, time_ms);
}

/* At least this long. 0 if no time has been recorded. */
static inline uint64_t first_seen_age_ms(const struct view *view, uint32_t place, uint64_t word,
					 int64_t now)
{
	const uint64_t record = word_peek(first_seen_at(view, place));
	const uint32_t units = (uint32_t)(now / FIRST_SEEN_UNIT_MS) - (uint32_t)record;

	/* The record may be of a time after `now` was read. */
	if (!record || generation_of(record) != generation_of(word) || !units ||
	    units > UINT32_MAX - 100000)
		return 0;
	return (uint64_t)(units - 1) * FIRST_SEEN_UNIT_MS;
}

/* The same for the daemon's tick, which also starts the clock if nobody has. */
static inline uint64_t first_seen_record(const struct view *view, uint32_t place)
{
	const uint64_t word = atomic_load(word_at(view, place));
	const uint64_t record = word_peek(first_seen_at(view, place));

	if (!word_is_in_use(word) || state_of(word) == HELD)
		return 0;
	if (!record || generation_of(record) != generation_of(word))
		first_seen_store(view, place, word, now_ms());
	return first_seen_age_ms(view, place, word, now_ms());
}
