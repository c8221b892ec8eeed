#include "client/lib/queue/queue.h"

/* A fork may have copied the lock while another thread held it. */
static int queue_renew(slabd_queue *queue)
{
	for (int direction = 0; direction < DIRECTIONS; direction++) {
		struct poller *poller = &queue->pollers[direction];
		const int r = poller->epoll_fd < 0 ? 0 : poller_open(poller, queue->view.event.fd);

		if (r < 0)
			return r;
	}
	pthread_mutex_init(&queue->lock, NULL);
	queue->subscription.word = 0;
	queue->peer = queue->cache->peer;
	return 0;
}

int queue_ensure(slabd_queue *queue)
{
	pthread_mutex_t *attaching = &process_state_of(queue->cache)->attaching;
	int r = attachment_ensure(queue->cache);

	if (r < 0 || queue_is_used_by_us(queue, &queue->peer))
		return r;
	pthread_mutex_lock(attaching);
	if (queue->peer != queue->cache->peer)
		r = queue_renew(queue);
	pthread_mutex_unlock(attaching);
	return r;
}

static _Atomic uint16_t *role_count(const slabd_queue *queue, enum direction direction)
{
	struct queue_roles *roles = &queue->view.roles[slot_of(queue->peer)];

	return direction == SENDING ? &roles->senders : &roles->receivers;
}

int queue_take_role(slabd_queue *queue, enum direction direction)
{
	const int r = queue_ensure(queue);

	if (r == 0 && atomic_exchange(&queue->used_by[direction], queue->peer) != queue->peer)
		atomic_fetch_add(role_count(queue, direction), 1);
	return r;
}

void queue_drop_roles(slabd_queue *queue)
{
	for (int direction = 0; direction < DIRECTIONS; direction++)
		if (queue->used_by[direction] == queue->peer)
			atomic_fetch_sub(role_count(queue, direction), 1);
}
