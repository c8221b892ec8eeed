/* Putting objects into a queue. proto/shm/queue/ring.h explains the order of the steps. */

#include "client/lib/debug/debug.h"
#include "client/lib/handoff.h"
#include "client/lib/queue/wait.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/work.h"

static ALWAYS_INLINE bool has_room(slabd_queue *queue, uint64_t position)
{
	return likely(position < atomic_load_explicit(&queue->limit, memory_order_relaxed)) ||
	       position < queue_limit_refresh(queue, position);
}

/* Returns whether the object is now in the queue. If not, it is the sender's as before. */
static ALWAYS_INLINE bool send_one(slabd_queue *queue, slabd_handle handle, size_t length,
				   uint64_t *position)
{
	slabd_cache *cache = queue->cache;
	const struct queue_view *view = &queue->view;
	const uint32_t index = handle_index(handle);
	const uint64_t old_word = word_peek(&cache->view.words[index]);
	uint64_t new_word;

	if (!has_room(queue, *position))
		return false;
	length_store(cache, index, old_word, length);
	new_word = message_stage(view, handle, slot_of(cache->peer));

	do {
		if (!view->options.broadcast)
			message_note(view, index, *position);
		if (likely(queue_try_fill(view, handle_make(new_word, index), position))) {
			if (unlikely(cache->debugged) && view->options.broadcast)
				debug_renamed(cache, handle, handle_make(new_word, index));
			note_handed_on(cache, handle);
			return true;
		}
	} while (has_room(queue, *position));

	/* Another sender took the last cell. */
	message_unstage(&cache->view, index, old_word);
	return false;
}

/* Sends those that fit at once, up to the first bad one. Returns how many, or the first's error. */
static ALWAYS_INLINE int send_some(slabd_queue *queue, const struct slabd_object *objects,
				   size_t count)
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
		r = check_to_send(queue->cache, objects[sent].handle, objects[sent].size);
		if (unlikely(r < 0 ||
			     !send_one(queue, objects[sent].handle, objects[sent].size, &position)))
			break;
	}
	if (unlikely(!sent))
		return r;

	position_advance(&view->header->tail, tail, position);
	bell_ring(&view->header->data, &view->event);
	if (view->options.broadcast)
		broadcast_trim(view, position, TRIM_QUICKLY, view->cell_mask);
	return sent;
}

static NEVER_INLINE int send_after_waiting(slabd_queue *queue, const struct slabd_object *objects,
					   size_t count, int timeout_ms)
{
	struct queue_wait wait = { .timeout_ms = timeout_ms };
	int r;

	do
		r = queue_await(queue, SENDING, &wait) ?: send_some(queue, objects, count);
	while (r == 0);
	return r;
}

int slabd_send(slabd_queue *queue, slabd_handle handle, size_t length, int timeout_ms)
{
	const struct slabd_object object = { .handle = handle, .size = length };
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, SENDING) ?: queue_check_receivers(queue);

	if (unlikely(r < 0))
		return r;
	r = send_some(queue, &object, 1) ?: send_after_waiting(queue, &object, 1, timeout_ms);
	return MIN(r, 0);
}

int slabd_send_bulk(slabd_queue *queue, const struct slabd_object *objects, size_t count,
		    int timeout_ms)
{
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, SENDING) ?: queue_check_receivers(queue);
	size_t sent = 0;

	if (unlikely(r < 0 || !count))
		return r;
	for (count = MIN(count, INT32_MAX); sent < count; sent += r) {
		r = send_some(queue, objects + sent, count - sent);
		if (r == 0 && !sent)
			r = send_after_waiting(queue, objects, count, timeout_ms);
		if (r <= 0)
			break;
	}
	return sent ? (int)sent : r;
}
