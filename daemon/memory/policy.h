/*
 * Every threshold for giving a cache memory and taking it back. These functions only calculate, so
 * tests/unit/policy.c can run them against simulated loads. Objects are counted from the lowest
 * live slab up, which is the order in which clients take them.
 *
 * Growing
 * - A cache with no free object grows by a slab, and may take that from other caches.
 * - A cache grows ahead of need only while its load is rising: when it is more than three
 *   quarters full and above its recent peak, or when a tick finds more objects
 *   held than before. So a steady load settles.
 * - It then gets about what it has risen by in a tick or two: at least a slab, and at most half of
 *   its size or 32 MiB. A cache whose slabs are above 256 MiB never grows ahead.
 * - A size class follows the same rules with a quarter of those shares, since its peak is seldom
 *   another's.
 * - No client asks from within the reserve, nor for taking a cache's first and only object.
 * - Growth ahead takes nothing from other caches, and waits while memory is short.
 *
 * Giving back
 * - A slab goes back when it has been wholly free and unused from one tick to the next. That holds
 *   for headroom too.
 * - When a size class grows, the others' free slabs go at once, beyond a third of what is in use
 *   and 16 MiB. Each class would otherwise keep its own peak. A fast stream would spend its time
 *   on new pages, so in one tick that takes at most four times the cache's size.
 * - When a budget or the host is short, wholly free slabs go at once. Another user's must have been
 *   unused for a moment, and for a whole tick if that cache has just had to grow them again.
 * - The reserve never goes, and nothing of a no-reap or pinned cache is ever punched.
 * - Failed messages give way last, and only if that is enough or the host is short.
 */
#pragma once

#include "proto/util/base.h"

#define NO_MARK UINT32_MAX

/* A cache as the policy sees it. The counts are of objects. */
struct supply {
	uint64_t object_bytes;
	uint32_t slab, total, limit, reserve, prewarm;
	bool is_one_of_many; /* it is a size class */
};

/* What the policy remembers of a cache's load. It starts as zeros. */
struct demand {
	uint32_t level; /* the most that was needed, since the load last fell by a slab */
	uint32_t level_at_tick;
	uint32_t last_rise; /* of the level, between the last two ticks */
	uint32_t most_held; /* at a tick, since the load last fell by a slab */
};

/* The goals are numbers of objects in all, or 0 for no growth. */

/* A client has asked, and so many objects are in use or in magazines. */
uint32_t policy_goal_when_asked(struct demand *demand, const struct supply *supply,
				uint32_t needed);
/* After a tick's reap. `needed` is the most since the last tick, and `held` is as of now. */
uint32_t policy_goal_at_tick(struct demand *demand, const struct supply *supply, uint32_t needed,
			     uint32_t held);
/* A client that takes the object after this many asks for growth. */
uint32_t policy_grow_mark(const struct demand *demand, const struct supply *supply);
/* How many objects a cache with none free takes from other caches at once. */
uint32_t policy_objects_to_take(const struct supply *supply);

/* The reserve counts in whole slabs. */
bool policy_has_only_its_reserve(const struct supply *supply);
bool policy_slab_is_reserved(const struct supply *supply, uint32_t slab);
/* How much of its free slabs a cache with size classes gives back when one of them has grown. */
uint64_t policy_surplus(uint64_t live_bytes, uint64_t idle_bytes, uint64_t taken_this_tick);
/* A stray read allocates a hole. Any change since the last scrub may be one. */
bool policy_should_scrub(bool may_punch, uint64_t resident, uint64_t resident_after_scrub);

/* How long another user's slab must have been unused before it is taken. */
#define YIELD_IDLE_MS 200
uint64_t policy_idle_before_yield_ms(bool same_owner, bool has_just_regrown, uint64_t tick_ms);

/* For the host, or a cgroup, with so much memory in all and so much to spare. */
uint64_t policy_room_on_host(uint64_t total, uint64_t spare);
/* By how much it is short, or 0. */
uint64_t policy_host_lacks(uint64_t total, uint64_t spare);
bool policy_stalls_are_pressure(uint64_t stalled_us, uint64_t elapsed_us);
/* When to look at the host again, given what the caches could give back. 0 means not at all. */
uint64_t policy_host_poll_ms(uint64_t total, uint64_t spare, uint64_t reapable);

/* The stalls that count as pressure, in the form of a PSI trigger. */
#define PRESSURE_TRIGGER "some 200000 2000000"
/* Growth ahead waits this long after the last sign of pressure. */
#define PRESSURE_LASTS_MS 10000
/* While it goes on, the caches are shrunk again this often at most. */
#define PRESSURE_SHRINK_INTERVAL_MS 250
