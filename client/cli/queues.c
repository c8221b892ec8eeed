/* The verbs that list, make and destroy queues. */
#include <stdio.h>

#include "client/cli/verbs.h"
#include "proto/varlink/options.h"

/* A rate needs two looks. */
#define RATE_SAMPLE_MS 200

const struct column queue_columns[] = {
	{ "CACHE", "cache", CELL_TEXT },
	{ "QUEUE", "name", CELL_TEXT },
	{ "WAITING", "waiting", CELL_COUNT },
	{ "DEPTH", "depth", CELL_COUNT },
	{ "LEASED", "leased", CELL_COUNT },
	{ "FAILED", "failed", CELL_COUNT },
	{ "SENT/S", "rate", CELL_COUNT },
	{ "SENDERS", "senders", CELL_COUNT },
	{ "RECEIVERS", "receivers", CELL_COUNT },
	{ "DROPPED", "dropped", CELL_COUNT },
	{ "REDELIVERED", "redeliveries", CELL_COUNT },
	{ "ABANDONED", "abandoned", CELL_COUNT },
	{ "BROADCAST", "broadcast", CELL_SWITCH },
	{ "RETAIN", "retain", CELL_COUNT },
	{ "CLONES", "clones", CELL_COUNT },
	{ "SHUT", "shut", CELL_SWITCH },
	{ 0 },
};

static const struct column subscriber_columns[] = {
	{ "CACHE", "cache", CELL_TEXT },
	{ "QUEUE", "name", CELL_TEXT },
	{ "PID", "pid", CELL_COUNT },
	{ "SUBSCRIBER", "process", CELL_TEXT },
	{ "LAG", "lag", CELL_COUNT },
	{ "DEPTH", "depth", CELL_COUNT },
	{ "DROPS", "drops", CELL_SWITCH },
	{ "DROPPED", "dropped", CELL_COUNT },
	{ 0 },
};

int queues_ask(const struct invocation *invocation, const char *cache, json_t **ret)
{
	json_auto_t *reply = NULL;
	int r = cache ? name_check(cache) : 0;

	if (r == 0)
		r = ask(invocation, "io.slabd.ListQueues", json_pack("{ss*}", "name", cache),
			&reply);
	if (r < 0)
		return r;
	*ret = json_incref(json_object_get(reply, "queues"));
	return 0;
}

void queues_add_rates(json_t *queues, const json_t *earlier, int64_t elapsed_ms)
{
	json_auto_t *by_id = json_object();
	json_t *queue;
	size_t position;

	json_array_foreach(earlier, position, queue)
		json_object_set(by_id, field_string(queue, "id"), queue);
	json_array_foreach(queues, position, queue) {
		const json_t *before = json_object_get(by_id, field_string(queue, "id")) ?: queue;
		const int64_t sent = field_integer(queue, "sent") - field_integer(before, "sent");

		json_object_set_new(queue, "rate",
				    json_integer(MAX(sent, 0) * 1000 / MAX(elapsed_ms, 1)));
	}
}

void queues_print(const json_t *queues)
{
	json_auto_t *rows = json_array();
	json_t *queue, *subscriber;
	size_t position, number;

	table_print(queue_columns, queues);
	json_array_foreach(queues, position, queue) {
		json_array_foreach(json_object_get(queue, "subscribers"), number, subscriber) {
			json_t *row = json_copy(subscriber);

			json_object_update_missing(row, queue);
			json_array_append_new(rows, row);
		}
	}
	if (json_array_size(rows)) {
		putchar('\n');
		table_print(subscriber_columns, rows);
	}
}

int verb_queues(const struct invocation *invocation)
{
	const char *cache = invocation->operand_count ? invocation->operands[0] : NULL;
	json_auto_t *earlier = NULL, *queues = NULL, *reply = NULL;
	const int64_t started_ms = now_ms();
	int r = queues_ask(invocation, cache, &earlier);

	if (r < 0)
		return r;
	if (json_array_size(earlier))
		usleep(RATE_SAMPLE_MS * 1000);
	r = queues_ask(invocation, cache, &queues);
	if (r < 0)
		return r;
	queues_add_rates(queues, earlier, now_ms() - started_ms);
	r = table_sort(queue_columns, queues, "queue")
		    ?: table_sort(queue_columns, queues, invocation->sort ?: "cache");
	if (r < 0)
		return r;
	reply = json_pack("{sO}", "queues", queues);
	if (invocation->json)
		return print_json(reply);
	queues_print(queues);
	return 0;
}

static int queue_ask(const struct invocation *invocation, const char *method, json_t **ret)
{
	json_auto_t *parameters = cache_parameters(invocation);
	int r = parameters ? name_check_as("queue", invocation->operands[1]) : -EINVAL;

	if (r < 0)
		return r;
	json_object_set_new(parameters, "queue", json_string(invocation->operands[1]));
	r = option_table_to_json(&queue_option_table, &invocation->queue_options, parameters);
	if (r < 0)
		return r;
	return ask(invocation, method, json_incref(parameters), ret);
}

int queue_create_as_asked(const struct invocation *invocation, json_t **ret)
{
	return queue_ask(invocation, "io.slabd.CreateQueue", ret);
}

static int queue_change(const struct invocation *invocation, const char *method)
{
	json_auto_t *reply = NULL;
	int r = queue_ask(invocation, method, &reply);

	return r == 0 && invocation->json ? print_json(reply) : r;
}

int verb_create_queue(const struct invocation *invocation)
{
	return queue_change(invocation, "io.slabd.CreateQueue");
}

int verb_destroy_queue(const struct invocation *invocation)
{
	return queue_change(invocation, "io.slabd.DestroyQueue");
}
