/*
 * Queues in tests. A numbered message is an object that begins with its number, and is 8 bytes
 * long.
 */
#pragma once

#include "tests/support/support.h"

#define QUEUE_OPTIONS_OF(...)                                                              \
	(&(struct slabd_queue_options){ .struct_size = sizeof(struct slabd_queue_options), \
					__VA_ARGS__ })
#define BROADCAST .flags = SLABD_QUEUE_BROADCAST

/* The queues are closed when the test ends, unless queue_close() does it sooner. */
#define QUEUE(cache, name, ...) queue_create(cache, name, QUEUE_OPTIONS_OF(__VA_ARGS__))

static inline void queue_close_untyped(void *queue)
{
	slabd_queue_close(queue);
}

static inline slabd_queue *queue_create(slabd_cache *cache, const char *name,
					const struct slabd_queue_options *options)
{
	slabd_queue *queue;

	OK(slabd_queue_create(cache, name, options, &queue));
	close_at_teardown(queue, queue_close_untyped);
	return queue;
}

static inline slabd_queue *queue_open(slabd_cache *cache, const char *name)
{
	slabd_queue *queue;

	OK(slabd_queue_open(cache, name, &queue));
	close_at_teardown(queue, queue_close_untyped);
	return queue;
}

static inline void queue_close(slabd_queue *queue)
{
	close_now(queue);
}

static inline slabd_queue *subscriber(slabd_cache *cache, const char *name, uint32_t depth,
				      unsigned flags)
{
	slabd_queue *queue = queue_open(cache, name);

	OK(slabd_queue_subscribe(queue, depth, flags));
	return queue;
}

static inline uint64_t number_in(const struct slabd_object *object)
{
	return *(const uint64_t *)object->data;
}

static inline struct slabd_object numbered(slabd_cache *cache, uint64_t number)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire_wait(cache, PATIENCE_MS, &object) == 0);
	*(uint64_t *)object.data = number;
	object.size = sizeof(number);
	return object;
}

/* After a failure, it releases the object. */
static inline int send_number(slabd_cache *cache, slabd_queue *queue, uint64_t number,
			      int timeout_ms)
{
	const struct slabd_object object = numbered(cache, number);
	const int r = slabd_send(queue, object.handle, object.size, timeout_ms);

	REQUIRE(r == 0 || slabd_release(cache, object.handle) == 0);
	return r;
}

/* Waits for a message, checks its number, and releases it. */
static inline struct slabd_message expect_number(slabd_cache *cache, slabd_queue *queue,
						 uint64_t number)
{
	struct slabd_message message;

	OK(slabd_receive(queue, PATIENCE_MS, &message));
	assert_int_equal(number_in(&message.object), number);
	assert_int_equal(message.object.size, sizeof(number));
	OK(slabd_release(cache, message.object.handle));
	return message;
}

#define assert_empty(queue) \
	FAILS(slabd_receive(queue, 0, &(struct slabd_message){ 0 }), EAGAIN, "has no message")

/* A field of GetQueue for a queue of cache "c". All who are dead by now have been swept by then. */
static inline int64_t queue_count(const char *queue, const char *field)
{
	char parameters[128];

	snprintf(parameters, sizeof(parameters), "{\"name\":\"c\",\"queue\":\"%s\"}", queue);
	return reply_count("io.slabd.GetQueue", parameters, "queue", field);
}

/* A child that is in the middle of a blocking call, asleep. */
static inline void wait_until_asleep(struct child child)
{
	EVENTUALLY(strstr(shell(0, "cat /proc/%d/wchan", child.pid), "futex"));
}

static inline slabd_queue *failed_of(slabd_queue *queue)
{
	slabd_queue *failed;

	OK(slabd_queue_open_failed(queue, &failed));
	close_at_teardown(failed, queue_close_untyped);
	return failed;
}

static inline struct slabd_object clone_of(slabd_cache *cache, const struct slabd_object *object)
{
	struct slabd_object clone;

	REQUIRE(slabd_clone(cache, object->handle, object->size, &clone) == 0);
	return clone;
}

static inline int send_with_meta(slabd_queue *queue, const struct slabd_object *object,
				 const char *meta, slabd_queue *reply_to)
{
	return slabd_send_envelope(queue, object->handle, object->size,
				   &(struct slabd_envelope){ sizeof(struct slabd_envelope), meta,
							     strlen(meta), reply_to },
				   0);
}

static inline bool meta_is(const struct slabd_message *message, const char *meta)
{
	return message->meta_size == strlen(meta) &&
	       (*meta ? memcmp(message->meta, meta, strlen(meta)) == 0 : !message->meta);
}
