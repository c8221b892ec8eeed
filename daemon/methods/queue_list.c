/* ListQueues and GetQueue: what the queues' shared memory says, read when somebody asks. */
#include <string.h>

#include "daemon/cache/registry.h"
#include "daemon/methods/listing.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/text.h"
#include "daemon/peers/sweep.h"
#include "proto/shm/cache/first_seen.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/varlink/options.h"

/* What a cache's words say of one work queue. */
struct queue_counts {
	uint32_t aside[ASIDE_KINDS], clones;
	uint32_t leased[ASIDE_KINDS]; /* from the queue itself, and from its failed messages */
	uint64_t oldest_lease_ms[ASIDE_KINDS];
};

/* For each cache, it counts the words and then describes the queues. */
struct queue_list {
	struct call *call;
	struct task task;
	struct snapshot snapshot;
	size_t cache;	 /* the position in the snapshot */
	uint32_t number; /* of the last queue that was looked at */
	struct listing listing;
	uint32_t counts_size;
	struct queue_counts *counts; /* by number */
};

json_t *queue_identity(const struct queue *queue)
{
	json_auto_t *id = id_to_json(queue->id);
	json_auto_t *identity =
		json_pack("{ss ss sO}", "cache", queue->cache->name, "name", queue->name, "id", id);

	if (queue->creator)
		json_object_set_new(
			identity, "creator",
			json_integer(queue->cache->ledger.slots[slot_of(queue->creator)].pid));
	if (!identity || (queue->creator && !json_object_get(identity, "creator")) ||
	    option_table_to_json(&queue_option_table, &queue->view.options, identity) < 0)
		return NULL;
	return json_incref(identity);
}

struct queue *call_find_queue(struct call *call, bool or_failed)
{
	const char *name = field_string(call->parameters, "queue");
	char own_name[NAME_SIZE + 1];
	const bool is_failed = queue_name_split(name, own_name) && or_failed;
	struct queue *queue;

	name = is_failed ? own_name : name;
	queue = queue_find(call->cache, name);
	if (!queue_name_id(name) && name_check_as("queue", name) < 0) {
		call_fail_if(call, -EINVAL);
	} else if (!queue || !queue->ready) {
		error_set("cache \"%s\" has no queue named \"%s\"", call->cache->name, name);
		request_fail_as(&call->request, "io.slabd.NoSuchQueue", json_object());
	} else if (is_failed && queue->view.options.broadcast) {
		call_fail_if(call,
			     fail(EINVAL, "queue \"%s\" is a broadcast, whose messages cannot fail",
				  name));
	} else {
		return queue;
	}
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

static json_t *queue_describe(const struct queue *queue, const struct queue_counts *counts,
			      const struct caller *caller)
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
		{ "waiting", end - taken + counts->aside[ASIDE_REPEAT] },
		{ "leased", counts->leased[ASIDE_REPEAT] },
		{ "oldest_lease_ms", counts->oldest_lease_ms[ASIDE_REPEAT] },
		{ "clones", counts->clones },
		{ "failed", counts->aside[ASIDE_FAILED] },
		{ "sent", end },
		{ "taken", taken },
		{ "senders", senders },
		{ "receivers", receivers },
		{ "redeliveries", atomic_load(&view->header->redeliveries) },
		{ "abandoned", atomic_load(&view->header->abandoned) },
		{ "dropped", dropped_count(view, end) },
	};

	if (queue->dead_sender[0] && queue->end_at_senders_death == end && !senders)
		json_object_set_new(description, "dead_sender",
				    text_to_json(queue->dead_sender, sizeof(queue->dead_sender)));
	if (counts_add(description, fields, ARRAY_SIZE(fields)) < 0 ||
	    json_object_set_new(description, "shut", json_boolean(queue_is_shut(view))) < 0 ||
	    json_object_set(description, "subscribers", subscribers) < 0)
		return NULL;
	return json_incref(description);
}

/* Its ID differs from its queue's in the lowest bit. */
static json_t *failed_queue_describe(const struct queue *queue, const struct queue_counts *counts)
{
	const uint64_t sent = atomic_load(&queue->view.header->abandoned),
		       waiting = counts->aside[ASIDE_FAILED];
	const struct count_field fields[] = {
		{ "waiting", waiting },
		{ "leased", counts->leased[ASIDE_FAILED] },
		{ "oldest_lease_ms", counts->oldest_lease_ms[ASIDE_FAILED] },
		{ "sent", sent },
		{ "taken", position_back(sent, waiting) },
	};
	json_auto_t *description = queue_identity(queue);

	if (json_object_set_new(description, "name",
				json_sprintf("%s" FAILED_SUFFIX, queue->name)) < 0 ||
	    json_object_set_new(description, "id", id_to_json(queue->id ^ 1)) < 0 ||
	    counts_add(description, fields, ARRAY_SIZE(fields)) < 0)
		return NULL;
	return json_incref(description);
}

