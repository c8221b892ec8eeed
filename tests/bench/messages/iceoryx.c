#include "tests/bench/iceoryx.h"

#include "tests/bench/messages.h"

static void peer_create(void)
{
	iceoryx_choose_topic();
}

static void peer_enter(int worker)
{
	iceoryx_enter();
	if (worker)
		iceoryx_subscribe(QUEUE_DEPTH);
	else
		iceoryx_publish(!workload.victim);
	while (!worker && !iox_pub_has_subscribers(publisher))
		usleep(100);
}

static inline void peer_produce(int channel, uint64_t first, size_t count)
{
	void *data;

	CHECK(iox_pub_loan_chunk(publisher, &data, MESSAGE_SIZE) == AllocationResult_SUCCESS);
	message_number(data, first);
	iox_pub_publish_chunk(publisher, data);
}

static inline size_t peer_consume(int channel, uint64_t first, size_t most)
{
	const void *data;

	while (iox_sub_take_chunk(subscriber, &data) != ChunkReceiveResult_SUCCESS)
		;
	message_check(data, first);
	iox_sub_release_chunk(subscriber, data);
	return 1;
}
