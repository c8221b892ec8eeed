/*
 * An open queue. A forked child inherits its mapping and its descriptors, so the queue is open
 * there too. What belongs to an attachment is not inherited, and is set up again at the child's
 * first call.
 */
#pragma once

#include "client/lib/attach/attachment.h"
#include "client/lib/link/poller.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/shm/queue/work.h"

enum direction {
	SENDING,
	RECEIVING,
	DIRECTIONS,
};

struct subscription {
	_Atomic uint64_t word; /* as in shared memory; 0 if there is none */
	uint32_t number;
	uint64_t missed; /* since the last message that it received */
};

struct slabd_queue {
	struct queue_view view;
	slabd_cache *cache; /* with a reference */
	/*
	 * The attachment as which this has sent or received, if any. The fast paths check only
	 * that.
	 */
	_Atomic slabd_peer used_by[DIRECTIONS];
	_Atomic uint64_t
		limit; /* the senders' last sight of the first position that they may not fill */
	_Atomic uint32_t joins; /* the header's count, as it was when `limit` was read */

	/* The next six belong to the attachment `peer`. */
	_Atomic slabd_peer peer;
	pthread_mutex_t lock; /* for setting them up, and for each use of the next two */
	struct subscription subscription;
	struct aside_list
		aside; /* with the lock: what its last scan found, and is not known to be taken */
	uint64_t aside_added;	/* the backlog's count before that scan */
	uint64_t aside_process; /* which made the list */
	struct poller pollers[DIRECTIONS];

	/* wait.c's own. */
	_Atomic uint64_t announced_end;
	_Atomic int64_t next_check_ms;
	_Atomic uint64_t checked_progress;
	_Atomic time_t send_checked_at;
	_Atomic uint64_t received_then;
	_Atomic bool is_deserted;
	_Atomic uint32_t stream_probe; /* counts waits down to the next try of standing back; 0 in a
					  stream */
	_Atomic bool is_warm;	       /* its last wait ended with a message */
	_Atomic int64_t nap_us;	       /* of a subscriber in a crowd */
	struct spin_backoff {
		_Atomic int32_t waits_left, period;
	} backoffs[DIRECTIONS];

	enum aside_kind aside_kind; /* ASIDE_FAILED if this is the queue of failed messages */
	struct open_broadcast open_broadcast;
	_Atomic int deadline_ms;
	bool is_nameless;
	bool has_runs;	    /* its messages may be ordinary, as proto/shm/queue/run.h means it */
	slabd_peer creator; /* of one that is nameless, if this is the slabd_queue that made it */
	uint64_t id;
	char name[NAME_SIZE + sizeof(FAILED_SUFFIX)];
};

/* Sets the queue up again if it has been inherited, or if its cache has been detached. */
int queue_ensure(slabd_queue *queue);
/* The same, and counts it among the senders or the receivers. */
COLD int queue_take_role(slabd_queue *queue, enum direction direction);
int queue_open_poller(slabd_queue *queue, enum direction direction);
void queue_drop_roles(slabd_queue *queue);

static inline bool queue_is_used_by_us(const slabd_queue *queue, const _Atomic slabd_peer *peer)
{
	return atomic_load_explicit(&process_state_of(queue->cache)->attached,
				    memory_order_acquire) &&
	       atomic_load_explicit(peer, memory_order_acquire) == queue->cache->peer;
}

static inline int queue_ensure_role(slabd_queue *queue, enum direction direction)
{
	return likely(queue_is_used_by_us(queue, &queue->used_by[direction]))
		       ? 0
		       : queue_take_role(queue, direction);
}

static inline struct backlog *queue_backlog(const slabd_queue *queue)
{
	return &queue->view.header->aside[queue->aside_kind];
}

/* Whether any one receiver can take what comes, so that a send need not wake them all. */
static inline bool queue_has_crew(const slabd_queue *queue, enum direction direction)
{
	return direction == RECEIVING && !queue->view.options.broadcast &&
	       queue->aside_kind != ASIDE_FAILED && !queue->is_nameless;
}

static inline struct bell *queue_bell(const slabd_queue *queue, enum direction direction)
{
	if (queue->aside_kind == ASIDE_FAILED)
		return &queue->view.header->failure;
	return direction == RECEIVING ? &queue->view.header->data : &queue->view.header->room;
}
