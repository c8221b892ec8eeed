/* A queue's failed messages: reading them, and sending them again. */
#include <inttypes.h>
#include <stdio.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"
#include "proto/util/array.h"

#define ROOM_TIMEOUT_MS 5000

int failed_take_all(slabd_queue *queue, struct failed_messages *ret)
{
	int r = from_library(slabd_queue_open_failed(queue, &ret->queue));
	/* One that fails again meanwhile is left for the next run. */
	const int waiting = r ?: from_library(slabd_queue_count(ret->queue));

	while (r == 0 && (int)ret->count < waiting) {
		r = ARRAY_GROW(&ret->list, &ret->capacity, ret->count)
			    ?: from_library(slabd_receive(ret->queue, 0, &ret->list[ret->count]));
		ret->count += r == 0;
	}
	return r == -EAGAIN ? 0 : r ?: MIN(waiting, 0);
}

void failed_give_back(struct failed_messages *failed)
{
	for (uint32_t i = 0; i < failed->count; i++)
		if (failed->list[i].object.handle)
			slabd_requeue(failed->queue, failed->list[i].object.handle);
	slabd_queue_close(failed->queue);
	free(failed->list);
	*failed = (struct failed_messages){ 0 };
}

/* It returns 1 if the message is no longer ours. */
typedef int action_fn(const struct invocation *invocation, slabd_cache *cache, slabd_queue *queue,
		      const struct slabd_message *message);

static int for_each_failed(const struct invocation *invocation, action_fn *action,
			   uint32_t *ret_count)
{
	struct failed_messages failed = { 0 };
	char name[NAME_SIZE + 1];
	slabd_cache *cache = NULL;
	slabd_queue *queue = NULL;
	int r = from_library(slabd_cache_open(invocation->daemon, invocation->operands[0], &cache));

	queue_name_split(invocation->operands[1], name);
	if (r == 0)
		r = from_library(slabd_queue_open(cache, name, &queue))
			    ?: failed_take_all(queue, &failed);
	for (*ret_count = 0; *ret_count < failed.count && r >= 0; *ret_count += r >= 0) {
		r = action(invocation, cache, queue, &failed.list[*ret_count]);
		if (r > 0)
			failed.list[*ret_count].object.handle = 0;
	}
	failed_give_back(&failed);
	slabd_queue_close(queue);
	slabd_cache_close(cache);
	return MIN(r, 0);
}

static int show(const struct invocation *invocation, slabd_cache *cache, slabd_queue *queue,
		const struct slabd_message *message)
{
	const bool died = message->flags & SLABD_MESSAGE_DIED;
	int r;

	if (invocation->json) {
		printf("{\"sequence\":%" PRIu64 ",\"deliveries\":%u,\"reason\":\"%s\",",
		       message->sequence, message->deliveries, died ? "died" : "requeued");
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
	if (r < 0 || !invocation->clear)
		return r;
	return from_library(slabd_release(cache, message->object.handle)) ?: 1;
}

int failed_show(const struct invocation *invocation)
{
	uint32_t count;

	if (invocation->queue_options.given || invocation->drop_oldest)
		return fail(EINVAL, "a queue of failed messages has no options of its own");
	return for_each_failed(invocation, show, &count);
}

static int resend(const struct invocation *invocation, slabd_cache *cache, slabd_queue *queue,
		  const struct slabd_message *message)
{
	const int timeout_ms = invocation->timeout_ms ? (int)MIN(invocation->timeout_ms, INT32_MAX)
						      : ROOM_TIMEOUT_MS;

	return from_library(
		       slabd_send(queue, message->object.handle, message->object.size, timeout_ms))
		       ?: 1;
}

int verb_retry(const struct invocation *invocation)
{
	uint32_t count = 0;
	const int r = for_each_failed(invocation, resend, &count);

	if (r == -ETIMEDOUT)
		return fail(ETIMEDOUT, "%s; %u went, and the rest are still among the failed",
			    error_last(), count);
	if (r == 0 && invocation->json)
		printf("{\"sent\":%u}\n", count);
	else if (r == 0)
		printf("sent %u message%s again\n", count, count == 1 ? "" : "s");
	return r;
}
