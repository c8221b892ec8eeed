#include "client/lib/queue/open.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "client/lib/attach/fork.h"
#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"
#include "client/lib/link/options.h"
#include "client/lib/queue/subscription.h"
#include "proto/varlink/options.h"

/* With the peer, an attachment can use queues even if its user no longer may attach. */
static json_t *queue_parameters(const slabd_cache *cache, const char *name)
{
	json_auto_t *id = id_to_json(cache->id), *peer = id_to_json(cache->peer);

	return json_pack("{ss sO sO ss*}", "name", cache->name, "id", id, "peer", peer, "queue",
			 name);
}

static int queue_read_reply(slabd_queue *queue, const json_t *reply,
			    struct queue_options *ret_options)
{
	const json_t *description = json_object_get(reply, "queue");

	if (option_table_from_json(&queue_option_table, ret_options, description) < 0 ||
	    queue_options_complete(ret_options) < 0)
		return -EINVAL;
	queue_view_init(&queue->view, &queue->cache->view, ret_options,
			field_integer(reply, "number"), NULL);
	if (queue->view.size != (uint64_t)field_integer(reply, "size"))
		return fail(
			EPROTO,
			"queue \"%s\" is not of the size that this libslabd expects; the library and the daemon do not belong together",
			queue->name);
	queue->id = field_id(description, "id");
	queue->is_nameless = json_object_get(description, "creator");
	return 0;
}

static int queue_map_reply(const json_t *reply, struct inbox *inbox, void *context)
{
	int *memory_fd = inbox_fd_for("fd", reply, inbox),
	    *event_fd = inbox_fd_for("event_fd", reply, inbox);
	slabd_queue *queue = context;
	struct queue_options options;
	void *base;
	int r = queue_read_reply(queue, reply, &options);

	if (r < 0)
		return r;
	if (!memory_fd || !event_fd)
		return -EBADMSG;
	/*
	 * The mapping keeps the descriptor's lock, which says that the queue is open. With its
	 * pages mapped now, the first lap of the ring takes no page faults.
	 */
	base = mmap(NULL, queue->view.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
		    *memory_fd, 0);
	if (base == MAP_FAILED)
		return fail_system("cannot map queue \"%s\"", queue->name);
	queue_view_init(&queue->view, &queue->cache->view, &options, queue->view.number, base);
	/* A server may have a thousand of these open, so their pollers do without the eventfd. */
	if (!queue->is_nameless)
		queue->view.event = kept_fd_make(take_fd(event_fd));
	return 0;
}

static int queue_name_and_cache_check(slabd_cache *cache, const char *name)
{
	return name_check_as("queue", name) ?: attachment_ensure(cache);
}

int queue_open_any(slabd_cache *cache, const char *name, slabd_queue **ret)
{
	struct call call = { .method = "io.slabd.OpenQueue", .use_fds = queue_map_reply };
	char own_name[NAME_SIZE + 1];
	const bool is_failed = queue_name_split(name, own_name);
	slabd_queue *queue;
	int r = attachment_ensure(cache);

	if (r < 0)
		return r;
	queue = malloc(sizeof(*queue));
	if (!queue)
		return fail_memory();
	*queue = (slabd_queue){
		.cache = cache,
		.peer = cache->peer,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.pollers = { [SENDING].epoll_fd = -1, [RECEIVING].epoll_fd = -1 },
		.checked_progress = UINT64_MAX,
		.send_checked_at = time(NULL),
		.received_then = UINT64_MAX,
		.aside_kind = is_failed ? ASIDE_FAILED : ASIDE_REPEAT,
		.aside_process = process_identity(),
		.open_broadcast.view = &queue->view,
	};
	snprintf(queue->name, sizeof(queue->name), "%s", name);
	call.context = queue;
	call.parameters = queue_parameters(cache, name);
	r = link_call(cache->daemon, &call, NULL);
	if (r < 0) {
		free(queue);
		return r;
	}
	attachment_hold(cache);
	queue->has_runs = cache->is_simple && !is_failed;
	if (queue->view.options.broadcast) {
		fork_block();
		list_append(&cache->open_broadcasts, &queue->open_broadcast.link);
		fork_unblock();
	}
	*ret = queue;
	return 0;
}

int slabd_queue_open(slabd_cache *cache, const char *name, slabd_queue **ret)
{
	char own_name[NAME_SIZE + 1];

	queue_name_split(name, own_name);
	return (queue_name_id(own_name) ? 0 : name_check_as("queue", own_name))
		       ?: queue_open_any(cache, name, ret);
}

