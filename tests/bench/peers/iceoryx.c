/* Lossless delivery, through its own queues. A publisher may hold 8 loans, so no bursts. */
#define PEER_SENDS
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
#include <stdio.h>

struct item {
	void *data;
};

#include "tests/bench/peer.h"

static iox_pub_t publisher;
static iox_sub_t subscriber;
static char topic[16];

static void peer_create(void)
{
	snprintf(topic, sizeof(topic), "%d", getpid());
}

static void subscribe(void)
{
	static iox_sub_storage_t storage;
	iox_sub_options_t options;

	iox_sub_options_init(&options);
	options.queueCapacity = workload.depth;
	options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
	subscriber = iox_sub_init(&storage, "bench", "bench", topic, &options);
	while (iox_sub_get_subscription_state(subscriber) != SubscribeState_SUBSCRIBED)
		usleep(1000);
}

static void peer_enter(int worker)
{
	static iox_pub_storage_t storage;
	iox_pub_options_t options;
	char name[32];

	snprintf(name, sizeof(name), "bench-%d", getpid());
	iox_set_loglevel(Iceoryx_LogLevel_Error);
	iox_runtime_init(name);
	if (worker && workload.kind >= SEND) {
		subscribe();
		return;
	}
	iox_pub_options_init(&options);
	options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
	publisher = iox_pub_init(&storage, "bench", "bench", topic, &options);
	/* The daemon connects ports at its leisure, and what is sent before then is lost. */
	if (workload.kind >= SEND)
		usleep(250000);
}

static inline void peer_acquire(struct item *item)
{
	CHECK(iox_pub_loan_chunk(publisher, &item->data, workload.size) ==
	      AllocationResult_SUCCESS);
}

static inline void peer_release(struct item *item)
{
	if (subscriber)
		iox_sub_release_chunk(subscriber, item->data);
	else
		iox_pub_release_chunk(publisher, item->data);
}

static inline void peer_send(struct item *item)
{
	iox_pub_publish_chunk(publisher, item->data);
}

static inline void peer_receive(int worker, struct item *item)
{
	while (iox_sub_take_chunk(subscriber, (const void **)&item->data) !=
	       ChunkReceiveResult_SUCCESS)
		wait_a_little();
}

#include "tests/bench/workloads.h"
