/* Taking objects out of a queue. proto/shm/queue/ring.h explains the order of the steps. */
#include "client/lib/debug/debug.h"
#include "client/lib/handoff.h"
#include "client/lib/queue/subscription.h"
#include "client/lib/queue/wait.h"
#include "client/lib/queue/work.h"
#include "proto/shm/queue/run.h"

#define MESSAGES_AHEAD 3

/* In a stream, the messages that follow are already there, and each envelope would be a cache miss.
 */
static ALWAYS_INLINE void prefetch_coming_envelope(const slabd_queue *queue, uint64_t position)
{
	const slabd_cache *cache = queue->cache;
	const uint64_t cell = word_peek(queue_cell(&queue->view, position));
	const uint32_t index = handle_index(cell);

	if (!cell_is_filled(&queue->view, cell, position) || index >= cache->view.geometry.limit)
		return;
	__builtin_prefetch(envelope_at(&cache->view, index, 0));
}

/* The fast path. Takes as many as are ordinary, and leaves all else to work_receive_some(). */
static ALWAYS_INLINE int receive_run(slabd_queue *queue, struct slabd_message *ret, int wanted)
{
	const struct queue_view *view = &queue->view;
	slabd_cache *cache = queue->cache;
	const struct view *objects = &cache->view;
	const uint64_t head = queue_head(view);
	const uint32_t opened = objects->opened, recorded = objects->recorded,
		       number = view->number, slot = slot_of(cache->peer);
	atomic_word *const words = objects->words;
	uint64_t cells[RUN_MAX], leases[RUN_MAX], lengths[RUN_MAX];
	uint32_t count, taken = 0;
	int64_t time_ms;

	if (unlikely(!queue->has_runs || backlog_is_pending(&view->header->aside[ASIDE_REPEAT])))
		return 0;
	count = run_find_messages(view, head, run_limit(view, head, wanted), cells);
	for (uint32_t i = 0; i < count; i++) {
		const uint32_t index = handle_index(cells[i]);

		if (unlikely(index >= opened)) {
			count = i;
			break;
		}
		prefetch_for_write(&words[index]);
		__builtin_prefetch(object_address(cache, index));
	}
	if (unlikely(!count))
		return 0;
	time_ms = now_coarse_ms();
	for (; taken < count; taken++) {
		const uint32_t index = handle_index(cells[taken]);

		lengths[taken] = word_peek(&objects->lengths[index]);
		if (unlikely(lengths[taken] & LENGTH_HAS_ENVELOPE && index >= recorded))
			break;
		leases[taken] = run_take(&words[index], cells[taken], number, slot);
		if (unlikely(!leases[taken]))
			break;
	}
	if (unlikely(!taken))
		return 0;
	position_advance(&view->header->head, head, head + taken);
	bell_ring(&view->header->room, &view->event);
	if (wanted == 1 && unlikely(*lengths & LENGTH_HAS_ENVELOPE))
		prefetch_coming_envelope(queue, head + MESSAGES_AHEAD);

	for (uint32_t i = 0; i < taken; i++) {
		const uint32_t index = handle_index(cells[i]);

		first_seen_store_at(&objects->first_seen[index], leases[i], time_ms);
		ret[i] = (struct slabd_message){
			{ handle_make(leases[i], index), object_address(cache, index),
			  MIN(lengths[i] & LENGTH_BYTES, objects->geometry.object_size) },
			.sequence = head + i,
			.deliveries = 1
		};
		if (unlikely(lengths[i] & LENGTH_HAS_ENVELOPE))
			describe_envelope(cache, index, lengths[i], &ret[i]);
	}
	return (int)taken;
}

static NEVER_INLINE int receive_more(slabd_queue *queue, struct slabd_message *ret, int wanted)
{
	return receive_run(queue, ret, wanted);
}

static NEVER_INLINE int work_receive_some(slabd_queue *queue, struct slabd_message *ret, int count)
{
	const struct queue_view *view = &queue->view;
	uint64_t head, position;
	int64_t time_ms = 0;
	int taken = 0, r = 0;

	if (unlikely(backlog_is_pending(queue_backlog(queue))))
		taken = work_receive_aside(queue, ret);
	if (unlikely(taken || queue->aside_kind == ASIDE_FAILED))
		return taken;
	head = position = queue_head(view);
	while (taken < count) {
		const uint64_t cell = atomic_load(queue_cell(view, position));
		uint64_t word;

		head = queue_head(view);
		if (unlikely(head > position)) {
			position = head;
			continue;
		}
		if (!cell_is_filled(view, cell, position))
			break;
		word = cell_word(view, cell, QUEUED);
		if (likely(word)) {
			const uint32_t place = handle_index(cell);

			/* A repeat comes alone, so that a message which kills its receiver takes no
			 * other along. */
			if (unlikely(deliveries_of(word)) && taken)
				break;
			time_ms = time_ms ?: now_coarse_ms();
			/* The swap also fails if the daemon has only adopted the word, so look
			 * again. */
			r = work_take(queue, place, word, time_ms, &ret[taken]);
			if (unlikely(r < 0))
				break;
			if (unlikely(!r))
				continue;
			ret[taken++].sequence = position;
			if (unlikely(deliveries_of(word))) {
				work_describe_repeat(queue, place, ret);
				count = 1;
			}
		}
		position++;
	}
	if (position > head) {
		position_advance(&view->header->head, head, position);
		bell_ring(&view->header->room, &view->event);
	}
	return taken ?: MIN(r, 0);
}

