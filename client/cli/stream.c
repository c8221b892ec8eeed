/*
 * slabctl send and receive: a stream of bytes through a queue, which an empty message ends.
 *
 * Beyond its length, that message has a trailer, by which a receiver knows whether it has had just
 * what one sender read. Other programs neither see it nor write one.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"
#include "proto/shm/cache/word.h"

#define LOOK_FOR_SENDER_MS 500
#define LAST_WORDS_TIMEOUT_MS 2000
#define SENDER_FAILED UINT32_MAX

struct trailer {
	uint32_t use;	   /* tells it from what an earlier use of the object left */
	uint32_t checksum; /* or SENDER_FAILED */
};

struct stream {
	const struct invocation *invocation;
	slabd_cache *cache;
	slabd_queue *queue;
	struct slabd_queue_options options;
	size_t object_size;
	uint64_t messages, hash;
	uint64_t missed;
	bool must_stay_open;
};

static bool is_broadcast(const struct stream *stream)
{
	return stream->options.flags & SLABD_QUEUE_BROADCAST;
}

/* A setting, which an empty message would displace. */
static bool keeps_one(const struct stream *stream)
{
	return is_broadcast(stream) && stream->options.retain == 1;
}

static int stream_ask(const struct stream *stream, json_t **ret)
{
	return ask(stream->invocation, "io.slabd.GetQueue",
		   json_pack("{ss ss}", "name", stream->invocation->operands[0], "queue",
			     stream->invocation->operands[1]),
		   ret);
}

static int64_t stream_count(const struct stream *stream, const char *field)
{
	json_auto_t *reply = NULL;

	return stream_ask(stream, &reply) ?: field_integer(json_object_get(reply, "queue"), field);
}

/* Whichever side starts first creates the queue. That comes last, so that a refusal leaves none. */
static int stream_open(struct stream *stream)
{
	const struct invocation *invocation = stream->invocation;
	struct slabd_cache_options options = { .struct_size = sizeof(options) };
	int r = from_library(
		slabd_cache_open(invocation->daemon, invocation->operands[0], &stream->cache));

	if (r == -ENOENT)
		error_set("%s; make it with \"slabctl create %s --size 64k\"", error_last(),
			  invocation->operands[0]);
	if (r == 0 && invocation->drop_oldest && !invocation->queue_options.broadcast &&
	    stream_count(stream, "depth") == -ENOENT)
		r = fail(EINVAL, "--drop-oldest is for a broadcast; add --broadcast to create one");
	if (r == 0)
		r = queue_create_as_asked(invocation, NULL)
			    ?: from_library(slabd_queue_open(stream->cache, invocation->operands[1],
							     &stream->queue));
	if (r != 0)
		return r;
	stream->options.struct_size = sizeof(stream->options);
	slabd_queue_get_options(stream->queue, &stream->options);
	slabd_cache_get_options(stream->cache, &options);
	stream->object_size = options.object_size;
	return 0;
}

static void stream_close(struct stream *stream)
{
	if (stream->must_stay_open)
		return;
	slabd_queue_close(stream->queue);
	slabd_cache_close(stream->cache);
}

static void stream_add(struct stream *stream, const struct slabd_object *object)
{
	const uint64_t multiplier = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = stream->hash + object->size;

	for (size_t at = 0; at < object->size; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		if (object->size - at >= sizeof(word))
			memcpy(&word, (const char *)object->data + at, sizeof(word));
		else
			memcpy(&word, (const char *)object->data + at, object->size - at);
		hash = ((hash << 23 | hash >> 41) ^ word) * multiplier;
	}
	stream->hash = hash;
	stream->messages += object->size > 0;
}

static uint32_t stream_checksum(const struct stream *stream)
{
	return generation_scatter(stream->hash) >> 1;
}

/* Sends `size` bytes, and a trailer after them. */
static int send_with_trailer(const struct stream *stream, const void *bytes, size_t size,
			     uint32_t checksum, int timeout_ms)
{
	struct slabd_object object;
	struct trailer trailer;
	const int r = from_library(slabd_acquire_size_wait(
		stream->cache, MIN(size + sizeof(trailer), stream->object_size), timeout_ms,
		&object));

	if (r < 0)
		return r;
	trailer = (struct trailer){
		generation_scatter(is_broadcast(stream) ? 1 : generation_of(object.handle)),
		checksum
	};
	memcpy(object.data, bytes, size);
	memcpy((char *)object.data + size, &trailer, MIN(sizeof(trailer), object.size - size));
	return from_library(slabd_send(stream->queue, object.handle, size, timeout_ms));
}

/* Sends what one read gives, so that a line goes as soon as it is typed. Returns 1 until the end.
 */
static int send_one(struct stream *stream, struct slabd_object *first)
{
	struct slabd_object object = { 0 };
	const int r = input_to_object(stream->cache, false, true, &object);

	if (r < 0 || !object.size) {
		if (object.handle)
			slabd_release(stream->cache, object.handle);
		return r;
	}
	if (keeps_one(stream) && !stream->messages && (first->data = malloc(object.size))) {
		memcpy(first->data, object.data, object.size);
		first->size = object.size;
	}
	stream_add(stream, &object);
	return from_library(slabd_send(stream->queue, object.handle, object.size, -1)) ?: 1;
}

static int send_all(struct stream *stream)
{
	struct slabd_object first = { 0 };
	size_t repeated;
	int r;

	do
		r = send_one(stream, &first);
	while (r > 0);
	/* With nobody to tell of the end, a setting is sent again with the trailer, and so stays.
	 */
	repeated = first.size && stream->messages == 1 &&
				   first.size + sizeof(struct trailer) <= stream->object_size &&
				   stream_count(stream, "receivers") == 0
			   ? first.size
			   : 0;
	if (r == 0)
		r = send_with_trailer(stream, first.data ?: "", repeated, stream_checksum(stream),
				      -1);
	free(first.data);
	return r;
}

