#include <errno.h>
#include <poll.h>

#include "client/examples/check.h"
#include "tests/bench/messages.h"

#define SPIN_US 1000

static slabd_cache *cache;
static slabd_queue *queues[CHANNELS], *askers[1000];
static struct slabd_message request;

/* The latest release lacks these, and is not asked to run the workloads that use them. */
#pragma weak slabd_clone
#pragma weak slabd_reply
#pragma weak slabd_send_envelope

static void peer_create(void)
{
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = MESSAGE_SIZE,
		.max_readers = workload.max_readers,
		.limit = workload.max_readers ? 1 << 20 : 0,
	};
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "bench", &options, &cache));
}

static void peer_enter(int worker)
{
	const struct slabd_queue_options options = {
		.struct_size = sizeof(options),
		.flags = workload.max_readers ? SLABD_QUEUE_BROADCAST : 0,
		.depth = QUEUE_DEPTH,
		.max_deliveries = workload.redelivery ? 3 : 0,
		.spin_us = workload.waiting == SPINNING ? SPIN_US : 0,
	};

	check(slabd_queue_create(cache, "out", &options, &queues[0]));
	check(slabd_queue_create(cache, "back", &options, &queues[1]));
	for (unsigned i = 0; i < workload.askers && worker == 0; i++)
		check(slabd_queue_create(cache, NULL, &options, &askers[i]));
	if (workload.max_readers && worker == 1)
		check(slabd_queue_subscribe(queues[0], 0, 0));
}

static void produce_with_extras(int channel, uint64_t number)
{
	const uint64_t meta[8] = { number };
	const struct slabd_envelope envelope = { sizeof(envelope), meta, workload.meta_size,
						 workload.askers ? askers[number % workload.askers]
								 : NULL };
	struct slabd_object object, clone;

	check(slabd_acquire(cache, &object));
	message_number(object.data, number);
	if (workload.clones) {
		check(slabd_clone(cache, object.handle, MESSAGE_SIZE, &clone));
		check(slabd_send(queues[channel], clone.handle, MESSAGE_SIZE, -1));
		check(slabd_release(cache, object.handle));
	} else if (channel == 1) {
		check(slabd_reply(cache, &request, object.handle, MESSAGE_SIZE, -1));
	} else {
		check(slabd_send_envelope(queues[channel], object.handle, MESSAGE_SIZE, &envelope,
					  -1));
	}
}

static inline void peer_produce(int channel, uint64_t first, size_t count)
{
	struct slabd_object objects[BATCH_MAX];

	if (workload.clones || workload.meta_size || workload.askers) {
		produce_with_extras(channel, first);
		return;
	}
	if (workload.batch == 1) {
		check(slabd_acquire(cache, objects));
		message_number(objects->data, first);
		check(slabd_send(queues[channel], objects->handle, MESSAGE_SIZE, -1));
		return;
	}
	check(slabd_acquire_bulk(cache, objects, count));
	for (size_t i = 0; i < count; i++)
		message_number(objects[i].data, first + i);
	for (size_t sent = 0; sent < count;)
		sent += check(slabd_send_bulk(queues[channel], objects + sent, count - sent, -1));
}

static inline int receive_through_epoll(slabd_queue *queue, struct slabd_message *message)
{
	int r;

	while ((r = slabd_receive(queue, 0, message)) == -EAGAIN)
		await_in_epoll(slabd_queue_fd(queue, POLLIN));
	return r;
}

static inline size_t peer_consume(int channel, uint64_t first, size_t most)
{
	struct slabd_message messages[BATCH_MAX];
	int count = 1;

	if (workload.askers && channel == 1)
		check(slabd_receive(askers[first % workload.askers], -1, messages));
	else if (workload.waiting == IN_EPOLL)
		check(receive_through_epoll(queues[channel], messages));
	else if (workload.batch == 1)
		check(slabd_receive(queues[channel], -1, messages));
	else
		count = check(slabd_receive_bulk(queues[channel], -1, messages, most));
	for (int i = 0; i < count; i++) {
		message_check(messages[i].object.data, first + i);
		check(slabd_release(cache, messages[i].object.handle));
	}
	request.reply_to = workload.askers ? messages->reply_to : 0;
	return count;
}
