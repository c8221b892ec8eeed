#include "client/lib/handoff.h"

#include <inttypes.h>

#include "client/lib/attach/attachment.h"
#include "client/lib/attach/locate.h"
#include "client/lib/debug/debug.h"
#include "proto/shm/cache/sweep.h"
#include "proto/shm/cache/ticket.h"
#include "proto/util/bitset.h"
#include "proto/util/error.h"

NEVER_INLINE int check_sendable(slabd_cache *cache, slabd_handle *handle, size_t length,
				bool may_be_borrowed)
{
	struct location location;
	int r = attachment_ensure(cache)
			?: may_be_borrowed ? check_held_or_borrowed(cache, handle)
					   : check_held(cache, *handle);

	if (r < 0)
		return r;
	object_locate(cache, place_object(&cache->view, handle_index(*handle)), &location);
	if (length > location.class->size)
		return fail(EINVAL,
			    "a length of %zu is more than the %" PRIu64
			    " bytes of an object of cache \"%s\"",
			    length, location.class->size, cache->name);
	return cache->debugged && !handle_is_ticket(&cache->view, *handle)
		       ? debug_check_red_zone(cache, *handle)
		       : 0;
}

/* An owner may write beyond the sender's length, and send more on. A borrower has only that,
 * unless it may have several clones of the object. */
void describe_taken_in_general(slabd_cache *cache, uint32_t index, slabd_handle handle,
			       uint64_t length, struct slabd_object *ret)
{
	struct location location;
	const uint64_t size = object_locate(cache, index, &location) ? location.class->size : 0;

	*ret = (struct slabd_object){ handle, location.data, MIN(length, size) };
	if (cache->checked)
		checker_taken(cache, index,
			      handle_is_ticket(&cache->view, handle) &&
					      !cache->view.header->has_clones
				      ? ret->size
				      : size);
}

static ALWAYS_INLINE int prepare_to_send(slabd_cache *cache, slabd_handle handle, size_t length)
{
	const int r = check_to_send(cache, &handle, length, false);

	if (likely(r == 0))
		length_store(cache, handle_index(handle),
			     word_peek(&cache->view.words[handle_index(handle)]), length);
	return r;
}

static ALWAYS_INLINE int prepare_to_take(slabd_cache *cache, slabd_handle handle)
{
	int r = attachment_ensure(cache);

	if (r < 0)
		return r;
	return likely(handle_is_present(&cache->view, handle)) ? 0 : refuse_handle(cache, handle);
}

int slabd_offer(slabd_cache *cache, slabd_handle handle, size_t length, slabd_peer taker)
{
	const struct view *view = &cache->view;
	int r = prepare_to_send(cache, handle, length);

	if (r < 0)
		return r;
	if (taker == SLABD_ANYONE) {
		object_offer(view, handle, TAG_ANYONE, false);
		note_handed_on(cache, handle);
		return 0;
	}
	if (!peer_is_alive(view, taker))
		return fail(ESRCH, "peer %016" PRIx64 " is not attached to cache \"%s\"", taker,
			    cache->name);

	object_offer(view, handle, tag_of(taker), !slabd_thread_of_3(cache)->plain.releases_to);
	note_handed_on(cache, handle);
	/* The sweep for a taker that died just now may already have passed this word. */
	if (unlikely(!peer_is_alive(view, taker)))
		object_free(view, handle_index(handle), word_moved(handle, OFFERED, tag_of(taker)),
			    CAUSE_PEER_GONE);
	return 0;
}

int slabd_claim(slabd_cache *cache, slabd_handle handle, struct slabd_object *ret)
{
	const uint32_t index = handle_index(handle);
	int r = prepare_to_take(cache, handle);

	if (r < 0)
		return r;
	if (!object_claim(&cache->view.words[index], handle, cache->peer, taker_tag(cache)))
		return refuse_handle(cache, handle);
	describe_taken(cache, index, handle_after(handle, index),
		       word_peek(&cache->view.lengths[index]), ret);
	if (unlikely(cache->debugged))
		debug_taken(cache, ret, CALLER);
	return 0;
}

static int check_readers(const slabd_cache *cache, const slabd_peer *readers, size_t count)
{
	BITSET(slots_seen, SLOTS) = { 0 };

	if (count > cache->view.geometry.max_readers)
		return fail(EUSERS, "%zu readers are more than the max_readers of cache \"%s\", %u",
			    count, cache->name, cache->view.geometry.max_readers);
	for (size_t i = 0; i < count; i++) {
		const bool slot_was_seen = bitset_has(slots_seen, slot_of(readers[i]));

		if (readers[i] == SLABD_ANYONE)
			return fail(EINVAL,
				    "SLABD_ANYONE cannot be a reader; publish the object instead");
		for (size_t earlier = 0; slot_was_seen && earlier < i; earlier++)
			if (readers[earlier] == readers[i])
				return fail(EINVAL,
					    "peer %016" PRIx64 " is among the readers twice",
					    readers[i]);
		bitset_add(slots_seen, slot_of(readers[i]));
	}
	return 0;
}