int slabd_queue_open_failed(slabd_queue *queue, slabd_queue **ret)
{
	char name[sizeof(queue->name) + sizeof(FAILED_SUFFIX)];

	if (queue->aside_kind == ASIDE_FAILED)
		return fail(
			EINVAL,
			"queue \"%s\" has none of its own: a message that fails there stays there",
			queue->name);
	snprintf(name, sizeof(name), "%s" FAILED_SUFFIX, queue->name);
	return slabd_queue_open(queue->cache, name, ret);
}

int slabd_queue_create(slabd_cache *cache, const char *name,
		       const struct slabd_queue_options *options, slabd_queue **ret)
{
	struct call call = { .method = "io.slabd.CreateQueue" };
	json_auto_t *parameters = NULL, *reply = NULL;
	struct queue_options wanted;
	int r = queue_options_import(&wanted, options);

	if (r < 0)
		return r;
	r = name ? queue_name_and_cache_check(cache, name) : attachment_ensure(cache);
	if (r < 0)
		return r;
	parameters = queue_parameters(cache, name);
	if (!parameters || option_table_to_json(&queue_option_table, &wanted, parameters) < 0)
		return fail_memory();
	call.parameters = json_incref(parameters);
	r = link_call(cache->daemon, &call, &reply)
		    ?: queue_open_any(cache,
				      field_string(json_object_get(reply, "queue"), "name") ?: "",
				      ret);
	if (r == 0 && !name)
		(*ret)->creator = cache->peer;
	return r;
}

int slabd_queue_get_options(slabd_queue *queue, struct slabd_queue_options *ret)
{
	return queue_options_export(ret, &queue->view.options);
}

int slabd_queue_get_stats(slabd_queue *queue, struct slabd_queue_stats *ret)
{
	struct call call = {
		.method = "io.slabd.GetQueue",
		.parameters = json_pack("{ss so ss}", "name", queue->cache->name, "id",
					id_to_json(queue->cache->id), "queue", queue->name),
	};
	json_auto_t *reply = NULL;
	const json_t *counts;
	uint64_t receivers;
	int r = queue_ensure(queue);

	if (r < 0) {
		json_decref(call.parameters);
		return r;
	}
	r = link_call(queue->cache->daemon, &call, &reply);
	counts = json_object_get(reply, "queue");
	receivers = queue->view.options.broadcast
			    ? json_array_size(json_object_get(counts, "subscribers"))
			    : (uint64_t)field_integer(counts, "receivers");
	return r
		       ?: struct_export(ret,
					&(struct slabd_queue_stats){
						sizeof(*ret), field_integer(counts, "waiting"),
						field_integer(counts, "leased"),
						field_integer(counts, "failed"),
						field_integer(counts, "senders"), receivers },
					"slabd_queue_stats");
}

int slabd_queue_shutdown(slabd_queue *queue)
{
	const int r = queue_ensure(queue);

	if (r == 0 && queue->aside_kind == ASIDE_FAILED)
		return fail(EINVAL, "queue \"%s\" has no senders to shut out", queue->name);
	if (r == 0)
		queue_shut(&queue->view);
	return r;
}

/* A daemon that is away finds the mark at its first sweep. */
static void queue_end_replies(slabd_queue *queue)
{
	queue_shut(&queue->view);
	atomic_store(&queue->view.header->closed, true);
	link_notify(queue->cache->daemon, "io.slabd.DestroyQueue",
		    queue_parameters(queue->cache, queue->name));
}

void slabd_queue_close(slabd_queue *queue)
{
	NO_CANCELLATION;

	if (!queue)
		return;
	/* What an earlier attachment left, the daemon clears when it sweeps up after that. */
	if (queue_is_used_by_us(queue, &queue->peer)) {
		subscription_leave(queue);
		queue_drop_roles(queue);
		if (queue->creator == queue->peer)
			queue_end_replies(queue);
	}
	if (queue->aside_process == process_identity())
		free(queue->aside.entries);
	for (int direction = 0; direction < DIRECTIONS; direction++)
		poller_close(&queue->pollers[direction]);
	if (queue->view.options.broadcast) {
		fork_block();
		list_remove(&queue->open_broadcast.link);
		fork_unblock();
	}
	munmap(queue->view.header, queue->view.size);
	kept_fd_close(&queue->view.event);
	attachment_put(queue->cache);
	free(queue);
}

int slabd_queue_destroy(slabd_cache *cache, const char *name)
{
	struct call call = { .method = "io.slabd.DestroyQueue" };
	int r = queue_name_and_cache_check(cache, name);

	if (r < 0)
		return r;
	call.parameters = queue_parameters(cache, name);
	r = link_call(cache->daemon, &call, NULL);
	return r == -ENOENT && call.repeated ? 0 : r;
}
