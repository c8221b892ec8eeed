/* The caches that have names. Finding one takes time in the logarithm of their number. */
#pragma once

#include "daemon/cache/cache.h"

extern struct list registered_caches; /* in no particular order */

#define for_each_cache(cache)                                                                \
	for (struct cache *cache = container_of(registered_caches.next, struct cache, link); \
	     &(cache)->link != &registered_caches;                                           \
	     (cache) = container_of((cache)->link.next, struct cache, link))

/* Takes a reference of its own. -EEXIST if the name is taken. */
int registry_add(struct cache *cache);
/* Does nothing to a cache that is not registered. */
void registry_remove(struct cache *cache);
struct cache *registry_find(const char *name);

/* Destroyed caches, by their `ending_link`. They are charged for until they have been punched. */
extern struct list ending_caches;

/*
 * A daemon that cannot read a stored cache lets its name be used again, so a later one may find two
 * caches with one name. One keeps the name (restore.c chooses), and the other becomes "NAME.ID".
 * Its clients go on as before, because they give the ID with the name.
 */
void name_displace(char ret[NAME_SIZE], const char *name, uint64_t id);
/* The cache with this ID, whether it still has the name or has been displaced. */
struct cache *registry_find_by_id(const char *name, uint64_t id);

/* Caches that a call goes through one by one, while others are created and destroyed. */
struct snapshot {
	size_t count;
	struct cache **caches; /* each with a reference */
};

/* Of the ready caches in the order of their names or, if `only` is not NULL, of that one. */
int snapshot_take(struct snapshot *snapshot, struct cache *only);
void snapshot_free(struct snapshot *snapshot);
