/*
 * Replies. A request names the queue for its answer by ID. The first reply opens that queue, and
 * the attachment keeps it, as a route, for the next. A queue with a name is not kept, since it
 * could then be neither destroyed nor made anew.
 */
#include <inttypes.h>
#include <search.h>
#include <stdio.h>

#include "client/lib/queue/open.h"
#include "client/lib/queue/send.h"

/* Routes that have ended are closed whenever there are twice as many routes as last time, and
 * these. */
#define ROUTES_SLACK 16

struct route {
	uint64_t id;
	slabd_queue *queue;
	_Atomic unsigned users; /* threads that are replying; it rises only with the lock held */
	struct route *next_ended;
};

static int route_compare(const void *left, const void *right)
{
	const struct route *a = left, *b = right;

	return (a->id > b->id) - (a->id < b->id);
}

static void route_free(void *pointer)
{
	struct route *route = pointer;

	slabd_queue_close(route->queue);
	free(route);
}

static void routes_close(slabd_cache *cache)
{
	struct process_state *state = process_state_of(cache);

	tdestroy(state->routes, route_free);
	state->routes = NULL;
}

static void route_note_if_ended(const void *node, VISIT visit, void *context)
{
	struct route *route = *(struct route *const *)node, **ended = context;

	if ((visit == postorder || visit == leaf) && !route->users &&
	    queue_is_shut(&route->queue->view)) {
		route->next_ended = *ended;
		*ended = route;
	}
}

/* With the lock held. */
static void routes_drop_ended(struct process_state *state)
{
	struct route *ended = NULL, *next;

	twalk_r(state->routes, route_note_if_ended, &ended);
	for (; ended; ended = next, state->route_count--) {
		next = ended->next_ended;
		tdelete(ended, &state->routes, route_compare);
		route_free(ended);
	}
	state->routes_kept = state->route_count;
}

/* Finds the route with this one's ID, and counts a user. With `add`, it adds this one if need be.
 */
static struct route *route_use(slabd_cache *cache, struct route *wanted, bool add)
{
	struct process_state *state = process_state_of(cache);
	struct route *const *node, *route;

	pthread_mutex_lock(&state->routing);
	if (add && state->route_count >= 2 * state->routes_kept + ROUTES_SLACK)
		routes_drop_ended(state);
	node = add ? tsearch(wanted, &state->routes, route_compare)
		   : tfind(wanted, &state->routes, route_compare);
	route = node ? *node : NULL;
	if (route) {
		route->users++;
		state->route_count += route == wanted;
		state->close_routes = routes_close;
	}
	pthread_mutex_unlock(&state->routing);
	return route;
}

/* Another thread may open the same one meanwhile. */
static int route_open(slabd_cache *cache, uint64_t id, bool may_wait_for_ever, struct route **ret)
{
	struct route *route = calloc(1, sizeof(*route));
	char name[NAME_SIZE];
	int r;

	if (!route)
		return fail_memory();
	route->id = id;
	snprintf(name, sizeof(name), REPLY_PREFIX "%016" PRIx64, id);
	do
		r = queue_open_any(cache, name, &route->queue);
	while (r == -ETIMEDOUT && may_wait_for_ever);
	*ret = r < 0 ? NULL : route->queue->is_nameless ? route_use(cache, route, true) : route;
	if (*ret != route)
		route_free(route);
	return r < 0 || *ret ? r : fail_memory();
}

static void route_put(void *pointer)
{
	struct route *route = pointer;

	if (route->queue->is_nameless)
		route->users--;
	else
		route_free(route);
}

static NEVER_INLINE int route_send(struct route *route, slabd_handle handle, size_t length,
				   const struct new_envelope *envelope, int timeout_ms)
{
	int r;

	pthread_cleanup_push(route_put, route);
	r = send_in_envelope(route->queue, handle, length, envelope, timeout_ms);
	pthread_cleanup_pop(true);
	return r;
}

int slabd_reply(slabd_cache *cache, const struct slabd_message *request, slabd_handle handle,
		size_t length, int timeout_ms)
{
	const struct new_envelope envelope = { request->meta, request->meta_size };
	struct route *route;
	int r = attachment_ensure(cache);

	if (r < 0)
		return r;
	if (!request->reply_to)
		return fail(EINVAL, "the request has no reply_to, so no answer is wanted");
	route = route_use(cache, &(struct route){ request->reply_to }, false);
	r = route ? 0 : route_open(cache, request->reply_to, timeout_ms == -1, &route);
	r = r ?: route_send(route, handle, length, &envelope, timeout_ms);
	return r == -ENOENT || r == -EPIPE
		       ? fail(EPIPE, "the asker is gone: its queue for replies has ended")
		       : r;
}
