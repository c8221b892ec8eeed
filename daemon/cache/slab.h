/* What the loop does to one slab at a time, and the walk that does it to each in turn. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/loop.h"
#include "proto/shm/cache/magazine.h"

/* Counts and charges the slabs that the ledger says are live. */
int slabs_restore(struct cache *cache);

/* The number of slabs if all are live. */
uint32_t slab_lowest_absent(struct cache *cache);

/* Where a live slab's objects are, from the start of the range. */
struct extent slab_extent(const struct cache *cache, uint32_t slab);

/* Makes a populated slab live. The offset must be in a gap, and the list of gaps have room. */
void slab_open(struct cache *cache, uint32_t slab, uint32_t class, uint64_t offset);
/* Makes FREE whatever is ABSENT in a live slab. */
void slab_fill(struct cache *cache, uint32_t slab);
/* Makes every word ABSENT; or, on meeting one that is in use or kept, fills the slab again. */
bool slab_close(struct cache *cache, uint32_t slab);
/* Ends a closed slab's life. It is still charged for, until it is punched. */
void slab_retire(struct cache *cache, uint32_t slab);
/* Returns how many objects are in use, and notes any use since the last count. */
uint32_t slab_count_in_use(struct cache *cache, uint32_t slab);
/* Quicker than a count, since it stops at the first object in use. */
bool slab_looks_free(const struct cache *cache, uint32_t slab);
/*
 * Since a count last saw it used, to within a tenth of a second. It may have been idle for longer.
 */
uint64_t slab_idle_ms(const struct cache *cache, uint32_t slab);

struct walk {
	struct task task;
	struct cache *cache;
	uint32_t next;
	bool (*visit)(struct walk *walk, uint32_t slab); /* returns whether to go on */
	void (*finish)(struct walk *walk);
};

/* Visits the live slabs, lowest first, and holds a reference to the cache until after `finish`. */
void walk_start(struct walk *walk, struct cache *cache, enum priority priority,
		bool (*visit)(struct walk *, uint32_t), void (*finish)(struct walk *));

/* A walk that takes a count of every slab of a class. */
struct count {
	struct walk walk;
	uint32_t class;
	uint64_t in_use;
	uint64_t may_give_way; /* of those; only with ANY_CLASS */
};

void count_start(struct count *count, struct cache *cache, uint32_t class,
		 void (*finish)(struct walk *));