static ALWAYS_INLINE int receive_some(slabd_queue *queue, struct slabd_message *ret, int count)
{
	int taken, more;

	if (queue->view.options.broadcast)
		return subscription_receive(queue, ret, count);
	taken = more = receive_run(queue, ret, count);
	/* A run also ends at the end of the ring, or at its greatest length. */
	while (more && taken < count &&
	       (more == RUN_MAX || !((ret[taken - 1].sequence + 1) & queue->view.cell_mask))) {
		more = receive_more(queue, ret + taken, count - taken);
		taken += more;
	}
	return taken ?: work_receive_some(queue, ret, count);
}

/* The timer runs from before the message is taken, so that a process that stops just then is
 * killed. */
static NEVER_INLINE int receive_one_by_deadline(slabd_queue *queue, struct slabd_message *ret)
{
	const struct deadline_terms terms = { queue->cache, queue, queue->deadline_ms,
					      &queue->cache->view.deadlines[slot_of(queue->peer)] };
	const int timer = terms.timeout_ms ? deadline_start(&terms) : 0;
	const int r = timer < 0 ? timer : receive_some(queue, ret, 1);

	if (terms.timeout_ms && timer >= 0)
		deadline_assign(timer, r > 0 ? ret->object.handle : 0);
	return r;
}

/* `r` is what the first try gave. -EUSERS says that a broadcast's next message has no ticket left.
 */
static NEVER_INLINE int receive_after_waiting(slabd_queue *queue, int timeout_ms,
					      struct slabd_message *ret, int count, int r)
{
	struct queue_wait wait = { .timeout_ms = timeout_ms,
				   .in_bulk = count > 1,
				   .member.is_warm = atomic_load_explicit(&queue->is_warm,
									  memory_order_relaxed) };

	while (r == 0 || r == -EUSERS) {
		r = r ? queue_pause(queue, &wait, 0) : queue_await(queue, RECEIVING, &wait);
		if (r == 0)
			r = queue->deadline_ms ? receive_one_by_deadline(queue, ret)
					       : receive_some(queue, ret, count);
	}
	queue_wait_end(queue, &wait, r > 0);
	return r;
}

static ALWAYS_INLINE int receive(slabd_queue *queue, int timeout_ms, struct slabd_message *ret,
				 int count)
{
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, RECEIVING);

	if (unlikely(r < 0 || !count))
		return r;
	r = unlikely(atomic_load_explicit(&queue->deadline_ms, memory_order_relaxed))
		    ? receive_one_by_deadline(queue, ret)
		    : receive_some(queue, ret, count);
	if (unlikely(r == 0 || r == -EUSERS))
		r = receive_after_waiting(queue, timeout_ms, ret, count, r);
	for (int i = 0; unlikely(queue->cache->debugged) && i < r; i++)
		if (!(ret[i].flags & SLABD_MESSAGE_SHARED))
			debug_taken(queue->cache, &ret[i].object, CALLER);
	return r;
}

int slabd_receive(slabd_queue *queue, int timeout_ms, struct slabd_message *ret)
{
	const int r = receive(queue, timeout_ms, ret, 1);

	return MIN(r, 0);
}

int slabd_receive_bulk(slabd_queue *queue, int timeout_ms, struct slabd_message *ret, size_t count)
{
	return receive(queue, timeout_ms, ret, (int)MIN(count, INT32_MAX));
}

/* A receiver that died may have taken messages without moving the head past them. */
int slabd_queue_count(slabd_queue *queue)
{
	const struct queue_view *view = &queue->view;
	const int aside = queue_ensure(queue) ?: work_count_aside(queue);
	uint64_t first, end;

	if (aside < 0 || queue->aside_kind == ASIDE_FAILED)
		return aside;
	end = queue_end(view);
	first = queue_head(view);
	first = MAX(first, end - MIN(end, view->cell_mask + 1));
	while (first < end &&
	       !cell_word(view, atomic_load(queue_cell(view, first)), queue_waiting_state(view)))
		first++;
	return aside + (int)position_back(end, first);
}

int slabd_queue_trim(slabd_queue *queue, uint32_t keep)
{
	const struct queue_view *view = &queue->view;
	const int r = queue_ensure(queue);

	if (r < 0)
		return r;
	if (!view->options.broadcast)
		return fail(EINVAL, "queue \"%s\" is not a broadcast, so nothing of it is dropped",
			    queue->name);
	/* The trim itself leaves `retain` messages before the position that it is given. */
	broadcast_trim(view,
		       position_back(queue_end(view), position_back(keep, view->options.retain)),
		       TRIM_FOR_ROOM, view->cell_mask + 1);
	return 0;
}

int slabd_queue_set_deadline(slabd_queue *queue, int timeout_ms)
{
	if (timeout_ms < 0)
		return fail(EINVAL, "a deadline must be 0 or more, not %d", timeout_ms);
	if (timeout_ms && deadline_check_process() < 0)
		return -EPERM;
	queue->deadline_ms = timeout_ms;
	if (!timeout_ms)
		deadlines_cancel(queue->cache, queue);
	return 0;
}

int slabd_extend(slabd_queue *queue, slabd_handle handle)
{
	const int r = queue_ensure(queue)
			      ?: check_held_or_borrowed(queue->cache, &(slabd_handle){ handle });

	if (r == 0)
		deadline_extend(queue->cache, handle);
	return r;
}
