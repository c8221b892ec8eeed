/* No shared memory: every frame is copied to each reader through a Unix socket. */
#define PEER_SENDS
#include <stdlib.h>
#include <sys/socket.h>

struct item {
	void *data;
};

#include "tests/bench/peer.h"

static int sockets[WORKERS_MAX][2];
static void *buffer;

static void peer_create(void)
{
	for (int reader = 1; reader < workload.workers; reader++) {
		CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets[reader]) == 0);
		setsockopt(sockets[reader][0], SOL_SOCKET, SO_SNDBUF, &(int){ (int)workload.size },
			   sizeof(int));
	}
}

static void peer_enter(int worker)
{
	CHECK(buffer = malloc(workload.size));
}

static inline void peer_acquire(struct item *item)
{
	item->data = buffer;
}

static inline void peer_release(struct item *item)
{
}

static inline void peer_send(struct item *item)
{
	for (int reader = 1; reader < workload.workers; reader++)
		CHECK(send(sockets[reader][0], item->data, workload.size, 0) ==
		      (ssize_t)workload.size);
}

static inline void peer_receive(int worker, struct item *item)
{
	item->data = buffer;
	CHECK(recv(sockets[worker][1], buffer, workload.size, MSG_WAITALL) ==
	      (ssize_t)workload.size);
}

#include "tests/bench/workloads.h"
