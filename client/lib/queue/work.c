#include "client/lib/queue/work.h"

#include <inttypes.h>

void work_describe_repeat(const slabd_queue *queue, uint32_t index, struct slabd_message *ret)
{
	const uint64_t note = word_peek(&queue->cache->view.notes[index]);

	ret->sequence = note & NOTE_SEQUENCE;
	ret->flags = (note & NOTE_DIED ? SLABD_MESSAGE_DIED : 0) |
		     (note & NOTE_REQUEUED ? SLABD_MESSAGE_REQUEUED : 0);
}

/* With the lock held. Drops the entries at the end of the list that others have taken. */
static void aside_drop_taken(slabd_queue *queue)
{
	struct aside_list *list = &queue->aside;
	const struct view *view = &queue->cache->view;

	while (list->count) {
		const struct aside_entry *next = &list->entries[list->count - 1];

		if (handle_is_present(view, handle_make(0, next->index)) &&
		    atomic_load(&view->words[next->index]) == next->word)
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
		if (next && work_take(queue, next->index, next->word, now_coarse_ms(), ret)) {
			work_describe_repeat(queue, next->index, ret);
			/* If that was the last, this spares the other receivers a scan. */
			aside_drop_taken(queue);
			r = 1;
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

/* Gives the word of an object that this attachment holds. */
static int word_of_held(slabd_cache *cache, slabd_handle handle, uint64_t *ret)
{
	const int r = attachment_ensure(cache) ?: check_held(cache, handle);

	*ret = r < 0 ? 0 : word_peek(&cache->view.words[handle_index(handle)]);
	return r;
}

int slabd_acknowledge(slabd_cache *cache, slabd_handle handle)
{
	uint64_t word;
	const int r = word_of_held(cache, handle, &word);

	if (r < 0)
		return r;
	if (state_of(word) != LEASED)
		return fail(
			EINVAL,
			"object %016" PRIx64
			" of cache \"%s\" is not leased: it was not received from a work queue, or has been acknowledged",
			handle, cache->name);
	lease_acknowledge(&cache->view, handle_index(handle), word, cache_tick(cache));
	return 0;
}

static int requeue_check(slabd_queue *queue, slabd_handle handle, uint64_t *ret_lease)
{
	int r = queue_ensure(queue);

	if (r < 0)
		return r;
	if (queue->view.options.broadcast)
		return fail(EINVAL,
			    "queue \"%s\" is a broadcast, so a message cannot go back to it",
			    queue->name);
	r = word_of_held(queue->cache, handle, ret_lease);
	if (r < 0)
		return r;
	if (state_of(*ret_lease) != LEASED || queue_number_of(*ret_lease) != queue->view.number)
		return fail(EINVAL,
			    "object %016" PRIx64
			    " was not received from queue \"%s\", or has been acknowledged",
			    handle, queue->name);
	return queue->cache->debugged ? debug_check_red_zone(queue->cache, handle) : 0;
}

int slabd_requeue(slabd_queue *queue, slabd_handle handle)
{
	const struct queue_view *view = &queue->view;
	const uint32_t index = handle_index(handle);
	uint64_t lease = 0;
	const int r = requeue_check(queue, handle, &lease);

	if (r < 0)
		return r;
	if (lease_fails(view, index, lease, LEASE_REQUEUED))
		aside_announce(view, lease_set_aside(view, index, lease, LEASE_REQUEUED,
						     queue->cache->peer));
	else if (!lease_requeue(view, index, lease))
		return fail(ENOBUFS,
			    "queue \"%s\" is full, and so is its room for objects that come back",
			    queue->name);
	note_handed_on(queue->cache, handle);
	return 0;
}
