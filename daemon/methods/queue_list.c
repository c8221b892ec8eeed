/* ListQueues and GetQueue: what the queues' shared memory says, read when somebody asks. */
#include "daemon/cache/registry.h"
#include "daemon/methods/listing.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/text.h"
#include "daemon/peers/sweep.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/varlink/options.h"

struct queue_list {
	struct call *call;
	struct task task;
	struct snapshot snapshot;
	size_t cache;	 /* the position in the snapshot */
	uint32_t number; /* of the last queue that was looked at */
	struct listing listing;
};

json_t *queue_identity(const struct queue *queue)
{
	json_auto_t *id = id_to_json(queue->id);
	json_auto_t *identity =
		json_pack("{ss ss sO}", "cache", queue->cache->name, "name", queue->name, "id", id);

	if (!identity ||
	    option_table_to_json(&queue_option_table, &queue->view.options, identity) < 0)
		return NULL;
	return json_incref(identity);
}

struct queue *call_find_queue(struct call *call)
{
	const char *name = field_string(call->parameters, "queue");
	struct queue *queue = queue_find(call->cache, name);

	if (queue && queue->ready)
		return queue;
	if (name_check_as("queue", name) < 0) {
		call_fail_if(call, -EINVAL);
		return NULL;
	}
	error_set("cache \"%s\" has no queue named \"%s\"", call->cache->name, name);
	request_fail_as(&call->request, "io.slabd.NoSuchQueue", json_object());
	return NULL;
}

/* Who a subscriber is, only those may see who could list the cache's holders. */
static json_t *subscriber_describe(const struct queue *queue, uint32_t number, uint64_t end,
				   bool identify)
{
	const struct queue_view *view = &queue->view;
	const uint64_t subscription = atomic_load(&view->subscriptions[number]);
	const uint64_t cursor = atomic_load(&view->progress[number].cursor);
	const uint64_t next = subscription_next(subscription, cursor, end);
	const struct slot_record *record = &queue->cache->ledger.slots[slot_of(subscription)];
	json_t *subscriber;

	if (!subscription_depth(subscription) || record->state != SLOT_ALIVE)
		return NULL;
	subscriber = identify ? process_to_json(record) : json_object();
	json_object_set_new(subscriber, "depth", count_to_json(subscription_depth(subscription)));
	json_object_set_new(subscriber, "drops", json_boolean(subscription_drops(subscription)));
	json_object_set_new(subscriber, "lag", count_to_json(position_back(end, next)));
	json_object_set_new(
		subscriber, "dropped",
		count_to_json(atomic_load(&view->progress[number].dropped) + next - cursor));
	return subscriber;
}

static void roles_count(const struct queue *queue, uint64_t *ret_senders, uint64_t *ret_receivers)
{
	const struct ledger *ledger = &queue->cache->ledger;

	*ret_senders = *ret_receivers = 0;
	for (uint32_t slot = 1; slot < ledger->header->slot_end; slot++) {
		if (ledger->slots[slot].state != SLOT_ALIVE)
			continue;
		*ret_senders += atomic_load(&queue->view.roles[slot].senders) != 0;
		*ret_receivers += atomic_load(&queue->view.roles[slot].receivers) != 0;
	}
}

/* A subscriber counts what it missed only at its next receive, so add what it is bound to miss. */
static uint64_t dropped_count(const struct queue_view *view, uint64_t end)
{
	uint64_t dropped = atomic_load(&view->header->dropped);

	for (uint32_t number = 0, count = subscription_end(view); number < count; number++) {
		const uint64_t subscription = atomic_load(&view->subscriptions[number]);
		const uint64_t cursor = atomic_load(&view->progress[number].cursor);

		dropped += subscription_next(subscription, cursor, end) - cursor;
	}
	return dropped;
}

static json_t *queue_describe(const struct queue *queue, const struct caller *caller)
{
	const struct queue_view *view = &queue->view;
	const uint64_t end = queue_end(view), taken = queue_taken(queue, end);
	const bool identify = may_attach(caller, &queue->cache->options);
	json_auto_t *description = queue_identity(queue), *subscribers = json_array();
	uint64_t senders, receivers;

	roles_count(queue, &senders, &receivers);
	for (uint32_t number = 0, count = subscription_end(view); number < count; number++)
		json_array_append_new(subscribers,
				      subscriber_describe(queue, number, end, identify));

	const struct count_field fields[] = {
		{ "waiting", end - taken },
		{ "sent", end },
		{ "taken", taken },
		{ "senders", senders },
		{ "receivers", receivers },
		{ "redeliveries", atomic_load(&view->header->redeliveries) },
		{ "abandoned", atomic_load(&view->header->abandoned) },
		{ "dropped", dropped_count(view, end) },
	};

	if (counts_add(description, fields, ARRAY_SIZE(fields)) < 0 ||
	    json_object_set(description, "subscribers", subscribers) < 0)
		return NULL;
	return json_incref(description);
}

static void wake_to_describe(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);
	const struct queue *queue = call_find_queue(call);
	json_auto_t *description = queue ? queue_describe(queue, call->caller) : NULL;

	if (queue)
		call_reply(call, json_pack("{sO}", "queue", description));
}

/* It sweeps first, so that the reply has none of those who have just died. */
int handle_get_queue(struct call *call)
{
	int r = call_find_cache(call);

	if (r == 0)
		sweep_request(call->cache, call_waiter(call, wake_to_describe));
	return r;
}

static bool list_step(struct task *task)
{
	struct queue_list *list = container_of(task, struct queue_list, task);
	const struct cache *cache;
	const struct queue *queue;

	if (list->cache == list->snapshot.count)
		return false;
	cache = list->snapshot.caches[list->cache];
	if (++list->number >= cache->queues_size) {
		list->cache++;
		list->number = 0;
		return true;
	}
	queue = queue_by_number(cache, list->number);
	if (queue)
		listing_add(&list->listing, queue_describe(queue, list->call->caller));
	return true;
}

static void list_end(struct task *task)
{
	struct queue_list *list = container_of(task, struct queue_list, task);

	listing_reply(&list->listing, &list->call->request, "\"queues\":[%.*s]", NULL);
}

static void list_free(void *state)
{
	struct queue_list *list = state;

	snapshot_free(&list->snapshot);
	listing_free(&list->listing);
	free(list);
}

int handle_list_queues(struct call *call)
{
	int r = field_string(call->parameters, "name") ? call_find_cache(call) : 0;
	struct queue_list *list;

	if (r < 0)
		return r;
	r = call_allocate_state(call, sizeof(*list));
	if (r < 0)
		return r;
	list = call->state;
	call->free_state = list_free;
	r = snapshot_take(&list->snapshot, call->cache);
	if (r < 0)
		return r;
	list->call = call;
	list->task = (struct task){ .step = list_step, .finish = list_end };
	task_start(&list->task, TASK_ORDINARY);
	return 0;
}
