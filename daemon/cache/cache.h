/*
 * A cache as the daemon holds it.
 *
 * Its life:
 *
 *	cache_create() --> CREATING --prewarmed and stored--> READY <-- cache_restore()
 *			      |					|
 *			      +----failed----> DESTROYED <------+ nothing in use
 *						   |
 *					  freed with the last reference
 *
 * A CREATING cache has taken its name, but clients cannot find it yet. A DESTROYED one has given
 * its name up. The registry holds a reference, and so does each of its queues, and each call, walk
 * and piece of work that is under way.
 *
 * Who may touch what:
 *
 * - The event loop's thread owns this struct, all that it points to, and the ledger. There are no
 *   locks.
 * - A worker thread runs one job for a cache's running piece of work (work.h), or for its creation.
 *   It may read the ID, the name, the geometry, the descriptors and the fixed options. It may also
 *   read which slabs are live and where they lie, because only the running piece of work
 *   changes that. It writes only to the memory file, through system calls.
 * - Clients write the shared memory behind `view` at any moment, and may write anything. So the
 *   daemon reads each value there once, and lets none bound a loop or index an array unchecked.
 *   What it must be able to trust is in the ledger.
 */
#pragma once

#include "daemon/core/quota.h"
#include "daemon/memory/policy.h"
#include "daemon/store/gaps.h"
#include "daemon/store/ledger.h"
#include "daemon/store/segment.h"
#include "proto/util/bitset.h"
#include "proto/util/list.h"

enum cache_state {
	CACHE_CREATING,
	CACHE_READY,
	CACHE_DESTROYED,
};

/* The work that changes which slabs are live, most pressing first. work.h explains each. */
enum work_kind {
	WORK_MEND,
	WORK_WIPE,
	WORK_DESTROY,
	WORK_GROW,
	WORK_ASSESS,
	WORK_REAP,
	WORK_SCRUB,
	WORK_KINDS,
};

/*
 * Whether a class's clients have the objects that they need.
 *
 *	SUPPLIED --a client asks--> ASKED --the count finds none free--> STARVED
 *	    ^                         |                                     |
 *	    +---the count finds some--+----a slab is added, or none can be--+
 */
enum pool_state {
	POOL_SUPPLIED,
	POOL_ASKED,
	POOL_STARVED,
};

/* One size class of a cache. */
struct pool {
	uint32_t live_objects; /* slab.c keeps this */

	/* Only memory/demand.c writes the rest. A goal is a number of objects in all, or 0. */
	enum pool_state state;
	uint32_t goal;	     /* which must be reached */
	uint32_t ahead_goal; /* which may be declined */
	struct demand demand;
	uint32_t grow_mark;
	uint32_t reserved;    /* by attachments, when their claims were last read */
	uint32_t reserve_end; /* the index below which its slabs are never reaped */
};

struct cache {
	struct list link;	 /* in the registry */
	struct list ending_link; /* see registry.h */
	unsigned references;
	enum cache_state state;
	struct list awaiting_ready;
	int64_t opened_ms; /* by this daemon */

	uint64_t id;
	char name[NAME_SIZE];
	struct options options; /* complete */
	uint32_t pair;		/* with the keeper, or 0 */
	struct ledger ledger;
	struct segment segment;
	struct view view;
	bool lacks_records;	   /* since a sweep began, so that it may have passed messages by */
	atomic_word *shared_table; /* which clients read; the view has the ledger's */

	/* slab.c keeps these in step with the ledger. */
	uint32_t live_slabs;
	uint32_t live_objects;
	uint32_t lowest_absent; /* every slab below this one is live */
	uint64_t live_bytes;
	struct gaps gaps;
	struct pool *pools;

	/* For the shrinker: when it last grew, gave slabs to another user, and then needed more. */
	int64_t grew_ms, yielded_ms, regrew_ms;

	struct kept_fd event;	      /* for slabd_cache_fd(), once somebody has asked for it */
	bool has_unclaimed_magazines; /* whose pages the next scrub gives back */

	uint64_t stray_cost;	 /* see cost.h */
	struct account *account; /* the owner's */
	uint64_t charged[RESOURCES];
	struct account **attachers; /* by slot: whom the attachment is charged to */
	uint32_t attachers_size;
	BITSET(tokens, SLOTS); /* the slots whose tokens are in place; see peers/liveness.h */

	struct queue **queues; /* by number; queue.c keeps these four */
	uint32_t queues_size;
	uint64_t queues_cost;
	struct list discarded_queues; /* whose files are still to be given back */
	uint64_t reported_given_way;  /* the counter in shared memory, as the last event left it */

	/* Each of these is one allocation, and private to the file that made it. */
	struct work *works[WORK_KINDS];
	struct sweeper *sweeper;
	struct liveness *liveness;

	struct work *running_work; /* NULL: the cache is idle */
	int64_t work_started_ms;
};

/*
 * Makes a CREATING cache with one reference and no files yet. Putting that reference undoes
 * whatever has been set up since.
 */
int cache_allocate(struct cache **ret);
struct cache *cache_hold(struct cache *cache);
void cache_put(struct cache *cache);

/* To the owner's account. A negative amount gives back. */
void cache_charge(struct cache *cache, enum resource resource, int64_t amount);
/* Moves every charge to another account, or with NULL gives them back. Takes the reference. */
void cache_move_charges(struct cache *cache, struct account *to);
/* Gives back the charge for one attachment, if there is one. */
void cache_uncharge_slot(struct cache *cache, uint32_t slot);

/* On a worker. Gives the pages back to the kernel, unless a device may have pinned them. */
int cache_punch_objects(const struct cache *cache, struct extent extent);
/* Logs the failed messages that have given way since the last call. */
void cache_report_given_way(struct cache *cache);

/* A device may have pinned any page of the range, even one of a slab that is still absent. */
static inline bool cache_may_punch(const struct cache *cache)
{
	return !cache->options.no_reap && !view_is_pinned(&cache->view);
}

/* Tells clients that no live slab is half closed, so that they may find the cache to be full. */
static inline void cache_end_closing(struct cache *cache)
{
	if (atomic_load(&cache->view.header->closings) & 1)
		atomic_fetch_add(&cache->view.header->closings, 1);
}

static inline bool cache_is_ready(const struct cache *cache)
{
	return cache->state == CACHE_READY;
}

static inline bool cache_is_destroyed(const struct cache *cache)
{
	return cache->state == CACHE_DESTROYED;
}

static inline bool cache_has_had_queues(const struct cache *cache)
{
	return cache->ledger.header->queue_end;
}

static inline bool slab_is_live(const struct cache *cache, uint32_t slab)
{
	return word_peek(&cache->ledger.table[slab]);
}

static inline void cache_update_peak(struct cache *cache, uint64_t objects_in_use)
{
	struct counters *counters = cache->ledger.counters;

	if (!has_classes(&cache->view.geometry) && atomic_load(&cache->view.header->met_limit))
		objects_in_use = cache->options.limit;
	counters->peak_objects = MAX(counters->peak_objects, objects_in_use);
}
