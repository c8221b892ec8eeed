/* Monitor: streams the events of all caches. */
#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/text.h"

struct monitor {
	struct list link;
	struct stream stream;
	struct call *call;
	uint64_t missed;
};

/* The kinds of event that have no name are the daemon's own business. */
static const char *const event_names[EVENT_KINDS] = {
	[EVENT_CREATED] = "create",
	[EVENT_DESTROYED] = "destroy",
	[EVENT_GREW] = "grow",
	[EVENT_REAPED] = "reap",
	[EVENT_YIELDED] = "yield",
	[EVENT_PRESSURE] = "pressure",
	[EVENT_RECLAIMED] = "reclaim",
	[EVENT_EXPIRED] = "expiry",
	[EVENT_QUEUE_CREATED] = "create_queue",
	[EVENT_QUEUE_DESTROYED] = "destroy_queue",
	[EVENT_REDELIVERED] = "redeliver",
	[EVENT_ABANDONED] = "abandon",
	[EVENT_SKIPPED] = "skip",
	[EVENT_GAVE_WAY] = "give_way",
	[EVENT_MIGRATED] = "upgrade",
};

static struct list monitors = LIST_INITIALIZER(monitors);

static struct connection *connection_of(const struct monitor *monitor)
{
	return monitor->call->request.connection;
}

/* Which process it was, only those may see who could list the cache's holders. */
static bool monitor_may_identify(const struct monitor *monitor, const char *name)
{
	const struct cache *cache = registry_find(name);

	return cache && may_attach(monitor->call->caller, &cache->options);
}

static void monitor_send(struct monitor *monitor, const char *name, const struct cache_event *event)
{
	json_auto_t *message = json_pack("{s{ss ss* ss* so} sb}", "parameters", "event", name,
					 "cache", event->cache, "queue", event->queue, "count",
					 count_to_json(event->count), "continues", true);
	json_t *fields = json_object_get(message, "parameters");
	AUTO_FREE char *text = NULL;

	if (event->failed)
		json_object_set_new(fields, "sequence", count_to_json(event->failed->sequence));
	if (event->failed && event->failed->process &&
	    monitor_may_identify(monitor, event->cache)) {
		json_object_set_new(fields, "pid", json_integer(event->failed->pid));
		json_object_set_new(fields, "process",
				    text_to_json(event->failed->process, PROCESS_NAME_SIZE));
	}
	text = message ? wire_encode(message) : NULL;
	connection_send(connection_of(monitor), text);
}

static void monitor_resume(struct stream *stream)
{
	struct monitor *monitor = container_of(stream, struct monitor, stream);

	if (connection_of(monitor)->broken) {
		list_remove(&monitor->link);
		request_reply_text(&monitor->call->request, NULL);
	} else if (monitor->missed) {
		monitor_send(monitor, "dropped", &(struct cache_event){ .count = monitor->missed });
		monitor->missed = 0;
	}
}

/*
 * A monitor whose socket is full costs us the text of one event, and a count of those that it
 * misses.
 */
static void monitors_hear(const struct cache_event *event)
{
	if (!event_names[event->kind])
		return;
	list_for_each(link, &monitors) {
		struct monitor *monitor = container_of(link, struct monitor, link);

		if (connection_of(monitor)->unread)
			monitor->missed++;
		else
			monitor_send(monitor, event_names[event->kind], event);
	}
}

void monitors_init(void)
{
	static struct event_listener listener = { .hear = monitors_hear };

	events_listen(&listener);
}

int handle_monitor(struct call *call)
{
	struct monitor *monitor;
	int r;

	if (call->request.oneway || !field_is_true(call->request.message, "more")) {
		error_set("Monitor streams its replies, so the call needs \"more\": true");
		return request_fail_as(&call->request, "org.varlink.service.ExpectedMore",
				       json_object());
	}
	if (call_allocate_state(call, sizeof(*monitor)) < 0)
		return -ENOMEM;
	monitor = call->state;
	monitor->call = call;
	monitor->stream.resume = monitor_resume;
	r = connection_stream(connection_of(monitor), &monitor->stream);
	if (r < 0)
		return r;
	list_append(&monitors, &monitor->link);
	monitor_send(monitor, "listening", &(struct cache_event){ 0 });
	return 0;
}
