/* Taking objects out of a queue. proto/shm/queue/ring.h explains the order of the steps. */
#include "client/lib/debug/debug.h"
#include "client/lib/handoff.h"
#include "client/lib/queue/subscription.h"
#include "client/lib/queue/wait.h"
#include "client/lib/queue/work.h"

/*
 * Stops a bulk receive at `tail`, since the cells beyond are ones that a bulk send is still
 * filling. It also fetches the words now, because each swap would otherwise wait for its own.
 */
static int bulk_prepare(const struct queue_view *view, uint64_t head, int count)
{
	const uint64_t sent = position_back(queue_tail(view), head);

	count = (int)MIN((uint64_t)count, sent ?: (uint64_t)count);
	for (uint64_t i = 0; i < MIN(sent, MIN((uint64_t)count, QUEUE_BULK_MAX)); i++) {
		const uint32_t place = handle_index(word_peek(queue_cell(view, head + i)));

		prefetch_for_write(word_at(view->cache, place));
	}
	return count;
}

static ALWAYS_INLINE int work_receive_some(slabd_queue *queue, struct slabd_message *ret, int count)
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
	if (count > 1)
		count = bulk_prepare(view, head, count);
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
	return queue->view.options.broadcast ? subscription_receive(queue, ret, count)
					     : work_receive_some(queue, ret, count);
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
	struct queue_wait wait = { .timeout_ms = timeout_ms, .in_bulk = count > 1 };

	while (r == 0 || r == -EUSERS) {
		r = r ? queue_pause(queue, &wait, 0) : queue_await(queue, RECEIVING, &wait);
		if (r == 0)
			r = queue->deadline_ms ? receive_one_by_deadline(queue, ret)
					       : receive_some(queue, ret, count);
	}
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
