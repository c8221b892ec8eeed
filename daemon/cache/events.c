#include "daemon/cache/events.h"

static struct list listeners = LIST_INITIALIZER(listeners);

void events_listen(struct event_listener *listener)
{
	list_append(&listeners, &listener->link);
}

void event_emit_whole(const struct cache_event *event)
{
	list_for_each(link, &listeners)
		container_of(link, struct event_listener, link)->hear(event);
}
