#include "client/lib/queue/send.h"

#include <inttypes.h>
#include <string.h>

#include "client/lib/debug/debug.h"
#include "client/lib/handoff.h"
#include "client/lib/link/options.h"
#include "client/lib/queue/wait.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/run.h"

static ALWAYS_INLINE bool has_room(slabd_queue *queue, uint64_t position)
{
	return likely(position < atomic_load_explicit(&queue->limit, memory_order_relaxed)) ||
	       position < queue_limit_refresh(queue, position);
}

/* Returns the bits of a length that choose it. It leaves the envelope that the message has alone.
 */
static uint64_t envelope_write(const struct view *view, uint32_t place, uint64_t old_bits,
			       const struct new_envelope *new)
{
	const uint64_t bits = LENGTH_HAS_ENVELOPE |
			      (old_bits == LENGTH_HAS_ENVELOPE ? LENGTH_SECOND_ENVELOPE : 0);
	struct envelope *envelope;

	if (!new->meta_size && !new->reply_to)
		return 0;
	envelope = envelope_at(view, place, bits);
	envelope->reply_to = new->reply_to;
	envelope->meta_size = new->meta_size;
	if (new->meta_size)
		memmove(envelope->meta, new->meta, new->meta_size);
	return bits;
}

/*
 * Returns whether the object is now in the queue. If not, it is the sender's as before. With no new
 * envelope, it keeps any that it has.
 */
static ALWAYS_INLINE bool send_one(slabd_queue *queue, slabd_handle handle, uint64_t length,
				   const struct new_envelope *envelope, uint64_t *position)
{
	slabd_cache *cache = queue->cache;
	const struct queue_view *view = &queue->view;
	const uint32_t place = handle_index(handle);
	const uint64_t old_word = word_peek(word_at(&cache->view, place));
	const uint64_t bits = envelope_bits(&cache->view, place, old_word);
	uint64_t new_word;

	if (!has_room(queue, *position))
		return false;
	if (place_is_ticket(&cache->view, place))
		clones_begin(&cache->view);
	length_store(
		cache, place, old_word,
		length | (envelope ? envelope_write(&cache->view, place, bits, envelope) : bits));
	new_word = message_stage(view, handle, slot_of(cache->peer));

	do {
		if (!view->options.broadcast)
			message_note(view, place, *position);
		if (likely(queue_try_fill(view, handle_make(new_word, place), position))) {
			if (unlikely(cache->debugged) && view->options.broadcast &&
			    !place_is_ticket(&cache->view, place))
				debug_renamed(cache, handle, handle_make(new_word, place));
			lease_forget(&cache->view, place, old_word);
			return true;
		}
	} while (has_room(queue, *position) && !queue_is_shut(view));

	/* Another sender took the last cell, or the ring is sealed. */
	message_unstage(&cache->view, place, old_word);
	return false;
}

/* The fast path. Sends as many as are ordinary and have room, and leaves all else to send_some().
 */
