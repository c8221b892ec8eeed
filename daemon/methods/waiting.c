/* What the library cannot do alone for those who wait for an object. */
#include <fcntl.h>

#include "daemon/core/host.h"
#include "daemon/methods/methods.h"
#include "proto/shm/cache/magazine.h"

/* The descriptor counts as a queue of the owner's, so that caches cannot use up the daemon's. */
static int event_ensure(struct cache *cache)
{
	const int r = cache->event.fd >= 0 ? 1 : quota_check(cache->account, RESOURCE_QUEUES, 1);

	if (r != 0)
		return MIN(r, 0);
	cache->event.fd = bell_event_fd_make();
	if (cache->event.fd < 0)
		return fail_host("cannot make an eventfd for cache \"%s\"", cache->name);
	cache_charge(cache, RESOURCE_QUEUES, 1);
	return 0;
}

int handle_watch_cache(struct call *call)
{
	struct connection *connection = call->request.connection;
	const int r = call_check_can_pass_fds(call) ?: call_find_attached_cache(call) ?: event_ensure(call->cache);
	json_auto_t *reply = json_pack("{si}", "event_fd", 0);

	if (r < 0 || !reply)
		return r ?: fail_memory();
	connection->outgoing_fds[0] = fcntl(call->cache->event.fd, F_DUPFD_CLOEXEC, 0);
	if (connection->outgoing_fds[0] < 0)
		return fail_host("cannot pass the eventfd of cache \"%s\"", call->cache->name);
	connection->outgoing_fd_count = 1;
	return call_reply(call, json_incref(reply));
}

int handle_wake_watchers(struct call *call)
{
	const int r = call_find_attached_cache(call);

	if (r < 0)
		return r;
	call->cache->view.wake_pollers(&call->cache->view);
	return call_reply(call, json_object());
}

int handle_recall_magazines(struct call *call)
{
	const int r = call_find_attached_cache(call);

	if (r < 0)
		return r;
	magazines_recall(&call->cache->view, ANY_CLASS, RECALL_ALL);
	return call_reply(call, json_object());
}
