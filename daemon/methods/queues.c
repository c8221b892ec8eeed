/* The methods that make, open and destroy queues. */
#include "daemon/methods/methods.h"
#include "daemon/queue/destroy.h"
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
	r = queue_create(call->cache, name, options, &queue);
	if (r == 0)
		list_append(&queue->awaiting_ready, &call_waiter(call, wake_from_creation)->link);
	return r;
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
	if (name_check_as("queue", name) < 0 ||
	    option_table_from_json(&queue_option_table, &wanted, call->parameters) < 0)
		return -EINVAL;
	queue = queue_find(call->cache, name);
	if (!queue)
		return create_new(call, name, &wanted);
	if (!queue->ready) {
		list_append(&queue->awaiting_ready, &call_waiter(call, wake_to_create)->link);
		return 0;
	}
	if (options_agree(&queue_option_table, name, &queue->view.options, &wanted) < 0)
		return request_fail_as(&call->request, "io.slabd.QueueExists", json_object());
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
	return queue ? queue_destroy(queue, false, call_waiter(call, wake_from_destruction)) : 0;
}

int handle_drop_messages(struct call *call)
{
	return call_find_attached_cache(call)
		       ?: call_reply(call,
				     json_pack("{sb}", "dropped", queues_give_way(call->cache)));
}