/* If this fails too, we end as a sender that died, which receivers also notice. */
static void send_failure(struct stream *stream)
{
	char cause[ERROR_SIZE];

	snprintf(cause, sizeof(cause), "%s", error_last());
	stream->must_stay_open =
		send_with_trailer(stream, "", 0, SENDER_FAILED, LAST_WORDS_TIMEOUT_MS) < 0;
	error_set("%s", cause);
}

int verb_send(const struct invocation *invocation)
{
	static struct stream stream;
	int r;

	stream.invocation = invocation;
	r = stream_open(&stream);
	if (r == 0 && (r = send_all(&stream)) < 0)
		send_failure(&stream);
	stream_close(&stream);
	return r;
}

/* It reads beyond the length, which a memory checker would report. */
static __attribute__((no_sanitize_address)) bool
trailer_read(const struct stream *stream, const struct slabd_message *message, struct trailer *ret)
{
	/* A send, a receive from a work queue and a return to it each advance the generation. */
	const uint32_t steps = 2 * message->deliveries;
	const volatile char *bytes = (const char *)message->object.data + message->object.size;

	if ((message->object.size && !keeps_one(stream)) ||
	    message->object.size + sizeof(*ret) > stream->object_size)
		return false;
	for (size_t i = 0; i < sizeof(*ret); i++)
		((char *)ret)[i] = bytes[i];
	return ret->use ==
	       generation_scatter(
		       is_broadcast(stream) ? 1 : generation_of(message->object.handle) - steps);
}

static int stream_judge(const struct stream *stream, const struct trailer *trailer)
{
	if (trailer && trailer->checksum == SENDER_FAILED)
		return fail(EPIPE, "the sender failed, so the stream is incomplete");
	if (stream->missed)
		return fail(EBADMSG,
			    "the stream is incomplete, for lack of %" PRIu64 " of its messages",
			    stream->missed);
	if (trailer && trailer->checksum != stream_checksum(stream))
		return fail(
			EBADMSG,
			"this is not what the sender read: another receiver had part of it, or another sender's messages came too");
	return 0;
}

/* It releases only what it has written. Returns 1 until the end. */
static int message_write(struct stream *stream, const struct slabd_message *message)
{
	struct trailer trailer;
	const bool has_trailer = trailer_read(stream, message, &trailer);
	int r = output_write(message->object.data, message->object.size);

	/* To close the cache gives a message back first in line, but only where repeats are
	 * allowed. */
	if (r < 0 && !is_broadcast(stream) && stream->options.max_deliveries == 1)
		slabd_requeue(stream->queue, message->object.handle);
	if (r < 0)
		return r;
	if (message->dropped)
		fprintf(stderr, "slabctl: missed %u message%s\n", message->dropped,
			message->dropped == 1 ? "" : "s");
	stream->missed += message->dropped;
	if (message->object.size)
		stream_add(stream, &message->object);
	r = from_library(slabd_release(stream->cache, message->object.handle));
	if (r < 0 || (message->object.size && !has_trailer))
		return r ?: 1;
	return stream_judge(stream, has_trailer ? &trailer : NULL);
}

/* Writes the message that the last receiver could not, if that has failed. */
static int resume(struct stream *stream)
{
	struct failed_messages failed = { 0 };
	const int64_t taken =
		stream_count(stream, "failed") > 0 ? stream_count(stream, "taken") : 0;
	int r = taken > 0 ? failed_take_all(stream->queue, &failed) : 0;
	struct slabd_message *last = failed.count ? &failed.list[failed.count - 1] : NULL;

	if (r == 0 && last && last->object.size && last->sequence + 1 == (uint64_t)taken) {
		r = output_write(last->object.data, last->object.size);
		stream_add(stream, &last->object);
		if (r == 0 && slabd_release(stream->cache, last->object.handle) == 0)
			last->object.handle = 0;
	}
	failed_give_back(&failed);
	return r;
}

/* Other programs may send a message or two and exit, and need not end their stream. */
static bool sender_has_died(const struct stream *stream)
{
	json_auto_t *reply = NULL;
	const char *name = stream_ask(stream, &reply) < 0
				   ? NULL
				   : field_string(json_object_get(reply, "queue"), "dead_sender");

	return name && strcmp(name, "slabctl") == 0;
}

static int receive_one(struct stream *stream)
{
	struct slabd_message message;
	int r = slabd_receive(stream->queue, stream->messages ? LOOK_FOR_SENDER_MS : -1, &message);

	if (r == -ETIMEDOUT && !sender_has_died(stream))
		return 1;
	if (r == -ETIMEDOUT)
		r = slabd_receive(stream->queue, 0, &message);
	if (r == -EAGAIN)
		return fail(EPIPE, "the sender died, so the stream is incomplete");
	return from_library(r) ?: message_write(stream, &message);
}

int verb_receive(const struct invocation *invocation)
{
	struct stream stream = { invocation };
	char name[NAME_SIZE + 1];
	int r;

	if (queue_name_split(invocation->operands[1], name))
		return failed_show(invocation);
	if (invocation->clear)
		return fail(EINVAL, "--clear is for \"%s" FAILED_SUFFIX "\"", name);
	r = stream_open(&stream);
	if (r == 0 && (is_broadcast(&stream) || invocation->drop_oldest))
		r = from_library(slabd_queue_subscribe(
			stream.queue, 0, invocation->drop_oldest ? SLABD_DROP_OLDEST : 0));
	else if (r == 0)
		r = resume(&stream);
	for (r = r ?: 1; r > 0;)
		r = receive_one(&stream);
	stream_close(&stream);
	return r;
}
