/*
 * A slabd_cache is one private, sparse mapping:
 *
 *	struct slabd_cache | struct process_state | thread | thread | ...
 *			   |<------ zero again in a forked child ------>|
 *
 * A thread finds its part (struct slabd_thread_3) by adding its own offset, the same for every
 * cache. A part that is all zeros has no magazine and refuses every handle, so a new thread and a
 * forked child both fall into the slow path without the fast path asking which it is.
 */
#pragma once

#include <pthread.h>
#include <slabd.h>

#include "client/lib/attach/mapping.h"
#include "client/lib/link/poller.h"
#include "proto/shm/cache/message.h"
#include "proto/shm/cache/refusal.h"
#include "proto/shm/cache/shortage.h"
#include "proto/util/error.h"
#include "proto/util/list.h"
#include "proto/varlink/wire.h"

#define THREAD_SIZE 8192
/* Threads beyond this many at once work without magazines. */
#define THREADS 1024
#define PREFAULTED_THREADS 64

/* The request for growth that this attachment's waiting threads share. */
struct shared_growth {
	_Atomic uint32_t round;	     /* a futex; odd while a thread is asking the daemon */
	_Atomic uint32_t followers;  /* threads that are waiting for another's round */
	_Atomic int64_t progress_us; /* when the daemon last said that it was growing the cache */
	_Atomic int64_t next_request_us[CLASSES_MAX];
	pthread_mutex_t lock; /* guards the rest, which is the last refusal */
	uint32_t failed_round, failed_class;
	int error;
	char sentence[ERROR_SIZE];
};

/* What the attachment last found out about its daemon. */
struct loss_check {
	_Atomic int64_t due_us;
	_Atomic uint64_t link_serial; /* of a connection to a daemon that had the cache */
	_Atomic bool lost;
};

/* What a fork must not carry over to the child, and so wipes. */
struct process_state {
	_Atomic bool attached;
	pthread_mutex_t attaching;
	pthread_mutex_t marking; /* see debug/checker.c */
	struct shared_growth growth;
	struct loss_check loss;
	_Atomic int64_t next_drop_request_us, next_wake_us;
	struct class_wait waits[CLASSES_MAX];

	pthread_mutex_t reserving, watching;
	_Atomic int64_t next_fetch_us;
	_Atomic bool is_watched;     /* slabd_cache_fd() has been called */
	_Atomic bool has_registered; /* for others' barriers */
	/* Magazines that slabd_cache_prefault() has claimed for threads to come. */
	_Atomic int spare_count;
	uint16_t spares[PREFAULTED_THREADS];
	bool is_prefaulted;

	/* The queues that it has replied to; queue/reply.c keeps these. */
	pthread_mutex_t routing;
	void *routes;
	size_t route_count, routes_kept;
	void (*close_routes)(slabd_cache *cache);
};

/* A view that a fork left behind, kept so that the parent's pointers stay readable. */
struct inherited_view {
	struct inherited_view *next;
	struct mapping mapping;
};

/* In an attachment's list of them, which the fork lock guards. */
struct open_broadcast {
	struct list link;
	const struct queue_view *view;
};

/* What is behind slabd_cache_fd(). */
struct watch {
	struct poller poller;
	struct kept_fd event;
	_Atomic uint32_t opener; /* the daemon that the eventfd is from, or 0 */
};

#define SLABS_REMEMBERED 4096

struct slabd_cache {
	char padding[0xb80]; /* keeps `view` off the start of a page; layout.c says why */
	struct view view;
	char *objects;
	_Atomic(char *) borrowed; /* the same bytes, as borrows see them */
	bool is_simple;		  /* it has one size, and an acquire does nothing but move a word */
	bool prepares;		  /* an acquire writes to the object */
	bool debugged;
	bool checked; /* valgrind or ASan is watching; see checker.h */
	bool read_only;
	_Atomic uint64_t opened_bytes;	  /* of the range of objects; see attach/pages.h */
	_Atomic uint32_t pages_requested; /* as bits; see alloc/refill.c */
	slabd_peer peer;

