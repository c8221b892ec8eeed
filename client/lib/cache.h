/*
 * A slabd_cache is one private, sparse mapping:
 *
 *	struct slabd_cache | struct process_state | magazine | magazine | ...
 *			   |<-------- zero again in a forked child -------->|
 *
 * A thread finds its magazine by adding its own offset, the same for every cache. A magazine of
 * zeros is empty and refuses every handle, so a new thread and a forked child both fall into the
 * slow path without the fast path asking which it is.
 *
 * Those magazines serve only a simple cache: one of one size, whose acquires and releases do
 * nothing but move a word. For any other they stay empty, and the general paths use magazines in a
 * second mapping, one for each thread and class.
 */
#pragma once

#include <pthread.h>
#include <slabd.h>

#include "client/lib/attach/mapping.h"
#include "proto/shm/cache/message.h"
#include "proto/shm/cache/refusal.h"
#include "proto/util/error.h"
#include "proto/util/list.h"

#define MAGAZINE_SIZE 4096
#define MAGAZINE_OBJECTS 500
/* With size classes, a thread has a magazine of this size for each. */
#define CLASS_MAGAZINE_SIZE 512
/* Threads beyond this many at once work without a magazine. */
#define MAGAZINES 1024

/*
 * A thread's stack of objects that were free when it last saw them. They are only hints. Each is
 * the handle that its object would get next, or has a generation of 0 if that is not known.
 */
struct magazine {
	uint32_t count;
	uint32_t capacity; /* small until a refill, or a consumer would starve its producer */
	uint32_t limit;	   /* any handle from this index on takes the slow path */
	uint32_t tick;
	uint64_t held; /* the low half of each word that this thread takes */

	/* Copies, so that the fast paths read nothing else of the attachment. */
	atomic_word *words;
	const struct header *header;
	char *objects;
	uint64_t object_size, stride, slab_gap;
	uint32_t slab_shift;

	uint32_t general_limit; /* as `limit`, for a cache that is not simple */
	uint32_t scan_from;
	uint32_t capacity_max;
	uint32_t class;
	uint32_t refills; /* see BUSY_REFILLS */
	slabd_handle handles[MAGAZINE_OBJECTS];
};

_Static_assert(sizeof(struct magazine) == MAGAZINE_SIZE, "magazines must not share cache lines");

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
	_Atomic int64_t next_drop_request_us;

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

#define SLABS_REMEMBERED 4096

struct slabd_cache {
	char padding[0xb80]; /* keeps `view` off the start of a page; layout.c says why */
	struct view view;
	char *objects;
	_Atomic(char *) borrowed; /* the same bytes, as borrows see them */
	bool is_simple;
	bool prepares; /* an acquire writes to the object */
	bool debugged;
	bool checked; /* valgrind or ASan is watching; see checker.h */
	bool read_only;
	char *general_magazines;
	size_t general_magazine_size;
	_Atomic uint64_t opened_bytes;	  /* of the range of objects; see attach/pages.h */
	_Atomic uint32_t pages_requested; /* as bits; see alloc/magazine.c */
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
	struct slabd_cache *next, **link; /* in fork.c's list */
	struct size_class classes[CLASSES_MAX];
	_Atomic uint32_t slabs_by_address[SLABS_REMEMBERED]; /* guesses, for slabd_handle_of() */
};

/* A page boundary wherever Linux runs. */
#define PROCESS_STATE_OFFSET (64 * KIB)
_Static_assert(sizeof(struct slabd_cache) <= PROCESS_STATE_OFFSET, "they overlap");
/* Always zeros: the magazine of a thread that has none. layout.c explains the odd offset. */
#define NO_MAGAZINE_OFFSET (PROCESS_STATE_OFFSET + 0x16c0)
_Static_assert(PROCESS_STATE_OFFSET + sizeof(struct process_state) <= NO_MAGAZINE_OFFSET,
	       "they overlap");
#define FIRST_MAGAZINE_OFFSET (NO_MAGAZINE_OFFSET + MAGAZINE_SIZE)
#define ATTACHMENT_SIZE (FIRST_MAGAZINE_OFFSET + (size_t)MAGAZINES * MAGAZINE_SIZE)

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

/*
 * The fast paths' whole check of a handle: this attachment took it since the last tick. One from
 * before has another tag, so it does not go on circulating in the magazine.
 */
static inline bool is_freshly_held(const struct magazine *magazine, slabd_handle handle)
{
	const uint32_t index = handle_index(handle);

	return likely(index < magazine->limit) &&
	       likely(word_is(word_peek(&magazine->words[index]), handle, magazine->held));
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
