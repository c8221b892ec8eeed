/* A queue's failed messages: reading them, and sending them again. */
#include <inttypes.h>
#include <stdio.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"

#define ROOM_TIMEOUT_MS 5000

/* It holds one at a time, since what it holds cannot give way. */
int failed_visit(slabd_queue *queue, failed_fn *visit, void *context)
{
	slabd_queue *failed = NULL;
	int r = from_library(slabd_queue_open_failed(queue, &failed));

	/* One that goes back, or fails again meanwhile, comes only after those that were there. */
	for (int left = r ?: from_library(slabd_queue_count(failed)); left && r >= 0; left--) {
		struct slabd_message message;

		r = left < 0 ? left : from_library(slabd_receive(failed, 0, &message));
		if (r == 0 && (r = visit(failed, &message, context)) <= 0)
			slabd_requeue(failed, message.object.handle);
	}
	slabd_queue_close(failed);
	return r == -EAGAIN ? 0 : MIN(r, 0);
}

struct visit {
	const struct invocation *invocation;
	slabd_cache *cache;
	slabd_queue *queue;
	uint32_t count;
};

static int visit_all(struct visit *visit, failed_fn *action)
{
	const struct invocation *invocation = visit->invocation;
	char name[NAME_SIZE + 1];
	int r = from_library(
		slabd_cache_open(invocation->daemon, invocation->operands[0], &visit->cache));

	queue_name_split(invocation->operands[1], name);
	if (r == 0)
		r = from_library(slabd_queue_open(visit->cache, name, &visit->queue))
			    ?: failed_visit(visit->queue, action, visit);
	slabd_queue_close(visit->queue);
	slabd_cache_close(visit->cache);
	return r;
}

static int show(slabd_queue *failed, const struct slabd_message *message, void *context)
{
	const struct visit *visit = context;
	const bool died = message->flags & SLABD_MESSAGE_DIED;
	int r;

	if (visit->invocation->json) {
		printf("{\"sequence\":%" PRIu64
		       ",\"deliveries\":%u,\"reason\":\"%s\",\"meta_hex\":\"",
		       message->sequence, message->deliveries, died ? "died" : "requeued");
		output_as_hex(message->meta, message->meta_size);
		printf("\",");
		output_as_json(&message->object);
		r = fflush(stdout) == EOF || ferror(stdout)
			    ? fail_system("cannot write to standard output")
			    : 0;
	} else {
		fprintf(stderr,
			"slabctl: message %" PRIu64
			", of %zu bytes, failed at delivery %u, when its receiver %s\n",
			message->sequence, message->object.size, message->deliveries,
			died ? "died" : "gave it back");
		r = output_write(message->object.data, message->object.size);
	}
	if (r < 0 || !visit->invocation->clear)
		return r;
	return from_library(slabd_release(visit->cache, message->object.handle)) ?: 1;
}

int failed_show(const struct invocation *invocation)
{
	if (invocation->queue_options.given || invocation->drop_oldest)
		return fail(EINVAL, "a queue of failed messages has no options of its own");
	return visit_all(&(struct visit){ invocation }, show);
}

static int resend(slabd_queue *failed, const struct slabd_message *message, void *context)
{
	struct visit *visit = context;
	const uint64_t asked_ms = visit->invocation->timeout_ms;
	const int r = from_library(
		slabd_send(visit->queue, message->object.handle, message->object.size,
			   asked_ms ? (int)MIN(asked_ms, INT32_MAX) : ROOM_TIMEOUT_MS));

	visit->count += r == 0;
	return r ?: 1;
}

int verb_retry(const struct invocation *invocation)
{
	struct visit visit = { invocation };
	const int r = visit_all(&visit, resend);

	if (r == -ETIMEDOUT)
		return fail(ETIMEDOUT, "%s; %u went, and the rest are still among the failed",
			    error_last(), visit.count);
	if (r == 0 && invocation->json)
		printf("{\"sent\":%u}\n", visit.count);
	else if (r == 0)
		printf("sent %u message%s again\n", visit.count, visit.count == 1 ? "" : "s");
	return r;
}
