#include "client/lib/queue/subscription.h"

#include <inttypes.h>

#include "client/lib/handoff.h"
#include "client/lib/link/link.h"
#include "client/lib/queue/wait.h"
#include "proto/shm/cache/ticket.h"

static int subscription_check(const slabd_queue *queue, uint32_t depth, unsigned flags)
{
	const struct queue_options *options = &queue->view.options;

	if (flags & ~SLABD_DROP_OLDEST)
		return fail(EINVAL, "unknown subscription flags %#x", flags & ~SLABD_DROP_OLDEST);
	if (!options->broadcast)
		return fail(EINVAL,
			    "queue \"%s\" is a work queue, so receive from it with no subscription",
			    queue->name);
	if (depth > options->depth)
		return fail(EINVAL, "a depth of %u is above that of queue \"%s\", %" PRIu64, depth,
			    queue->name, options->depth);
	return 0;
}

static int subscription_join(slabd_queue *queue, uint64_t word)
{
	struct subscription *subscription = &queue->subscription;
	int number;

	if (subscription->word)
		return fail(
			EALREADY,
			"this slabd_queue is already subscribed to \"%s\"; open it again for a second subscription",
			queue->name);
	number = broadcast_join(&queue->view, word);
	if (number < 0)
		return fail(
			EUSERS,
			"queue \"%s\" already has the max_readers of cache \"%s\", %u subscribers",
			queue->name, queue->cache->name, queue->view.subscriptions_max);
	subscription->number = number;
	subscription->missed = 0;
	subscription->word = word;
	return 0;
}

/*
 * A subscriber that restarts may be back before its last life has been swept. GetQueue sweeps
 * first.
 */
static void daemon_sweep(const slabd_queue *queue)
{
	const slabd_cache *cache = queue->cache;
	struct call call = {
		.method = "io.slabd.GetQueue",
		.parameters = json_pack("{ss so ss}", "name", cache->name, "id",
					id_to_json(cache->id), "queue", queue->name),
		.once = true,
	};

	link_call(cache->daemon, &call, NULL);
}

static int subscription_try(slabd_queue *queue, uint64_t word)
{
	int r;

	pthread_mutex_lock(&queue->lock);
	r = subscription_join(queue, word);
	pthread_mutex_unlock(&queue->lock);
	return r;
}

int slabd_queue_subscribe(slabd_queue *queue, uint32_t depth, unsigned flags)
{
	const struct queue_view *view = &queue->view;
	const struct poller *poller = &queue->pollers[RECEIVING];
	uint64_t word;
	int r = subscription_check(queue, depth, flags);

	if (r < 0)
		return r;
	r = queue_ensure(queue);
	if (r < 0)
		return r;
	word = subscription_make(queue->peer, depth ?: view->options.depth,
				 flags & SLABD_DROP_OLDEST);
	r = subscription_try(queue, word);
	if (r == -EUSERS) {
		daemon_sweep(queue);
		r = subscription_try(queue, word);
	}
	if (r < 0)
		return r;

	/* Only now, so that a sender who waits for so many receivers sends to them all. */
	queue_take_role(queue, RECEIVING);
	/* While it joined, its cursor may have held senders and trims back. */
	broadcast_trim(view, queue_end(view), TRIM_FULLY, view->cell_mask);
	queue_ring_if_room(view);
	if (poller->epoll_fd >= 0)
		poller_make_readable(poller, &view->event);
	return 0;
}

void subscription_leave(slabd_queue *queue)
{
	const struct queue_view *view = &queue->view;

	if (!queue->subscription.word)
		return;
	atomic_store(&view->subscriptions[queue->subscription.number], 0);
	broadcast_trim(view, queue_end(view), TRIM_FULLY, view->cell_mask);
	queue_ring_if_room(view);
}

/* A ticket's envelope may be written again once its message has gone, so each subscriber has a
 * copy. */
static NEVER_INLINE int message_borrow_in_general(slabd_queue *queue, slabd_handle sent,
						  struct slabd_message *ret)
{
	slabd_cache *cache = queue->cache;
	const struct view *view = &cache->view;
	const uint32_t place = handle_index(sent);
	slabd_handle ticket;
	uint64_t length;
	int r = records_ensure(cache, place);