static enum cause judge_addressee(uint64_t ticket, uint32_t index, void *context)
{
	const struct view *view = context;
	const uint64_t living = atomic_load(&view->peers[slot_of(ticket)]);

	return state_of(ticket) == OFFERED && tag_of(ticket) != tag_of(living) ? CAUSE_PEER_GONE
									       : CAUSE_NONE;
}

int slabd_share(slabd_cache *cache, slabd_handle handle, size_t length, const slabd_peer *readers,
		size_t count)
{
	struct view *view = &cache->view;
	slabd_peer living[READERS_MAX];
	int alive = 0, still_alive = 0;
	int r = attachment_ensure(cache) ?: check_readers(cache, readers, count) ?: prepare_to_send(cache, handle, length);

	if (r < 0)
		return r;
	for (size_t i = 0; i < count; i++)
		if (peer_is_alive(view, readers[i]))
			living[alive++] = readers[i];
	if (!alive)
		return slabd_release(cache, handle);

	object_share(view, handle, living, alive);
	note_handed_on(cache, handle);
	for (int i = 0; i < alive; i++)
		still_alive += peer_is_alive(view, living[i]);
	/* As in slabd_offer(). */
	if (unlikely(still_alive < alive))
		tickets_sweep(view, handle_index(handle), handle, judge_addressee, view,
			      &(struct tally){ 0 });
	return still_alive;
}

int slabd_publish(slabd_cache *cache, slabd_handle handle, size_t length, unsigned flags)
{
	int r;

	if (flags & ~SLABD_PERSIST)
		return fail(EINVAL, "unknown publication flags %#x", flags & ~SLABD_PERSIST);
	r = prepare_to_send(cache, handle, length);
	if (r < 0)
		return r;
	object_publish(&cache->view, handle, flags & SLABD_PERSIST ? 0 : slot_of(cache->peer));
	note_handed_on(cache, handle);
	return 0;
}

static int fail_max_readers(const slabd_cache *cache, slabd_handle handle)
{
	return fail(EUSERS, "object %016" PRIx64 " of cache \"%s\" already has its max_readers, %u",
		    handle, cache->name, cache->view.geometry.max_readers);
}

int slabd_borrow(slabd_cache *cache, slabd_handle handle, struct slabd_object *ret)
{
	slabd_handle ticket;
	int r = prepare_to_take(cache, handle);

	if (r < 0)
		return r;
	r = ticket_borrow(&cache->view, handle, cache->peer, taker_tag(cache), &ticket);
	if (r == -EUSERS)
		return fail_max_readers(cache, handle);
	if (r < 0)
		return refuse_handle(cache, handle);
	describe_borrowed(cache, handle_index(handle), ticket,
			  word_peek(&cache->view.lengths[handle_index(handle)]), ret);
	return 0;
}

/* Makes the caller's own object shared, and replaces the handle with that of its ticket. */
static int clone_first(slabd_cache *cache, slabd_handle *handle)
{
	const struct view *view = &cache->view;
	const uint32_t index = handle_index(*handle);
	const uint64_t word = word_peek(&view->words[index]);
	const int r = view->geometry.max_readers < 2 ? fail_max_readers(cache, *handle)
						     : records_ensure(cache, index);

	if (r < 0)
		return r;
	if (state_of(word) == LEASED)
		lease_copy_to_ticket(view, index, word);
	object_clone(view, index, word);
	*handle = first_ticket_handle(view, *handle);
	return 0;
}

int check_ticket_for_subscribers(const slabd_cache *cache, slabd_handle ticket, bool is_cloning)
{
	const struct view *view = &cache->view;
	const struct ticket_census census =
		tickets_count(view, place_object(view, handle_index(ticket)), slot_of(cache->peer));

	if ((is_cloning && !census.broadcast) ||
	    census.broadcast + census.own + is_cloning < view->geometry.max_readers)
		return 0;
	return fail(
		EUSERS,
		"object %016" PRIx64
		" of cache \"%s\" would have its max_readers, %u, with no reference left for a subscriber",
		ticket, cache->name, view->geometry.max_readers);
}

int slabd_clone(slabd_cache *cache, slabd_handle handle, size_t length, struct slabd_object *ret)
{
	slabd_handle source = handle, clone;
	int r = check_to_send(cache, &source, length, true);

	if (r < 0)
		return r;
	clones_begin(&cache->view);
	r = handle_is_ticket(&cache->view, source)
		    ? check_ticket_for_subscribers(cache, source, true)
		    : clone_first(cache, &source);
	if (r < 0)
		return r;
	r = ticket_add(&cache->view, source, taker_tag(cache), &clone);
	if (r < 0)
		return r == -EUSERS ? fail_max_readers(cache, handle)
				    : refuse_handle(cache, handle);
	describe_borrowed(cache, place_object(&cache->view, handle_index(clone)), clone, length,
			  ret);
	return 0;
}

int slabd_revoke(slabd_cache *cache, slabd_handle handle)
{
	int r = prepare_to_take(cache, handle);

	if (r < 0)
		return r;
	return object_revoke(&cache->view, handle) ? 0 : refuse_handle(cache, handle);
}
