/* The verbs that feed other programs: monitor and metrics. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/table.h"
#include "client/cli/verbs.h"

static void print_event(const json_t *event)
{
	const char *name = field_string(event, "event"), *cache = field_string(event, "cache");
	const bool counts_objects = strcmp(name, "reclaim") == 0 || strcmp(name, "expiry") == 0;
	const int64_t count = field_integer(event, "count");
	const time_t now = time(NULL);
	char clock[16];

	strftime(clock, sizeof(clock), "%T", localtime(&now));
	printf("%s %-9s", clock, name);
	if (json_object_get(event, "sequence"))
		printf(" %s/%s: message %" PRId64, cache, field_string(event, "queue"),
		       field_integer(event, "sequence"));
	else if (strcmp(name, "give_way") == 0)
		printf(" %s: %" PRId64 " failed message%s", cache, count, count == 1 ? "" : "s");
	else if (field_string(event, "queue"))
		printf(" %s/%s: %" PRId64 " message%s", cache, field_string(event, "queue"), count,
		       count == 1 ? "" : "s");
	else if (cache)
		printf(" %s: %" PRId64 " %s%s", cache, count, counts_objects ? "object" : "slab",
		       count == 1 ? "" : "s");
	else if (count)
		printf(" %" PRId64 " events", count);
	if (field_string(event, "process"))
		printf(", last held by %" PRId64 " (%s)", field_integer(event, "pid"),
		       field_string(event, "process"));
	putchar('\n');
}

static int on_event(const char *text, void *context)
{
	const struct invocation *invocation = context;
	json_auto_t *event = json_loads(text, 0, NULL);

	if (invocation->json)
		puts(text);
	else if (field_string(event, "event"))
		print_event(event);
	return fflush(stdout) == EOF;
}

int verb_monitor(const struct invocation *invocation)
{
	return from_library(slabd_subscribe(invocation->daemon, "io.slabd.Monitor", NULL, on_event,
					    (void *)invocation));
}

struct metric {
	const char *field, *name, *help;
};

static const struct metric cache_metrics[] = {
	{ "active_objects", "active_objects", "Objects in use, apart from failed messages." },
	{ "failed_objects", "failed_objects", "Failed messages, of all its queues." },
	{ "given_way", "given_way_total",
	  "Failed messages freed because their memory was needed." },
	{ "total_objects", "resident_objects", "Objects in live slabs, free or in use." },
	{ "peak_objects", "peak_objects", "Most objects seen in use at a tick or query." },
	{ "limit", "limit_objects", "Objects that the cache may have." },
	{ "limit_bytes", "limit_bytes", "Bytes of objects that the cache may have, or 0." },
	{ "used_bytes", "used_bytes", "Bytes of the objects in use." },
	{ "object_size", "object_size_bytes", "Size of an object." },
	{ "slabs", "slabs", "Live slabs." },
	{ "resident_bytes", "resident_bytes", "Memory that the kernel has allocated." },
	{ "wasted_bytes", "wasted_bytes", "Resident memory that is padding or bookkeeping." },
	{ "attachments", "attachments", "Living attachments." },
	{ "acquires", "acquires_total", "Acquires, claims, sends and receives." },
	{ "failed_acquires", "failed_acquires_total", "Acquires that gave no object." },
	{ "grows", "grown_slabs_total", "Slabs added." },
	{ "reaps", "reaped_slabs_total", "Slabs given back to the kernel." },
	{ "yields", "yielded_slabs_total", "Slabs given back early, because memory was short." },
	{ "declined_growths", "declined_growths_total",
	  "Times that it could not grow as far as wanted." },
	{ "refills", "refills_total", "Magazines refilled from the shared hints." },
	{ "scans", "scans_total", "Acquires that were served from another thread's magazine." },
	{ "reclaims", "reclaims_total", "Objects and tickets taken back from the dead." },
	{ "expiries", "expiries_total", "Offers and shares that nobody took in time." },
	{ "misuses", "misuses_total", "Misuses that the debug options found." },
};

static const struct metric queue_metrics[] = {
	{ "waiting", "queue_waiting_messages",
	  "Messages that the slowest receiver has not taken." },
	{ "depth", "queue_depth_messages", "Messages that may wait." },
	{ "sent", "queue_sent_total", "Messages sent, with those requeued." },
	{ "taken", "queue_taken_messages", "How far the slowest receiver has got." },
	{ "senders", "queue_senders", "Attachments that have sent." },
	{ "receivers", "queue_receivers", "Attachments that have received or subscribed." },
	{ "redeliveries", "queue_redeliveries_total", "Objects that came back unfinished." },
	{ "abandoned", "queue_abandoned_total", "Messages that have failed." },
	{ "failed", "queue_failed_messages", "Failed messages that are kept." },
	{ "leased", "queue_leased_messages", "Messages that receivers have not finished." },
	{ "oldest_lease_ms", "queue_oldest_lease_seconds", "The age of the oldest of those." },
	{ "dropped", "queue_dropped_total", "Messages that subscribers missed." },
};

static const struct metric memory_metrics[] = {
	{ "budget_bytes", "memory_budget_bytes", "The budget of all caches." },
	{ "charged_bytes", "memory_charged_bytes", "What counts against the budget." },
	{ "spare_bytes", "memory_spare_bytes", "What the host or the daemon's cgroup has left." },
	{ "under_pressure", "memory_pressure",
	  "1 while memory is short and growth ahead is held back." },
	{ "pressure_episodes", "memory_pressure_episodes_total",
	  "Times that memory became short." },
};

static void metric_print_heading(const struct metric *metric)
{
	printf("# HELP slabd_%s %s\n# TYPE slabd_%s %s\n", metric->name, metric->help, metric->name,
	       strstr(metric->name, "_total") ? "counter" : "gauge");
}

static void memory_metrics_print(const json_t *memory)
{
	for (size_t i = 0; i < ARRAY_SIZE(memory_metrics); i++) {
		const struct metric *metric = &memory_metrics[i];

		metric_print_heading(metric);
		printf("slabd_%s %" PRId64 "\n", metric->name,
		       field_is_true(memory, metric->field) ? 1
							    : field_integer(memory, metric->field));
	}
}

/* No character of a name needs escaping in a label. */
static void metric_print(const struct metric *metric, const json_t *rows)
{
	const json_t *row;
	size_t position;

	metric_print_heading(metric);
	json_array_foreach(rows, position, row) {
		const char *name = field_string(row, "name"),
			   *queues_cache = field_string(row, "cache");
		const int64_t value = field_integer(row, metric->field);

		/* A queue's own row counts its failed messages, and queues for replies come and go.
		 */
		if (strchr(name, '/'))
			continue;
		printf("slabd_%s{cache=\"%s\"", metric->name, queues_cache ?: name);
		if (queues_cache)
			printf(",queue=\"%s\"", name);
		printf("} %" PRId64 "\n", strstr(metric->name, "_seconds") ? value / 1000 : value);
	}
}

int verb_metrics(const struct invocation *invocation)
{
	json_auto_t *reply = NULL, *queues = NULL, *memory = NULL;
	int r = ask(invocation, "io.slabd.ListCaches", json_object(), &reply);

	if (r == 0)
		r = queues_ask(invocation, NULL, &queues);
	if (r < 0)
		return r;
	r = ask(invocation, "io.slabd.GetMemory", json_object(), &memory);
	if (r < 0)
		return r;
	json_object_set(reply, "queues", queues);
	json_object_set(reply, "memory", memory);
	if (invocation->json)
		return print_json(reply);
	for (size_t i = 0; i < ARRAY_SIZE(cache_metrics); i++)
		metric_print(&cache_metrics[i], json_object_get(reply, "caches"));
	for (size_t i = 0; i < ARRAY_SIZE(queue_metrics); i++)
		metric_print(&queue_metrics[i], queues);
	memory_metrics_print(memory);
	return 0;
}
