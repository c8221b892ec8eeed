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
		const uint32_t index =
			handle_index(cell_handle(word_peek(queue_cell(view, head + i))));

		prefetch_for_write(&view->cache->words[index]);
	}
	return count;
}

static ALWAYS_INLINE int work_receive_some(slabd_queue *queue, struct slabd_message *ret, int count)
{
	const struct queue_view *view = &queue->view;
	uint64_t head, position;
	int64_t time_ms = 0;
	int taken = 0;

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
			const uint32_t index = handle_index(cell_handle(cell));

			/* A repeat comes alone, so that a message which kills its receiver takes no
			 * other along. */
			if (unlikely(deliveries_of(word)) && taken)
				break;
			time_ms = time_ms ?: now_coarse_ms();
			/* The swap also fails if the daemon has only adopted the word, so look
			 * again. */
			if (unlikely(!work_take(queue, index, word, time_ms, &ret[taken])))
				continue;
			ret[taken++].sequence = position;
			if (unlikely(deliveries_of(word))) {
				work_describe_repeat(queue, index, ret);
				count = 1;
			}
		}
		position++;
	}
	if (position > head) {
		position_advance(&view->header->head, head, position);
		bell_ring(&view->header->room, &view->event);
	}
	return taken;
}

static ALWAYS_INLINE int receive_some(slabd_queue *queue, struct slabd_message *ret, int count)
{
	return queue->view.options.broadcast ? subscription_receive(queue, ret, count)
					     : work_receive_some(queue, ret, count);
}

static NEVER_INLINE int receive_after_waiting(slabd_queue *queue, int timeout_ms,
					      struct slabd_message *ret, int count)
{
	struct queue_wait wait = { .timeout_ms = timeout_ms, .in_bulk = count > 1 };
	int r;

	do
		r = queue_await(queue, RECEIVING, &wait) ?: receive_some(queue, ret, count);
	while (r == 0);
	return r;
}

static ALWAYS_INLINE int receive(slabd_queue *queue, int timeout_ms, struct slabd_message *ret,
				 int count)
{
	int r = timeout_check(timeout_ms) ?: queue_ensure_role(queue, RECEIVING);

	if (unlikely(r < 0 || !count))
		return r;
	r = receive_some(queue, ret, count) ?: receive_after_waiting(queue, timeout_ms, ret, count);
	if (unlikely(queue->cache->debugged) && !queue->view.options.broadcast)
		for (int i = 0; i < r; i++)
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
