#include "tests/fuzz/harness.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/settings.h"
#include "daemon/methods/methods.h"
#include "daemon/peers/liveness.h"

static bool verifying;

void harness_init(void)
{
	if (loop)
		return;
	settings = settings_defaults();
	settings.memory = 16 * MIB;
	settings.log_level = 0;
	monitors_init();
	if (loop_init() < 0 || worker_init() < 0 || liveness_init() < 0 ||
	    connections_init(methods_serve) < 0)
		abort();
}

static void read_replies(evutil_socket_t fd, short what, void *context)
{
	struct inbox *inbox = context;
	json_t *reply;
	int r;

	inbox_fill(inbox, fd);
	inbox_close_fds(inbox);
	while ((r = inbox_take(inbox, &reply)) > 0) {
		const json_t *parameters = json_object_get(reply, "parameters");
		const json_t *problems = json_object_get(parameters, "problems");

		assert(json_is_object(parameters));
		assert(!verifying || (problems && !json_array_size(problems)));
		json_decref(reply);
	}
	assert(r == 0);
}

void converse(const void *bytes, size_t size)
{
	struct inbox inbox = { .message_size_max = REPLY_SIZE_MAX };
	struct event *readable;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0 ||
	    write(ends[0], bytes, size) < 0)
		abort();
	shutdown(ends[0], SHUT_WR);
	connection_accept(ends[1], false);
	readable = event_new(loop, ends[0], EV_READ | EV_PERSIST, read_replies, &inbox);
	event_add(readable, NULL);
	while (quota_total(RESOURCE_CONNECTIONS))
		event_base_loop(loop, EVLOOP_ONCE);
	read_replies(ends[0], EV_READ, &inbox);
	event_free(readable);
	inbox_free(&inbox);
	close(ends[0]);
}

void harness_call(const char *method, const struct cache *cache, const char *more)
{
	char call[256];

	snprintf(call, sizeof(call),
		 "{\"method\":\"io.slabd.%s\",\"parameters\":{\"name\":\"%s\"%s}}", method,
		 cache->name, more);
	converse(call, strlen(call) + 1);
}

void harness_verify(void)
{
	verifying = true;
	for_each_cache(cache)
		harness_call("Verify", cache, "");
	verifying = false;
}

void harness_reset(void)
{
	while (!list_is_empty(&registered_caches))
		harness_call("DestroyCache",
			     container_of(registered_caches.next, struct cache, link),
			     ",\"force\":true");
	while (quota_total(RESOURCE_CACHES))
		event_base_loop(loop, EVLOOP_ONCE);
	for (int resource = 0; resource < RESOURCES; resource++)
		assert(quota_total(resource) == 0);
}
