/*
 * Senders read no clock, so an offer's age counts from the first tick that saw it. That time is
 * recorded beside the object's generation, so the record stops applying at a claim or a reuse.
 */
#pragma once

#include "proto/shm/cache/layout.h"

/* 32 bits of these last 497 days, which is more than the longest timeout. */
#define FIRST_SEEN_UNIT_MS 10

/* How long the object has been on offer, at least. 0 if no tick has seen it. */
static inline uint64_t first_seen_age_ms(const struct view *view, uint32_t index, uint64_t word)
{
	const uint64_t record = word_peek(&view->first_seen[index]);
	const uint32_t units = (uint32_t)(now_ms() / FIRST_SEEN_UNIT_MS) - (uint32_t)record;

	if (!record || generation_of(record) != generation_of(word) || !units)
		return 0;
	return (uint64_t)(units - 1) * FIRST_SEEN_UNIT_MS;
}

/* The same, and starts the clock if this is the first time. */
static inline uint64_t first_seen_record(const struct view *view, uint32_t index)
{
	const uint64_t word = atomic_load(&view->words[index]);
	const uint64_t record = word_peek(&view->first_seen[index]);

	if (!word_is_in_use(word) || state_of(word) == HELD)
		return 0;
	if (record && generation_of(record) == generation_of(word))
		return first_seen_age_ms(view, index, word);
	atomic_store(&view->first_seen[index], (uint64_t)generation_of(word) << 32 |
						       (uint32_t)(now_ms() / FIRST_SEEN_UNIT_MS));
	return 0;
}
