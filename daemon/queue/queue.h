/*
 * A queue as the daemon holds it. It has two files, its memory and an eventfd, which the keeper
 * keeps. What a new daemon must know of it is a record in its cache's ledger.
 *
 *	queue_create() --> not ready --stored and recorded--> ready --queue_discard()--> gone
 *
 * Clients send and receive without the daemon. It comes in only after a death (queue/sweep.h).
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "daemon/core/worker.h"
#include "proto/shm/queue/ring.h"

struct queue {
	struct cache *cache; /* with a reference */
	uint64_t id;
	char name[NAME_SIZE];
	uint64_t creator; /* the peer that it ends with, if it is nameless */
	uint32_t pair;	  /* with the keeper, or 0 */
	int memory_fd;
	struct queue_view view;

	bool ready;
	bool declared; /* what its record is to say, once it has one */
	struct list awaiting_ready;
	uint64_t opens; /* so far, by which a destruction notices one that came meanwhile */
	/* The counters in shared memory, as the last events left them. */
	uint64_t reported_redeliveries, reported_abandoned, reported_dropped;
	uint64_t abandoned_before_sweep;
	/* The name of the last process that died while it was a sender, and where the queue ended
	 * then. */
	char dead_sender[PROCESS_NAME_SIZE];
	uint64_t end_at_senders_death;

	struct list discarded_link;
	struct job job;
	struct failure creation_failure;
};

/* The ready queue with this number, or NULL. */
static inline struct queue *queue_by_number(const struct cache *cache, uint32_t number)
{
	struct queue *queue = number < cache->queues_size ? cache->queues[number] : NULL;

	return queue && queue->ready ? queue : NULL;
}

/* Ready or not. "reply/ID" finds any queue by its ID. */
struct queue *queue_find(const struct cache *cache, const char *name);

static inline struct queue_record *queue_record_of(const struct queue *queue)
{
	return &queue->cache->ledger.queues[queue->view.number];
}

/*
 * The options are complete. The name is taken at once; with NULL, set `creator`. The queue's
 * `awaiting_ready` list is woken later, when it is ready or has failed and is gone.
 */
int queue_create(struct cache *cache, const char *name, const struct queue_options *options,
		 struct queue **ret);
/* Two steps of that, for a migration. The first returns a descriptor or a negative errno. */
int queue_event_fd_make(void);
struct queue_record *queue_record_write(struct ledger *ledger, const struct queue_view *view,
					const char *name, uint64_t id, uint32_t pair,
					uint64_t creator);
/* Takes the descriptors of a queue that the ledger has a record of. The eventfd may be -1. */
int queue_restore(struct cache *cache, uint32_t number, int memory_fd, int event_fd);

/*
 * Clears the sender's slot of the message at a position: if that is being swept, or with
 * `of_anybody` in any case. It moves the position on, and returns whether there may be more.
 */
bool queue_adopt_cell(const struct queue *queue, uint64_t *position, bool of_anybody);
/* Marks a ready queue as destroyed, and discards it. The next sweep of every word frees its
 * messages. */
void queue_end_now(struct queue *queue, uint64_t waiting);
/* Tells a ready queue's waiters that it has ended, gives its memory back, and frees it. */
void queue_discard(struct queue *queue);
/* For a cache that has been destroyed. */
void queues_discard_all(struct cache *cache);
/* For a cache that could not be restored: leaves the queues' files as they are. */
void queues_forget_all(struct cache *cache);

/* Frees some of what a broadcast keeps only for subscribers that drop. Returns whether it has. */
bool queues_give_way(struct cache *cache);

/* What a queue counts against the memory budgets. */
uint64_t queue_cost(const struct geometry *geometry, const struct queue_options *options);
/*
 * Descriptors for a client. The first has a read lock, which says that the queue is open for as
 * long as that is open or mapped.
 */
int queue_open_files(struct queue *queue, int *ret_memory_fd, int *ret_event_fd);
bool queue_is_open(const struct queue *queue);
/*
 * The position of the slowest receiver. Whatever is between that and the queue's end still waits.
 */
uint64_t queue_taken(const struct queue *queue, uint64_t end);