static ALWAYS_INLINE int send_run(slabd_queue *queue, const struct slabd_object *objects,
				  size_t wanted, const struct new_envelope *envelope)
{
	const struct queue_view *view = &queue->view;
	slabd_cache *cache = queue->cache;
	const struct slabd_thread_3 *thread = slabd_thread_of_3(cache);
	const uint64_t tail = queue_tail(view), held = thread->plain.held,
		       note = note_make(view, tail);
	const uint64_t queued = word_make(1, QUEUED, tag_make(slot_of(held), view->number));
	const uint64_t object_size = cache->view.geometry.object_size;
	const uint32_t limit = thread->limit;
	atomic_word *const words = cache->view.words, *const lengths = cache->view.lengths,
			   *const notes = cache->view.notes;
	uint64_t cells[RUN_MAX], handles[RUN_MAX];
	uint32_t count = run_limit(view, tail, wanted), staged = 0, sent;

	if (unlikely(view->options.broadcast) || unlikely(!has_room(queue, tail + count - 1)))
		return 0;
	prefetch_coming_object(cache, &thread->plain,
			       envelope && view_has_records(&cache->view, 0));
	for (count = run_find_room(view, tail, count, cells); staged < count; staged++) {
		const uint64_t generation = objects[staged].handle & -SLABD_GENERATION_3;
		const uint32_t index = handle_index(objects[staged].handle);
		uint64_t length = objects[staged].size;

		if (unlikely(index >= limit || word_peek(&words[index]) != (generation | held) ||
			     length > object_size))
			break;
		length |= envelope ? envelope_write(&cache->view, index, 0, envelope) : 0;
		if (unlikely(word_peek(&lengths[index]) != length))
			atomic_store_explicit(&lengths[index], length, memory_order_relaxed);
		atomic_store_explicit(&notes[index], note + staged, memory_order_relaxed);
		message_stage_as(&words[index], generation + queued);
		handles[staged] = objects[staged].handle + SLABD_GENERATION_3;
	}
	sent = run_fill(view, tail, cells, handles, staged);
	while (unlikely(staged > sent)) {
		staged--;
		message_unstage(&cache->view, handle_index(objects[staged].handle),
				word_moved(objects[staged].handle, ABSENT, 0) | held);
	}
	if (likely(sent)) {
		position_advance(&view->header->tail, tail, tail + sent);
		queue_call_receivers(view, tail + sent, sent);
	}
	return (int)sent;
}

/* Sends those that fit at once, up to the first bad one. Returns how many, or the first's error. */
static NEVER_INLINE int send_some(slabd_queue *queue, const struct slabd_object *objects,
				  size_t count, const struct new_envelope *envelope)
{
	const struct queue_view *view = &queue->view;
	const uint64_t tail = queue_tail(view);
	uint64_t position = tail;
	int sent = 0, r = 0;

	if (view->options.broadcast && atomic_load(&view->header->joins) != queue->joins)
		queue_limit_refresh(queue, position);
	for (size_t i = 1; i < MIN(count, QUEUE_BULK_MAX); i += CACHE_LINE / sizeof(*view->cells))
		prefetch_for_write(queue_cell(view, position + i));
	/* A cell can be told from the last lap's only while `tail` is less than a lap behind it. */
	for (count = MIN(count, MIN(view->options.depth, QUEUE_BULK_MAX)); (size_t)sent < count;
	     sent++) {
		slabd_handle handle = objects[sent].handle;

		r = check_to_send(queue->cache, &handle, objects[sent].size, true);
		if (unlikely(view->options.broadcast && r == 0 &&
			     handle_is_ticket(&queue->cache->view, handle)))
			r = check_ticket_for_subscribers(queue->cache, handle, false);
		if (unlikely(r < 0 ||
			     !send_one(queue, handle, objects[sent].size, envelope, &position)))
			break;
		note_handed_on(queue->cache, objects[sent].handle);
	}
	if (unlikely(!sent))
		return r;

	position_advance(&view->header->tail, tail, position);
	if (view->options.broadcast) {
		bell_ring(&view->header->data, &view->event);
		broadcast_trim(view, position, TRIM_QUICKLY, view->cell_mask);
	} else {
		queue_call_receivers(view, position, sent);
	}
	return sent;
}

/* A queue that is shut still takes its own failed messages. Returns 1 if this was one. */
static int retry_after_shutdown(slabd_queue *queue, const struct slabd_object *object,
				const struct new_envelope *envelope)
{
	const struct view *view = &queue->cache->view;
	slabd_handle handle = object->handle;
	uint32_t place;
	uint64_t word, bits;

	if (check_held_or_borrowed(queue->cache, &handle) < 0)
		return 0;
	place = handle_index(handle);
	word = word_peek(word_at(view, place));
	if (state_of(word) != LEASED || queue_number_of(word) != queue->view.number ||
	    !(lease_note(view, place, word) & NOTE_FAILED))
		return 0;
	bits = envelope_bits(view, place, word);
	lease_retry(&queue->view, place, word,
		    object->size | (envelope ? envelope_write(view, place, bits, envelope) : bits));
	note_handed_on(queue->cache, object->handle);
	return 1;
}

