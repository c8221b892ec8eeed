/*
 * Handing an object to another attachment: the steps that offers, shares and queues have in common.
 */
#pragma once

#include "client/lib/alloc/magazine.h"
#include "client/lib/debug/checker.h"
#include "client/lib/link/deadline.h"
#include "proto/shm/cache/lease.h"

#define OBJECTS_AHEAD 3

/* What a sender acquires next was last in the taker's CPU, and each swap would wait for it. */
static inline void prefetch_coming_object(const slabd_cache *cache, const struct slabd_class_3 *use,
					  bool with_envelope)
{
	const uint32_t entry = (use->acquires_from ? magazine_held_count(use) : 0) - OBJECTS_AHEAD;
	uint32_t index;

	if (unlikely(entry >= use->capacity))
		return;
	index = handle_index(word_peek(&magazine_of(use)->handles[entry]));
	prefetch_for_write(object_address(cache, index));
	prefetch_for_write(&cache->view.words[index]);
	if (with_envelope)
		prefetch_for_write(envelope_at(&cache->view, index, 0));
}

int check_sendable(slabd_cache *cache, slabd_handle *handle, size_t length, bool may_be_borrowed);

/*
 * Whether this attachment may hand the object on, with that length. The handle may be replaced, as
 * by check_held_or_borrowed().
 */
static ALWAYS_INLINE int check_to_send(slabd_cache *cache, slabd_handle *handle, size_t length,
				       bool may_be_borrowed)
{
	const struct slabd_thread_3 *thread = slabd_thread_of_3(cache);

	prefetch_coming_object(cache, &thread->plain, false);
	if (likely(is_freshly_held(thread, *handle) && length <= cache->view.geometry.object_size))
		return 0;
	return check_sendable(cache, handle, length, may_be_borrowed);
}

/* The word's transition, which follows, is what makes the length visible to the taker. */
static ALWAYS_INLINE void length_store(const slabd_cache *cache, uint32_t place, uint64_t word,
				       uint64_t length)
{
	atomic_word *stored = length_at(&cache->view, place);

	lease_save(&cache->view, place, word);
	/* It seldom changes, and left unwritten its cache line stays with both sender and taker. */
	if (word_peek(stored) != length)
		atomic_store_explicit(stored, length, memory_order_relaxed);
}

static inline uint32_t taker_tag(slabd_cache *cache)
{
	return tag_make(slot_of(cache->peer), cache_tick(cache));
}

void describe_taken_in_general(slabd_cache *cache, uint32_t index, slabd_handle handle,
			       uint64_t length, struct slabd_object *ret);

static inline void describe_taken(slabd_cache *cache, uint32_t index, slabd_handle handle,
				  uint64_t length, struct slabd_object *ret)
{
	length &= LENGTH_BYTES;
	if (likely(cache->is_simple))
		*ret = (struct slabd_object){ handle, object_address(cache, index),
					      MIN(length, cache->view.geometry.object_size) };
	else
		describe_taken_in_general(cache, index, handle, length, ret);
}

static inline void describe_borrowed(slabd_cache *cache, uint32_t index, slabd_handle ticket,
				     uint64_t length, struct slabd_object *ret)
{
	describe_taken(cache, index, ticket, length, ret);
	ret->data = atomic_load_explicit(&cache->borrowed, memory_order_relaxed) +
		    ((char *)ret->data - cache->objects);
}

/* For a message whose length says that it has one. */
static inline void describe_envelope(const slabd_cache *cache, uint32_t place, uint64_t length,
				     struct slabd_message *ret)
{
	const struct envelope *envelope = envelope_at(&cache->view, place, length);
	const uint32_t size = envelope->meta_size;

	ret->meta_size = MIN(size, cache->view.geometry.max_meta_size);
	ret->meta = size ? envelope->meta : NULL;
	ret->reply_to = envelope->reply_to;
}

/* After the word or the cell that makes it another's. The handle is the one that the caller gave.
 */
static inline void note_handed_on(slabd_cache *cache, slabd_handle handle)
{
	if (unlikely(cache->checked))
		checker_given_up(cache, place_object(&cache->view, handle_index(handle)));
	deadline_end(cache, handle);
}

/*
 * Before a borrow is cloned or broadcast. A subscriber needs a ticket of its own to receive one, so
 * if all were in broadcasts or with their sender, nobody could ever free one.
 */
int check_ticket_for_subscribers(const slabd_cache *cache, slabd_handle ticket, bool is_cloning);
