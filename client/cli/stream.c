/*
 * slabctl send and receive: a stream of bytes through a queue, which an empty message ends.
 *
 * Each message has a mark as its metadata, unless the user gives other. By the last, a receiver
 * knows whether it has had just what one sender read. Other programs need neither read nor write
 * marks.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"

#define LOOK_FOR_SENDER_MS 1000
#define LAST_WORDS_TIMEOUT_MS 2000
#define MARK_MAGIC "slabctl"

enum mark_kind {
	MARK_PART,
	MARK_END,
	MARK_SENDER_FAILED,
};

struct mark {
	char magic[sizeof(MARK_MAGIC)];
	uint64_t queue_id; /* a stage that sends the message on to another may have changed its
			      bytes */
	uint64_t kind;
	uint64_t checksum; /* of the stream so far */
};

struct stream {
	const struct invocation *invocation;
	slabd_cache *cache;
	slabd_queue *queue;
	struct slabd_queue_options options;
	uint64_t queue_id, max_meta_size;
	uint64_t messages, hash;
	uint64_t missed;
	bool has_marks, must_stay_open;
	bool knew_of_dead_sender; /* before this receiver had a message, so that it is not its own
				   */
	uint64_t taken;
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
	json_auto_t *reply = NULL;
	int r = from_library(
		slabd_cache_open(invocation->daemon, invocation->operands[0], &stream->cache));

	if (r == -ENOENT)
		error_set("%s; make it with \"slabctl create %s --size 64k\"", error_last(),
			  invocation->operands[0]);
	if (r == 0)
		r = from_library(slabd_cache_get_options(stream->cache, &options));
	if (r == 0 && invocation->meta && strlen(invocation->meta) > options.max_meta_size)
		r = fail(EMSGSIZE,
			 "--meta has %zu bytes, and the max-meta-size of cache \"%s\" is %zu",
			 strlen(invocation->meta), invocation->operands[0], options.max_meta_size);
	if (r == 0 && invocation->drop_oldest && !invocation->queue_options.broadcast &&
	    stream_count(stream, "depth") == -ENOENT)
		r = fail(EINVAL, "--drop-oldest is for a broadcast; add --broadcast to create one");
	if (r == 0)
		r = queue_create_as_asked(invocation, &reply)
			    ?: from_library(slabd_queue_open(stream->cache, invocation->operands[1],
							     &stream->queue));
	if (r != 0)
		return r;
	stream->options.struct_size = sizeof(stream->options);
	slabd_queue_get_options(stream->queue, &stream->options);
	stream->max_meta_size = options.max_meta_size;
	stream->queue_id = field_id(json_object_get(reply, "queue"), "id");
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

static int send_marked(const struct stream *stream, const struct slabd_object *object,
		       enum mark_kind kind, int timeout_ms)
{
	const struct mark mark = { MARK_MAGIC, stream->queue_id, kind, stream->hash };
	const char *given = object->size ? stream->invocation->meta : NULL;
	const struct slabd_envelope envelope = { sizeof(envelope), given ?: (const void *)&mark,
						 given ? strlen(given)
						 : sizeof(mark) <= stream->max_meta_size
							 ? sizeof(mark)
							 : 0 };

	return from_library(slabd_send_envelope(stream->queue, object->handle, object->size,
						&envelope, timeout_ms));
}

static int send_last(const struct stream *stream, const void *bytes, size_t size,
		     enum mark_kind kind, int timeout_ms)
{
	struct slabd_object object;
	const int r = from_library(
		slabd_acquire_size_wait(stream->cache, MAX(size, 1), timeout_ms, &object));