static NEVER_INLINE int send_after_waiting(slabd_queue *queue, const struct slabd_object *objects,
					   size_t count, const struct new_envelope *envelope,
					   int timeout_ms)
{
	struct queue_wait wait = { .timeout_ms = timeout_ms };
	int r;

	/* Another thread may have received it, and it is this one that now waits. */
	if (timeout_ms)
		deadline_extend(queue->cache, objects->handle);
	do
		r = queue_await(queue, SENDING, &wait)
			    ?: send_some(queue, objects, count, envelope);
	while (r == 0);
	return r == -EPIPE ? retry_after_shutdown(queue, objects, envelope) ?: r : r;
}

static ALWAYS_INLINE int send_single(slabd_queue *queue, slabd_handle handle, size_t length,
				     const struct new_envelope *envelope, int timeout_ms)
{
	const struct slabd_object object = { .handle = handle, .size = length };
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, SENDING) ?: queue_check_receivers(queue);

	if (unlikely(r < 0))
		return r;
	if (envelope && place_is_present(&queue->cache->view, handle_index(handle)) &&
	    (r = records_ensure(queue->cache, handle_index(handle))) < 0)
		return r;
	r = send_run(queue, &object, 1, envelope) ?: send_some(queue, &object, 1, envelope)
		    ?: send_after_waiting(queue, &object, 1, envelope, timeout_ms);
	return MIN(r, 0);
}

int slabd_send(slabd_queue *queue, slabd_handle handle, size_t length, int timeout_ms)
{
	return send_single(queue, handle, length, NULL, timeout_ms);
}

int send_in_envelope(slabd_queue *queue, slabd_handle handle, size_t length,
		     const struct new_envelope *envelope, int timeout_ms)
{
	const slabd_cache *cache = queue->cache;

	if (envelope->meta_size > cache->options.max_meta_size)
		return fail(
			EMSGSIZE,
			"%zu bytes of metadata are more than the max_meta_size of cache \"%s\", %" PRIu64,
			envelope->meta_size, cache->name, cache->options.max_meta_size);
	if (envelope->meta_size && !envelope->meta)
		return fail(EINVAL, "the envelope has a meta_size of %zu, but its meta is NULL",
			    envelope->meta_size);
	return send_single(queue, handle, length, envelope, timeout_ms);
}

int slabd_send_envelope(slabd_queue *queue, slabd_handle handle, size_t length,
			const struct slabd_envelope *envelope, int timeout_ms)
{
	struct slabd_envelope known = { 0 };
	const slabd_queue *answers;
	const int r =
		envelope ? struct_import(&known, sizeof(known), envelope, "slabd_envelope") : 0;

	if (r < 0)
		return r;
	answers = known.reply_to;
	if (answers && (answers->cache->id != queue->cache->id || answers->view.options.broadcast ||
			answers->aside_kind == ASIDE_FAILED))
		return fail(
			EINVAL,
			"reply_to must be a work queue of cache \"%s\" that can be sent to, which \"%s\" is not",
			queue->cache->name, answers->name);
	return send_in_envelope(
		queue, handle, length,
		&(struct new_envelope){ known.meta, known.meta_size, answers ? answers->id : 0 },
		timeout_ms);
}

int slabd_send_bulk(slabd_queue *queue, const struct slabd_object *objects, size_t count,
		    int timeout_ms)
{
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, SENDING) ?: queue_check_receivers(queue);
	size_t sent = 0;

	if (unlikely(r < 0 || !count))
		return r;
	for (count = MIN(count, INT32_MAX); sent < count; sent += r) {
		r = send_run(queue, objects + sent, count - sent, NULL)
			    ?: send_some(queue, objects + sent, count - sent, NULL);
		if (r == 0 && !sent)
			r = send_after_waiting(queue, objects, count, NULL, timeout_ms);
		if (r <= 0)
			break;
	}
	return sent ? (int)sent : r;
}
