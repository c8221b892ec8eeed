/* slabctl send and receive: a stream of bytes through a queue, which an empty message ends. */
#include <stdio.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"

struct stream {
	slabd_cache *cache;
	slabd_queue *queue;
	bool broadcast, redelivers;
};

/* Whichever side starts first creates the queue. */
static int stream_open(const struct invocation *invocation, struct stream *ret)
{
	json_auto_t *reply = NULL;
	int r = queue_create_as_asked(invocation, &reply);

	if (r == -ENOENT)
		error_set("%s; make it with \"slabctl create %s --size 64k\"", error_last(),
			  invocation->operands[0]);
	if (r < 0)
		return r;
	ret->broadcast = field_is_true(json_object_get(reply, "queue"), "broadcast");
	ret->redelivers = field_integer(json_object_get(reply, "queue"), "max_deliveries") > 1;
	r = from_library(
		slabd_cache_open(invocation->daemon, invocation->operands[0], &ret->cache));
	return r
		       ?: from_library(slabd_queue_open(ret->cache, invocation->operands[1],
							&ret->queue));
}

static void stream_close(struct stream *stream)
{
	slabd_queue_close(stream->queue);
	slabd_cache_close(stream->cache);
}

/*
 * Sends what one read gives, so that a line goes as soon as it is typed. Returns 1 until the end.
 */
static int send_one(const struct stream *stream)
{
	struct slabd_object object;
	int r = input_to_object(stream->cache, false, true, &object);

	if (r == 0)
		r = from_library(slabd_send(stream->queue, object.handle, object.size, -1));
	return r ?: object.size > 0;
}

int verb_send(const struct invocation *invocation)
{
	struct stream stream = { 0 };
	int r = stream_open(invocation, &stream) ?: 1;

	while (r > 0)
		r = send_one(&stream);
	stream_close(&stream);
	return r;
}

/* It releases only what it has written. Returns 1 until the end. */
static int receive_one(const struct stream *stream)
{
	struct slabd_message message;
	int r = from_library(slabd_receive(stream->queue, -1, &message));

	if (r < 0)
		return r;
	if (message.dropped)
		fprintf(stderr, "slabctl: missed %u message%s\n", message.dropped,
			message.dropped == 1 ? "" : "s");
	if (message.deliveries > 1)
		fputs("slabctl: a message has come again, and may be out of order\n", stderr);
	fwrite(message.object.data, 1, message.object.size, stdout);
	if (fflush(stdout) == EOF || ferror(stdout))
		return output_flush();
	r = from_library(slabd_release(stream->cache, message.object.handle));
	return r ?: message.object.size > 0;
}

/* Queues are also used in turn, so what waits is not necessarily of this stream. */
static void warn_of_repeats(const struct invocation *invocation)
{
	json_auto_t *reply = NULL;
	const json_t *queue;

	ask(invocation, "io.slabd.GetQueue",
	    json_pack("{ss ss}", "name", invocation->operands[0], "queue", invocation->operands[1]),
	    &reply);
	queue = json_object_get(reply, "queue");
	if (field_integer(queue, "waiting") && field_integer(queue, "redeliveries"))
		fputs("slabctl: messages wait after the end; some may be what a failed receiver gave back\n",
		      stderr);
}

int verb_receive(const struct invocation *invocation)
{
	struct stream stream = { 0 };
	int r = stream_open(invocation, &stream);

	if (r == 0 && (stream.broadcast || invocation->drop_oldest))
		r = from_library(slabd_queue_subscribe(
			stream.queue, 0, invocation->drop_oldest ? SLABD_DROP_OLDEST : 0));
	for (r = r ?: 1; r > 0;)
		r = receive_one(&stream);
	if (r == 0 && stream.redelivers)
		warn_of_repeats(invocation);
	stream_close(&stream);
	return r;
}
