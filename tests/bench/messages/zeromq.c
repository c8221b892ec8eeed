/* ZeroMQ over ipc://, which copies each message. Its own threads may run on any CPU. */
#include <zmq.h>

#include "tests/bench/messages.h"

static char address[64];
static void *socket;

static void peer_create(void)
{
	snprintf(address, sizeof(address), "ipc://@slabd-bench-%d", getpid());
}

static void peer_enter(int worker)
{
	CHECK(sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
	/* A PAIR does not take a new peer after a death. */
	socket = zmq_socket(zmq_ctx_new(), !workload.victim ? ZMQ_PAIR
					   : worker	    ? ZMQ_PULL
							    : ZMQ_PUSH);
	pin(worker);
	CHECK(socket && (worker == 1 || zmq_bind(socket, address) == 0));
	meet();
	CHECK(worker == 0 || zmq_connect(socket, address) == 0);
}

static inline void peer_produce(int channel, uint64_t first, size_t count)
{
	zmq_msg_t message;

	CHECK(zmq_msg_init_size(&message, MESSAGE_SIZE) == 0);
	message_number(zmq_msg_data(&message), first);
	CHECK(zmq_msg_send(&message, socket, 0) == (int)MESSAGE_SIZE);
}

static inline size_t peer_consume(int channel, uint64_t first, size_t most)
{
	zmq_msg_t message;

	zmq_msg_init(&message);
	CHECK(zmq_msg_recv(&message, socket, 0) == (int)MESSAGE_SIZE);
	message_check(zmq_msg_data(&message), first);
	zmq_msg_close(&message);
	return 1;
}
