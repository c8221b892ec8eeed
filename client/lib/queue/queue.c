#include "client/lib/queue/queue.h"

#include "client/lib/attach/fork.h"

/* It counts itself first, so that two who come at once do not both take the last place. */
int queue_open_poller(slabd_queue *queue, enum direction direction)
{
	const bool has_crew = queue_has_crew(queue, direction);
	_Atomic uint16_t *own = &queue->view.roles[slot_of(queue->cache->peer)].pollers[has_crew];
	const struct relay_source source = { queue_bell(queue, direction),
					     has_crew ? &queue->view : NULL };
	uint32_t count = 0;
	int r;

	atomic_fetch_add(own, 1);
	for (uint32_t slot = 1; slot < SLOTS; slot++)
		count += atomic_load(&queue->view.roles[slot].pollers[has_crew]);
	r = poller_open(&queue->pollers[direction], &queue->view.event,
			count > (has_crew ? RECEIVERS_WITHOUT_RELAY : POLLERS_WITHOUT_RELAY) ||
					!kept_fd_is_ours(&queue->view.event)
				? &source
				: NULL);
	if (r < 0 || queue->pollers[direction].relay.process)
		atomic_fetch_sub(own, 1);
	return r;
}

/* A fork may have copied the lock while another thread held it. */
static int queue_renew(slabd_queue *queue)
{
	for (int direction = 0; direction < DIRECTIONS; direction++) {
		const int r = queue->pollers[direction].epoll_fd < 0
				      ? 0
				      : queue_open_poller(queue, direction);

		if (r < 0)
			return r;
	}
	pthread_mutex_init(&queue->lock, NULL);
	queue->subscription.word = 0;
	/* At a fork another thread may have been changing the list, so then it cannot even be
	 * freed. */
	if (queue->aside_process == process_identity())
		free(queue->aside.entries);
	queue->aside_process = process_identity();
	queue->aside = (struct aside_list){ 0 };
	queue->aside_added = 0;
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

	if (queue->aside_kind == ASIDE_FAILED && direction == SENDING)
		return fail(
			EINVAL,
			"nothing can be sent to queue \"%s\"; slabd_requeue() gives a message back to it",
			queue->name);
	if (r == 0 && atomic_exchange(&queue->used_by[direction], queue->peer) != queue->peer &&
	    queue->aside_kind != ASIDE_FAILED)
		atomic_fetch_add(role_count(queue, direction), 1);
	return r;
}

void queue_drop_roles(slabd_queue *queue)
{
	for (int direction = 0; direction < DIRECTIONS; direction++)
		if (queue->used_by[direction] == queue->peer && queue->aside_kind != ASIDE_FAILED)
			atomic_fetch_sub(role_count(queue, direction), 1);
	for (int direction = 0; direction < DIRECTIONS; direction++)
		if (queue->pollers[direction].epoll_fd >= 0 &&
		    !queue->pollers[direction].relay.process)
			atomic_fetch_sub(&queue->view.roles[slot_of(queue->peer)]
						  .pollers[queue_has_crew(queue, direction)],
					 1);
}
