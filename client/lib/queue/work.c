#include "client/lib/queue/work.h"

#include <inttypes.h>

int work_take_in_general(slabd_queue *queue, uint32_t place, uint64_t word, int64_t time_ms,
			 struct slabd_message *ret)
{
	slabd_cache *cache = queue->cache;
	const struct view *view = &cache->view;
	const bool is_ticket = place_is_ticket(view, place);
	const uint32_t deliveries = deliveries_of(word) + (queue->aside_kind != ASIDE_FAILED);
	const int r = is_ticket || word_peek(&view->lengths[place]) & LENGTH_HAS_ENVELOPE
			      ? records_ensure(cache, place)
			      : 0;
	const uint64_t lease =
		r < 0 ? 0 : message_take(view, place, word, slot_of(cache->peer), deliveries);
	const slabd_handle handle = handle_make(lease, place);
	uint64_t length;

	if (!lease)
		return r;
	length = word_peek(length_at(view, place));
	first_seen_store(view, place, lease, time_ms);
	*ret = (struct slabd_message){ .deliveries = deliveries,
				       .flags = is_ticket ? SLABD_MESSAGE_SHARED : 0 };
	(is_ticket ? describe_borrowed : describe_taken)(cache, place_object(view, place), handle,
							 length, &ret->object);
	if (length & LENGTH_HAS_ENVELOPE)
		describe_envelope(cache, place, length, ret);
	if (length & LENGTH_HAS_ENVELOPE && is_ticket)
		borrow_set_envelope(view, handle, length);
	return 1;
}

void work_describe_repeat(const slabd_queue *queue, uint32_t place, struct slabd_message *ret)
{
	const uint64_t note = word_peek(note_at(&queue->cache->view, place));

	ret->sequence = note & NOTE_SEQUENCE;
	ret->flags |= (note & NOTE_DIED ? SLABD_MESSAGE_DIED : 0) |
		      (note & NOTE_REQUEUED ? SLABD_MESSAGE_REQUEUED : 0);
}

/* With the lock held. Drops the entries at the end of the list that others have taken. */
static void aside_drop_taken(slabd_queue *queue)
{
	struct aside_list *list = &queue->aside;
	const struct view *view = &queue->cache->view;

	while (list->count) {
		const struct aside_entry *next = &list->entries[list->count - 1];

		if (place_is_present(view, next->place) &&
		    atomic_load(word_at(view, next->place)) == next->word)
			return;
		list->count--;
	}
	backlog_clear(queue_backlog(queue), queue->aside_added);
}

/* With the lock held. */
static int aside_scan(slabd_queue *queue)
{
	const uint64_t added = atomic_load(&queue_backlog(queue)->added);
	const int r = aside_list_queue(&queue->aside, &queue->cache->view, queue->view.number,
				       queue->aside_kind);

	if (r < 0)
		queue->aside.count = 0;
	queue->aside_added = r < 0 ? added - 1 : added;
	return r;
}

/*
 * Newer repeats may have lower sequences, so they cause a scan at once. Failed messages do so only
 * when the list has run out, or one that a reader keeps giving back would hide all the others.
 */
static bool aside_is_outdated(slabd_queue *queue)
{
	return queue->aside_added != atomic_load(&queue_backlog(queue)->added) &&
	       (queue->aside_kind == ASIDE_REPEAT || !queue->aside.count);
}

int work_receive_aside(slabd_queue *queue, struct slabd_message *ret)
{
	struct aside_list *list = &queue->aside;
	int r = 0;

	pthread_mutex_lock(&queue->lock);
	while (r == 0 && backlog_is_pending(queue_backlog(queue))) {
		const struct aside_entry *next;

		if (aside_is_outdated(queue) && (r = aside_scan(queue)) < 0)
			break;
		aside_drop_taken(queue);
		next = list->count ? &list->entries[--list->count] : NULL;
		/* From here on, the others must wait for what this attachment holds. */
		if (next && queue->aside_kind == ASIDE_REPEAT)
			atomic_store(&queue->view.roles[slot_of(queue->peer)].at_end, false);
		r = next ? work_take_in_general(queue, next->place, next->word, now_coarse_ms(),
						ret)
			 : 0;
		list->count += r < 0;
		if (r > 0) {
			work_describe_repeat(queue, next->place, ret);
			/* If that was the last, this spares the other receivers a scan. */
			aside_drop_taken(queue);
		}
	}
	pthread_mutex_unlock(&queue->lock);
	return r;
}

int work_count_aside(slabd_queue *queue)
{
	int r = 0;

	if (!backlog_is_pending(queue_backlog(queue)))
		return 0;
	pthread_mutex_lock(&queue->lock);
	r = aside_scan(queue) ?: (int)MIN(queue->aside.count, INT32_MAX / 2);
	if (r == 0)
		aside_drop_taken(queue);
	pthread_mutex_unlock(&queue->lock);
	return r;
}

/* Gives the place and the word of what this attachment holds or borrows. */
static int word_of_held(slabd_cache *cache, slabd_handle handle, uint32_t *ret_place,
			uint64_t *ret_word)
{
	const int r = attachment_ensure(cache) ?: check_held_or_borrowed(cache, &handle);

	*ret_place = handle_index(handle);
	*ret_word = r < 0 ? 0 : word_peek(word_at(&cache->view, *ret_place));
	return r;
}

int slabd_acknowledge(slabd_cache *cache, slabd_handle handle)
{
	uint32_t place;
	uint64_t word;
	const int r = word_of_held(cache, handle, &place, &word);

	if (r < 0)
		return r;
	if (state_of(word) != LEASED)
		return fail(
			EINVAL,
			"object %016" PRIx64
			" of cache \"%s\" is not leased: it was not received from a work queue, or has been acknowledged",
			handle, cache->name);
	lease_acknowledge(&cache->view, place, word, cache_tick(cache));
	deadline_end(cache, handle);
	return 0;
}

static int requeue_check(slabd_queue *queue, slabd_handle handle, uint32_t *ret_place,
			 uint64_t *ret_lease)
{
	slabd_cache *cache = queue->cache;
	int r = queue_ensure(queue);

	if (r < 0)
		return r;
	if (queue->view.options.broadcast)
		return fail(EINVAL,
			    "queue \"%s\" is a broadcast, so a message cannot go back to it",
			    queue->name);
	r = word_of_held(cache, handle, ret_place, ret_lease);
	if (r < 0)
		return r;
	if (state_of(*ret_lease) != LEASED || queue_number_of(*ret_lease) != queue->view.number)
		return fail(EINVAL,
			    "object %016" PRIx64
			    " was not received from queue \"%s\", or has been acknowledged",
			    handle, queue->name);
	return cache->debugged && !place_is_ticket(&cache->view, *ret_place)
		       ? debug_check_red_zone(cache, handle)
		       : 0;
}

int slabd_requeue(slabd_queue *queue, slabd_handle handle)
{
	const struct queue_view *view = &queue->view;
	uint32_t place = 0;
	uint64_t lease = 0;
	const int r = requeue_check(queue, handle, &place, &lease);
	const bool fails = r == 0 && lease_fails(view, place, lease, LEASE_REQUEUED);

	if (r < 0)
		return r;
	if (fails || !lease_requeue(view, place, lease)) {
		if (!fails && !queue_is_shut(view))
			return fail(
				ENOBUFS,
				"queue \"%s\" is full, and so is its room for objects that come back",
				queue->name);
		aside_announce(view, lease_set_aside(view, place, lease, LEASE_REQUEUED,
						     queue->cache->peer));
	}
	note_handed_on(queue->cache, handle);
	return 0;
}
