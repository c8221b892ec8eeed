/* Putting objects into a queue. proto/shm/queue/ring.h explains the order of the steps. */
#pragma once

#include "client/lib/queue/queue.h"

/* An envelope that has been checked, and is still in the caller's memory. */
struct new_envelope {
	const void *meta;
	size_t meta_size;
	uint64_t reply_to;
};

int send_in_envelope(slabd_queue *queue, slabd_handle handle, size_t length,
		     const struct new_envelope *envelope, int timeout_ms);
