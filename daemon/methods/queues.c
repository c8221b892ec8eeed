/* The methods that make, open and destroy queues. */
#include <string.h>

#include "daemon/methods/methods.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "daemon/queue/destroy.h"
#include "proto/shm/queue/work.h"
#include "proto/varlink/options.h"

static void wake_to_create(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	call_fail_if(call, handle_create_queue(call));
}

static void wake_from_creation(struct waiter *waiter, const struct failure *failure)
{
	if (failure)
		request_fail(&call_of_waiter(waiter)->request, failure);
	else
		wake_to_create(waiter, NULL);
}

static int create_new(struct call *call, const char *name, struct queue_options *options)
{
	struct queue *queue;
	int r = queue_options_complete(options);

	if (r < 0)
		return r;
	if (call_make_room(call, call->cache->options.owner,
			   need_of_bytes(queue_cost(&call->cache->view.geometry, options)),
			   wake_to_create))
		return 0;
	/* The call keeps the name that the daemon chooses. */
	r = (name || call->state ? 0 : call_allocate_state(call, NAME_SIZE))
		    ?: queue_create(call->cache, name, options, &queue);
	if (r != 0)
		return r;
	if (!name) {
		queue->creator = field_id(call->parameters, "peer");
		memcpy(call->state, queue->name, NAME_SIZE);
	}
	list_append(&queue->awaiting_ready, &call_waiter(call, wake_from_creation)->link);
	return 0;
}

/* To open such a queue would make the end of the last run pass for the end of this one. */
static bool queue_is_spent(const struct queue *queue)
{
	const struct queue_view *view = &queue->view;

	return queue_is_shut(view) && !queue_is_open(queue) &&
	       (view->options.broadcast ||
		(queue_head(view) >= queue_end(view) &&
		 !backlog_is_pending(&view->header->aside[ASIDE_REPEAT]) &&
		 !queue_may_refill(view)));
}

/* A new queue's call comes through here twice, and finds it ready the second time. */
int handle_create_queue(struct call *call)
{
	const char *name = field_string(call->parameters, "queue");
	struct queue_options wanted;
	json_auto_t *description = NULL;
	struct queue *queue;
	int r = call_find_attached_cache(call);

	if (r < 0)
		return r;
	if ((name && name_check_as("queue", name) < 0) ||
	    option_table_from_json(&queue_option_table, &wanted, call->parameters) < 0)
		return -EINVAL;
	if (!name &&
	    (wanted.broadcast || !peer_find(call->cache, field_id(call->parameters, "peer"))))
		return fail(
			EINVAL,
			"a queue with no name is for replies, so it needs a living peer to end with, and cannot be a broadcast");
	queue = name || call->state ? queue_find(call->cache, name ?: call->state) : NULL;
	if (!queue)
		return create_new(call, name, &wanted);
	if (!queue->ready) {
		list_append(&queue->awaiting_ready, &call_waiter(call, wake_to_create)->link);
		return 0;
	}
	if (options_agree(&queue_option_table, queue->name, &queue->view.options, &wanted) < 0)
		return request_fail_as(&call->request, "io.slabd.QueueExists", json_object());
	if (queue_is_spent(queue))
		return fail(
			EPIPE,
			"queue \"%s\" has been shut down, and all its users have finished; to use the name again, run \"slabctl destroy-queue %s %s\"",
			queue->name, call->cache->name, queue->name);
	description = queue_identity(queue);
	return call_reply(call, json_pack("{sO}", "queue", description));
}

int handle_open_queue(struct call *call)
{
	struct connection *connection = call->request.connection;
	json_auto_t *description = NULL, *reply = NULL;
	struct queue *queue;
	int r = call_check_can_pass_fds(call) ?: call_find_attached_cache(call);

	if (r < 0)
		return r;
	queue = call_find_queue(call, true);
	if (!queue)
		return 0;
	description = queue_identity(queue);
	reply = json_pack("{sO si sI si si}", "queue", description, "number", queue->view.number,
			  "size", (json_int_t)queue->view.size, "fd", 0, "event_fd", 1);
	if (!reply)
		return fail_memory();
	r = queue_open_files(queue, &connection->outgoing_fds[0], &connection->outgoing_fds[1]);
	if (r < 0)
		return r;
	connection->outgoing_fd_count = 2;
	return call_reply(call, json_incref(reply));
}

static void wake_from_destruction(struct waiter *waiter, const struct failure *failure)
{
	struct call *call = call_of_waiter(waiter);

	if (failure)
		request_fail_named(&call->request, "io.slabd.QueueBusy", failure);
	else
		call_reply(call, json_object());
}

int handle_destroy_queue(struct call *call)
{
	struct queue *queue;
	int r = call_find_attached_cache(call);

	if (r < 0)
		return r;
	queue = call_find_queue(call, false);
	if (!queue || !queue->creator)
		return queue ? queue_destroy(queue, false, call_waiter(call, wake_from_destruction))
			     : 0;
	if (!atomic_load(&queue->view.header->closed))
		return fail(EBUSY,
			    "queue \"%s\" is for replies, and ends when its creator closes it",
			    queue->name);
	sweep_every_word(call->cache, NULL);
	return call_reply(call, json_object());
}

int handle_drop_messages(struct call *call)
{
	return call_find_attached_cache(call)
		       ?: call_reply(call,
				     json_pack("{sb}", "dropped", queues_give_way(call->cache)));
}