	if (r < 0)
		return r;
	memcpy(object.data, bytes, size);
	object.size = size;
	return send_marked(stream, &object, kind, timeout_ms);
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
	return send_marked(stream, &object, MARK_PART, -1) ?: 1;
}

static int send_all(struct stream *stream)
{
	struct slabd_object first = { 0 };
	/* This makes us a sender, whose death the daemon will notice. */
	int r = from_library(slabd_send_bulk(stream->queue, NULL, 0, 0)) ?: 1;

	while (r > 0)
		r = send_one(stream, &first);
	/* With nobody to tell of the end, a setting is sent again as the last message, and so
	 * stays. */
	if (first.size && (stream->messages > 1 || stream_count(stream, "receivers")))
		first.size = 0;
	if (r == 0)
		r = send_last(stream, first.data ?: "", first.size, MARK_END, -1);
	free(first.data);
	return r;
}

/* If this fails too, we end as a sender that died, which receivers also notice. */
static void send_failure(struct stream *stream)
{
	char cause[ERROR_SIZE];

	snprintf(cause, sizeof(cause), "%s", error_last());
	stream->must_stay_open =
		send_last(stream, "", 0, MARK_SENDER_FAILED, LAST_WORDS_TIMEOUT_MS) < 0;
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

int verb_shutdown(const struct invocation *invocation)
{
	struct stream stream = { invocation };
	int r = from_library(
		slabd_cache_open(invocation->daemon, invocation->operands[0], &stream.cache));

	r = r
		    ?: from_library(slabd_queue_open(stream.cache, invocation->operands[1],
						     &stream.queue)
					    ?: slabd_queue_shutdown(stream.queue));
	stream_close(&stream);
	if (r == 0 && invocation->json)
		puts("{}");
	return r;
}

/* A message that has none gives one of zeros. */
static struct mark mark_of(const struct slabd_message *message)
{
	struct mark mark = { 0 };

	if (message->meta_size == sizeof(mark) &&
	    memcmp(message->meta, MARK_MAGIC, sizeof(MARK_MAGIC)) == 0)
		memcpy(&mark, message->meta, sizeof(mark));
	return mark;
}

static int stream_judge(const struct stream *stream, const struct mark *last)
{
	if (last->kind == MARK_SENDER_FAILED)
		return fail(EPIPE, "the sender failed, so the stream is incomplete");
	if (stream->missed)
		return fail(EBADMSG,
			    "the stream is incomplete, for lack of %" PRIu64 " of its messages",
			    stream->missed);
	if (last->kind == MARK_PART && stream->has_marks)
		return fail(EPIPE, "the stream was ended before its sender had finished");
	if (last->queue_id == stream->queue_id && last->checksum != stream->hash)
		return fail(
			EBADMSG,
			"this is not what the sender read: another receiver had part of it, or another sender's messages came too");
	return 0;
}

/* It releases only what it has written. */
static int message_write(struct stream *stream, const struct slabd_message *message)
{
	const int r = output_write(message->object.data, message->object.size);

	if (r < 0)
		return r;
	if (message->dropped)
		fprintf(stderr, "slabctl: missed %u message%s\n", message->dropped,
			message->dropped == 1 ? "" : "s");
	stream->missed += message->dropped;
	stream->has_marks |= mark_of(message).queue_id == stream->queue_id;
	if (message->object.size)
		stream_add(stream, &message->object);
	return from_library(slabd_release(stream->cache, message->object.handle));
}

/* Writes the part of a stream that the last receiver could not. Others' messages stay failed. */
static int resume(slabd_queue *failed, const struct slabd_message *message, void *context)
{
	struct stream *stream = context;
	const struct mark mark = mark_of(message);

	if (message->sequence + 1 != stream->taken || mark.queue_id != stream->queue_id ||
	    mark.kind != MARK_PART)
		return 0;
	return message_write(stream, message) ?: 1;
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

static int message_await(struct stream *stream, struct slabd_message *ret)
{
	int r;

	while ((r = slabd_receive(stream->queue, LOOK_FOR_SENDER_MS, ret)) == -ETIMEDOUT) {
		const bool has_died = sender_has_died(stream);

		stream->knew_of_dead_sender &= has_died;
		if (has_died && (stream->messages || !stream->knew_of_dead_sender))
			return slabd_receive(stream->queue, 0, ret);
	}
	return r;
}

/* Returns 1 until the end. */
static int receive_one(struct stream *stream)
{
	struct slabd_message message;
	struct mark mark = { 0 };
	int r = from_library(message_await(stream, &message));

	if (r == -EAGAIN)
		return fail(EPIPE, "the sender died, so the stream is incomplete");
	if (r < 0)
		return r == -EPIPE ? stream_judge(stream, &mark) : r;
	mark = mark_of(&message);
	r = message_write(stream, &message);
	/* To close the cache gives a message back first in line, but only where repeats are
	 * allowed. */
	if (r < 0 && !is_broadcast(stream) && stream->options.max_deliveries == 1)
		slabd_requeue(stream->queue, message.object.handle);
	return r ?: message.object.size && mark.kind == MARK_PART ? 1 : stream_judge(stream, &mark);
}

static int receive_begin(struct stream *stream)
{
	const bool drops = stream->invocation->drop_oldest;

	stream->knew_of_dead_sender = sender_has_died(stream);
	if (is_broadcast(stream) || drops)
		return from_library(
			slabd_queue_subscribe(stream->queue, 0, drops ? SLABD_DROP_OLDEST : 0));
	stream->taken = stream_count(stream, "taken");
	return failed_visit(stream->queue, resume, stream);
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
	for (r = stream_open(&stream) ?: receive_begin(&stream) ?: 1; r > 0;)
		r = receive_one(&stream);
	stream_close(&stream);
	return r;
}
