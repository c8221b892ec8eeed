/*
 * Growth can take longer than a client's timeout. So a call with "more" that waits for growth gets
 * a reply now and then, for as long as its cache is getting pages.
 */
#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/methods/methods.h"

#define REPORT_INTERVAL_MS 10

static struct list followers = LIST_INITIALIZER(followers);

/* The reply has the shape of the method's last. */
static void progress_report(struct call *call)
{
	const bool is_grow =
		strcmp(field_string(call->request.message, "method"), "io.slabd.Grow") == 0;
	json_auto_t *message =
		json_pack("{s{so*} sb}", "parameters", "cache",
			  is_grow ? NULL : cache_identity(call->cache), "continues", true);
	AUTO_FREE char *text = message ? wire_encode(message) : NULL;

	call->progress_ms = now_ms();
	if (text)
		connection_send(call->request.connection, text);
}

static void progress_hear(const struct cache_event *event)
{
	if (event->kind != EVENT_PROGRESS)
		return;
	list_for_each(link, &followers) {
		struct call *call = container_of(link, struct call, progress_link);

		if (strcmp(call->cache->name, event->cache) == 0 &&
		    !call->request.connection->unread &&
		    now_ms() - call->progress_ms >= REPORT_INTERVAL_MS)
			progress_report(call);
	}
}

void progress_init(void)
{
	static struct event_listener listener = { .hear = progress_hear };

	events_listen(&listener);
}

void progress_follow(struct call *call)
{
	if (call->request.oneway || !field_is_true(call->request.message, "more") ||
	    !list_is_empty(&call->progress_link))
		return;
	call->progress_ms = now_ms();
	list_append(&followers, &call->progress_link);
}