	slabd *daemon;
	_Atomic unsigned references;
	bool closed;
	uint64_t id;
	char name[NAME_SIZE];
	struct options options;
	struct mapping mapping;
	struct inherited_view *inherited_views;
	struct list open_broadcasts;
	struct watch watch;
	struct slabd_cache *next, **link; /* in fork.c's list */
	struct size_class classes[CLASSES_MAX];
	_Atomic uint32_t slabs_by_address[SLABS_REMEMBERED]; /* guesses, for slabd_handle_of() */
};

/* A page boundary wherever Linux runs. */
#define PROCESS_STATE_OFFSET (64 * KIB)
_Static_assert(sizeof(struct slabd_cache) <= PROCESS_STATE_OFFSET, "they overlap");
/* Always zeros: the part of a thread that has none. layout.c explains the odd offset. */
#define NO_THREAD_OFFSET (PROCESS_STATE_OFFSET + 0x26c0)
_Static_assert(PROCESS_STATE_OFFSET + sizeof(struct process_state) <= NO_THREAD_OFFSET,
	       "they overlap");
#define FIRST_THREAD_OFFSET (NO_THREAD_OFFSET + THREAD_SIZE)
#define ATTACHMENT_SIZE (FIRST_THREAD_OFFSET + (size_t)THREADS * THREAD_SIZE)

static inline struct process_state *process_state_of(slabd_cache *cache)
{
	return (struct process_state *)((char *)cache + PROCESS_STATE_OFFSET);
}

static inline uint32_t cache_tick(const slabd_cache *cache)
{
	return atomic_load_explicit(&cache->view.header->tick, memory_order_relaxed);
}

static inline const void *cache_prototype(const slabd_cache *cache)
{
	return (char *)cache->mapping.shared + cache->view.geometry.at[ARRAY_PROTOTYPE];
}

/* For a cache of one size. attach/locate.h serves any cache. */
static inline void *object_address(const slabd_cache *cache, uint32_t index)
{
	return cache->objects + object_offset(&cache->view.geometry, index);
}

/* Those by which a request names the cache and this attachment. */
static inline json_t *attachment_parameters(const slabd_cache *cache)
{
	return json_pack("{ss so so}", "name", cache->name, "id", id_to_json(cache->id), "peer",
			 id_to_json(cache->peer));
}

static inline int refuse_handle(const slabd_cache *cache, slabd_handle handle)
{
	handle_refuse(&cache->view, cache->name, handle, cache->peer);
	return -ESTALE;
}

static inline int records_ensure(const slabd_cache *cache, uint32_t place)
{
	return likely(view_has_records(&cache->view, place_object(&cache->view, place)))
		       ? 0
		       : fail_system("cannot map the envelopes of cache \"%s\"", cache->name);
}

static inline int check_held(const slabd_cache *cache, slabd_handle handle)
{
	return likely(object_is_held_by(&cache->view, handle, cache->peer))
		       ? 0
		       : refuse_handle(cache, handle);
}

/* The same, or borrowed. It replaces the handle of an object that has been cloned with its
 * ticket's. */
static inline int check_held_or_borrowed(const slabd_cache *cache, slabd_handle *handle)
{
	slabd_handle ticket;

	if (likely(object_is_held_by(&cache->view, *handle, cache->peer)))
		return 0;
	ticket = ticket_held_under(&cache->view, *handle, cache->peer);
	if (!ticket)
		return refuse_handle(cache, *handle);
	*handle = ticket;
	return records_ensure(cache, handle_index(ticket));
}

static inline int timeout_check(int timeout_ms)
{
	return likely(timeout_ms >= -1)
		       ? 0
		       : fail(EINVAL, "the timeout must be -1 or more, not %d", timeout_ms);
}

/* Returns true to one caller, once the time has come, and sets the next time. */
static inline bool turn_take(_Atomic int64_t *due_us, int64_t interval_us)
{
	const int64_t now = now_us();
	int64_t due = atomic_load(due_us);

	return now >= due && atomic_compare_exchange_strong(due_us, &due, now + interval_us);
}
