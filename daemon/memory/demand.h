/*
 * What each class needs. This tells the policy what clients have done, keeps the state and the
 * goals that follow from it (struct pool), and tells clients when to ask again. grow.c acts on
 * them.
 */
#pragma once

#include "daemon/cache/work.h"

int demand_init(struct cache *cache);
struct supply supply_of(const struct cache *cache, uint32_t class);

/*
 * A client is running out. This counts the class's free objects, and has it grown if need be. It
 * wakes the waiter, if any, as soon as there is something to acquire, or growth has failed.
 */
void grow_if_needed(struct cache *cache, uint32_t class, struct waiter *waiter);
/* Grows a class to at least this many objects, and to the reserve. The waiter may be NULL. */
void grow_to(struct cache *cache, uint32_t class, uint32_t objects, struct waiter *waiter);
/* The same ahead of need, which makes no room and pauses under pressure. */
void grow_ahead_to(struct cache *cache, uint32_t class, uint32_t objects);
/* After a tick's reap, which has counted so many objects in use. */
void demand_assess_at_tick(struct cache *cache, uint32_t class, uint64_t in_use);

/* The class has new slabs. */
void demand_note_slabs_added(struct cache *cache, uint32_t class);
/* The class has reached its goals, or has grown as far as it can. */
void demand_note_growth_ended(struct cache *cache, uint32_t class, const struct failure *failure);

/* Learns what the attachments have reserved. */
void demand_read_reserves(struct cache *cache);
/* Tells clients from which object on they should ask for growth. */
void demand_publish_mark(struct cache *cache, uint32_t class);
