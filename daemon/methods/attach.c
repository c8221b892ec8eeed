/* Attach: gives a client a peer ID, and the descriptors with which it maps a cache. */
#include <inttypes.h>

#include "daemon/methods/methods.h"
#include "daemon/peers/liveness.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"

/* The reply names each descriptor's position, so a client need not count on this order. */
enum {
	POSITION_LOCKED,
	POSITION_READ_ONLY,
	POSITION_TOKEN, /* if there is one */
};

static json_t *offsets_to_json(const struct geometry *geometry)
{
	json_auto_t *offsets = json_object();

	for (int array = 0; array < ARRAYS; array++)
		if (json_object_set_new(offsets, array_names[array],
					count_to_json(geometry->at[array])) < 0)
			return NULL;
	return json_incref(offsets);
}

/* A client without the library gives no format, since it touches only its objects. */
static int format_check(int64_t format)
{
	if (!format || format == FORMAT)
		return 0;
	return fail(EPROTO,
		    "this libslabd has format %" PRId64
		    ", and the slabd daemon, version " SLABD_VERSION
		    ", has format %d; upgrade the %s",
		    format, FORMAT, format < FORMAT ? "library" : "daemon");
}

static int attach_try(struct call *call)
{
	struct connection *connection = call->request.connection;
	json_auto_t *identity = NULL, *peer_text = NULL, *offsets = NULL;
	const struct geometry *geometry;
	struct new_peer peer;
	AUTO_CLOSE int token_fd = -1;
	json_t *reply;
	int r = call_find_usable_cache(call);

	if (r < 0)
		return r;
	r = quota_check(connection->account, RESOURCE_ATTACHMENTS, 1);
	if (r < 0)
		return r;
	r = peer_attach(call->cache, call->caller, field_string(call->parameters, "process"),
			&peer);
	if (r < 0)
		return r;

	/* Only the library knows to end a token together with its mapping. */
	if (field_integer(call->parameters, "layout"))
		token_fd = liveness_make_token(call->cache, slot_of(peer.peer));
	identity = cache_identity(call->cache);
	peer_text = id_to_json(peer.peer);
	geometry = &call->cache->view.geometry;
	offsets = offsets_to_json(geometry);
	reply = json_pack("{sO sO si sI sO si si so*}", "cache", identity, "peer", peer_text,
			  "layout", FORMAT, "size", (json_int_t)geometry->at[ARRAY_RECORDS],
			  "offsets", offsets, "fd", POSITION_LOCKED, "read_only_fd",
			  POSITION_READ_ONLY, "token_fd",
			  token_fd < 0 ? NULL : json_integer(POSITION_TOKEN));
	if (!reply) {
		close(peer.locked_fd);
		close(peer.read_only_fd);
		return fail_memory();
	}
	connection->outgoing_fds[POSITION_LOCKED] = peer.locked_fd;
	connection->outgoing_fds[POSITION_READ_ONLY] = peer.read_only_fd;
	connection->outgoing_fd_count = POSITION_TOKEN + (token_fd >= 0);
	connection->outgoing_fds[POSITION_TOKEN] = take_fd(&token_fd);
	return call_reply(call, reply);
}

static void wake_to_attach(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	call_fail_if(call, attach_try(call));
}

static void attach_or_sweep(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);
	const int r = attach_try(call);

	/* Some of the attachments that fill the quota may have just ended. */
	if (r == -EDQUOT)
		sweep_request(call->cache, call_waiter(call, wake_to_attach));
	else
		call_fail_if(call, r);
}

int handle_attach(struct call *call)
{
	const int r = format_check(field_integer(call->parameters, "layout")) ?: call_check_can_pass_fds(call) ?: call_find_usable_cache(call);

	if (r < 0)
		return r;
	/* A receiver that restarts must get what it had before anything newer. */
	if (cache_has_had_queues(call->cache))
		liveness_catch_up(call->cache, call_waiter(call, attach_or_sweep));
	else
		attach_or_sweep(&call->waiter, NULL);
	return 0;
}