	if (r == 0)
		r = (place_is_ticket(view, place) ? ticket_add : ticket_borrow_broadcast)(
			view, sent, taker_tag(cache), &ticket);
	if (r != 0)
		return r;
	length = word_peek(length_at(view, place));
	*ret = (struct slabd_message){ .deliveries = 1, .flags = SLABD_MESSAGE_SHARED };
	if (length & LENGTH_HAS_ENVELOPE) {
		envelope_copy(view, handle_index(ticket), place, length);
		borrow_set_envelope(view, ticket, length);
		describe_envelope(cache, handle_index(ticket), length, ret);
	}
	describe_borrowed(cache, place_object(view, place), ticket, length, &ret->object);
	if (!place_is_ticket(view, place) || message_is_still_there(view, sent))
		return 0;
	slabd_release(cache, ticket);
	return -ESTALE;
}

/* Returns 0 with the message in this cell, -ESTALE if it has been trimmed, -EUSERS, or an error. */
static int message_borrow(slabd_queue *queue, uint64_t cell, struct slabd_message *ret)
{
	slabd_cache *cache = queue->cache;
	const uint32_t place = handle_index(cell);
	const uint64_t word = cell_word(&queue->view, cell, PUBLISHED);
	slabd_handle ticket;
	uint64_t length;
	int r;

	if (!word)
		return -ESTALE;
	if (place_is_ticket(&cache->view, place) ||
	    unlikely((length = word_peek(&cache->view.lengths[place])) & LENGTH_HAS_ENVELOPE))
		return message_borrow_in_general(queue, handle_make(word, place), ret);
	r = ticket_borrow_broadcast(&cache->view, handle_make(word, place), taker_tag(cache),
				    &ticket);
	if (r < 0)
		return r;
	*ret = (struct slabd_message){ .deliveries = 1, .flags = SLABD_MESSAGE_SHARED };
	describe_borrowed(cache, place, ticket, length, &ret->object);
	return 0;
}

static void subscription_miss(slabd_queue *queue, uint64_t count)
{
	if (likely(!count))
		return;
	queue->subscription.missed += count;
	atomic_fetch_add(&queue->view.progress[queue->subscription.number].dropped, count);
	atomic_fetch_add(&queue->view.header->dropped, count);
}

/* With the lock held. Moves `*position` on, and returns how many messages it got, or -EUSERS. */
static int subscription_follow(slabd_queue *queue, uint64_t *position, struct slabd_message *ret,
			       int count)
{
	const struct queue_view *view = &queue->view;
	struct subscription *subscription = &queue->subscription;
	int borrowed = 0;

	while (borrowed < count) {
		const uint64_t cell = atomic_load(queue_cell(view, *position));
		const uint64_t head = queue_head(view);
		int r;

		if (unlikely(head > *position)) {
			subscription_miss(queue, head - *position);
			*position = head;
			continue;
		}
		if (!cell_is_filled(view, cell, *position))
			break;
		r = message_borrow(queue, cell, &ret[borrowed]);
		if (unlikely(r < 0 && r != -ESTALE))
			return borrowed ?: r;
		subscription_miss(queue, r < 0);
		if (r == 0) {
			ret[borrowed].sequence = *position;
			ret[borrowed++].dropped = MIN(subscription->missed, UINT32_MAX);
			subscription->missed = 0;
		}
		++*position;
	}
	return borrowed;
}

int subscription_receive(slabd_queue *queue, struct slabd_message *ret, int count)
{
	const struct queue_view *view = &queue->view;
	const uint64_t word = queue->subscription.word;
	uint64_t cursor, position;
	atomic_word *shared_cursor;
	int r;

	if (unlikely(!word))
		return fail(
			ENOTCONN,
			"queue \"%s\" is a broadcast, so call slabd_queue_subscribe() first; a forked child must subscribe again",
			queue->name);

	shared_cursor = &view->progress[queue->subscription.number].cursor;
	pthread_mutex_lock(&queue->lock);
	cursor = word_peek(shared_cursor);
	position = subscription_drops(word) ? subscription_next(word, cursor, queue_tail(view))
					    : cursor;
	subscription_miss(queue, position - cursor);
	r = subscription_follow(queue, &position, ret, count);
	if (position != cursor)
		atomic_store(shared_cursor, position);
	pthread_mutex_unlock(&queue->lock);

	if (position != cursor) {
		broadcast_trim(view, position, TRIM_FULLY, view->cell_mask);
		queue_ring_if_room(view);
	}
	return r;
}