static bool list_count_slab(struct walk *walk, uint32_t slab)
{
	const struct queue_list *list = call_of_walk(walk)->state;
	const struct view *view = &walk->cache->view;
	const int64_t now = now_ms();

	for_each_message(scan, view, slab) {
		enum aside_kind kind = aside_kind_of(view, scan.place, scan.word);
		struct queue_counts *counts;

		if (queue_number_of(scan.word) >= list->counts_size)
			continue;
		counts = &list->counts[queue_number_of(scan.word)];
		counts->clones += place_is_ticket(view, scan.place);
		if (kind != NOT_ASIDE)
			counts->aside[kind]++;
		if (state_of(scan.word) != LEASED)
			continue;
		kind = word_peek(note_at(view, scan.place)) & NOTE_FAILED ? ASIDE_FAILED
									  : ASIDE_REPEAT;
		counts->leased[kind]++;
		counts->oldest_lease_ms[kind] =
			MAX(counts->oldest_lease_ms[kind],
			    first_seen_age_ms(view, scan.place, scan.word, now));
	}
	return list->counts_size;
}

static void list_count(struct queue_list *list, struct cache *cache, void (*then)(struct walk *))
{
	free(list->counts);
	list->counts = calloc(cache->queues_size + 1, sizeof(*list->counts));
	list->counts_size = list->counts ? cache->queues_size : 0;
	list->listing.out_of_memory |= !list->counts;
	walk_start(&list->call->walk, cache, TASK_ORDINARY, list_count_slab, then);
}

/* A queue may have been created since the count began. */
static const struct queue_counts *counts_of(const struct queue_list *list,
					    const struct queue *queue)
{
	static const struct queue_counts none;

	return queue->view.number < list->counts_size ? &list->counts[queue->view.number] : &none;
}

static void list_free(void *state)
{
	struct queue_list *list = state;

	snapshot_free(&list->snapshot);
	listing_free(&list->listing);
	free(list->counts);
	free(list);
}

static int list_allocate(struct call *call)
{
	const int r = call_allocate_state(call, sizeof(struct queue_list));

	if (r < 0)
		return r;
	((struct queue_list *)call->state)->call = call;
	call->free_state = list_free;
	return 0;
}

static void one_counted(struct walk *walk)
{
	struct call *call = call_of_walk(walk);
	struct queue_list *list = call->state;
	char own_name[NAME_SIZE + 1];
	const bool is_failed = queue_name_split(field_string(call->parameters, "queue"), own_name);
	const struct queue *queue = call_find_queue(call, true);

	if (!queue)
		return;
	listing_add(&list->listing,
		    is_failed ? failed_queue_describe(queue, counts_of(list, queue))
			      : queue_describe(queue, counts_of(list, queue), call->caller));
	listing_reply(&list->listing, &call->request, "\"queue\":%.*s", NULL);
}

static void wake_to_count(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	list_count(call->state, call->cache, one_counted);
}

/* It sweeps first, so that the reply has none of those who have just died. */
int handle_get_queue(struct call *call)
{
	const int r = call_find_cache(call) ?: list_allocate(call);

	if (r == 0)
		sweep_request(call->cache, call_waiter(call, wake_to_count));
	return r;
}

static bool list_step(struct task *task)
{
	struct queue_list *list = container_of(task, struct queue_list, task);
	const struct cache *cache = list->snapshot.caches[list->cache];
	const struct queue *queue = queue_by_number(cache, ++list->number);
	const struct queue_counts *counts = queue ? counts_of(list, queue) : NULL;

	if (queue)
		listing_add(&list->listing, queue_describe(queue, counts, list->call->caller));
	if (queue && (counts->aside[ASIDE_FAILED] || counts->leased[ASIDE_FAILED]))
		listing_add(&list->listing, failed_queue_describe(queue, counts));
	return list->number < cache->queues_size;
}

static void list_counted(struct walk *walk)
{
	struct queue_list *list = call_of_walk(walk)->state;

	list->number = 0;
	task_start(&list->task, TASK_ORDINARY);
}

static void list_continue(struct queue_list *list)
{
	while (list->cache < list->snapshot.count &&
	       !list->snapshot.caches[list->cache]->queues_size)
		list->cache++;
	if (list->cache < list->snapshot.count)
		list_count(list, list->snapshot.caches[list->cache], list_counted);
	else
		listing_reply(&list->listing, &list->call->request, "\"queues\":[%.*s]", NULL);
}

static void list_described(struct task *task)
{
	struct queue_list *list = container_of(task, struct queue_list, task);

	list->cache++;
	list_continue(list);
}

int handle_list_queues(struct call *call)
{
	int r = (field_string(call->parameters, "name") ? call_find_cache(call) : 0)
			?: list_allocate(call);
	struct queue_list *list = call->state;

	if (r == 0)
		r = snapshot_take(&list->snapshot, call->cache);
	if (r < 0)
		return r;
	list->task = (struct task){ .step = list_step, .finish = list_described };
	list_continue(list);
	return 0;
}
