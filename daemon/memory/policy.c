#include "daemon/memory/policy.h"

#define STEP_BYTES_MAX (32 * MIB)
#define AHEAD_SLAB_BYTES_MAX (256 * MIB)
/* Growth leaves the host a thirty-second of its memory, within these bounds. */
#define HOST_FLOOR_MIN (4 * MIB)
#define HOST_FLOOR_MAX (256 * MIB)
/* Polls come often enough to see a process that takes memory at this rate. */
#define HOST_BYTES_A_MS (2 * MIB)
#define HOST_POLL_MIN_MS 10
#define REAPABLE_WORTH_POLLING (8 * MIB)
#define IDLE_BYTES_MIN (16 * MIB)
#define SURPLUSES_A_TICK 4
#define STALL_WINDOW_US 1000000

static uint32_t objects_in(const struct supply *supply, uint64_t bytes)
{
	return MIN(bytes / supply->object_bytes, supply->limit);
}

static bool may_grow_ahead(const struct supply *supply)
{
	const uint64_t largest = supply->is_one_of_many ? STEP_BYTES_MAX : AHEAD_SLAB_BYTES_MAX;

	return supply->total < supply->limit && supply->slab * supply->object_bytes <= largest;
}

static uint32_t share_of(const struct supply *supply, uint32_t parts)
{
	return supply->total / (supply->is_one_of_many ? 4 * parts : parts);
}

/* The first of the objects whose use means that few are left. */
static uint32_t low_water(const struct supply *supply)
{
	const uint32_t few = MIN(share_of(supply, 4), objects_in(supply, STEP_BYTES_MAX / 2));

	return supply->total - MIN(supply->total, MAX(few, 1));
}

static uint32_t goal_within_a_step(const struct supply *supply, uint64_t wanted)
{
	const uint32_t step = MIN(share_of(supply, 2), objects_in(supply, STEP_BYTES_MAX));
	const uint64_t goal = MIN(wanted, (uint64_t)supply->total + MAX(step, 1));

	return may_grow_ahead(supply) && goal > supply->total ? MIN(goal, supply->limit) : 0;
}

/* A level above what the cache now has is one that the load has left behind. */
static uint32_t unless_outdated(uint32_t level, const struct supply *supply)
{
	return level <= supply->total ? level : 0;
}

static uint32_t demand_observe(struct demand *demand, const struct supply *supply, uint32_t needed)
{
	demand->level = MAX(unless_outdated(demand->level, supply), needed);
	return demand->level - MIN(demand->level, demand->level_at_tick);
}

uint32_t policy_goal_when_asked(struct demand *demand, const struct supply *supply, uint32_t needed)
{
	uint32_t rise;

	demand->level_at_tick = unless_outdated(demand->level_at_tick, supply);
	rise = demand_observe(demand, supply, needed);
	if (needed <= low_water(supply) || needed <= supply->reserve)
		return 0;
	rise = MAX(rise, demand->last_rise / 2);
	return goal_within_a_step(supply, (uint64_t)needed + MAX(rise, supply->slab));
}

/* No client asks from within the reserve, so there it looks two ticks ahead instead of one. */
uint32_t policy_goal_at_tick(struct demand *demand, const struct supply *supply, uint32_t needed,
			     uint32_t held)
{
	const uint32_t before = demand->most_held <= supply->total ? demand->most_held : held;
	const bool within_reserve = policy_has_only_its_reserve(supply);
	const uint64_t rise = held - MIN(held, before);
	const uint32_t room = supply->total - MIN(supply->total, held);

	demand->last_rise = demand_observe(demand, supply, MAX(needed, held));
	demand->level_at_tick = demand->level;
	demand->most_held = MAX(before, held);
	/* Beyond the reserve, clients ask for themselves when they get near the end. */
	if (!within_reserve && room >= MAX(objects_in(supply, STEP_BYTES_MAX / 2), 1))
		return 0;
	return rise ? goal_within_a_step(supply, held + (within_reserve ? 2 * rise + 1 : rise)) : 0;
}

/*
 * A refill says only where it began, so a load may need a little more than its level. The mark
 * therefore lies most of the way from there to the end.
 */
uint32_t policy_grow_mark(const struct demand *demand, const struct supply *supply)
{
	const uint32_t level = unless_outdated(demand->level, supply);
	uint32_t mark = low_water(supply);

	if (!may_grow_ahead(supply) || level == supply->total ||
	    (supply->total == 1 && !supply->prewarm))
		return NO_MARK;
	if (level > mark)
		mark = supply->total - MAX((supply->total - level) / 8, 1);
	mark = MAX(mark, supply->reserve);
	return mark < supply->total ? mark : NO_MARK;
}

/*
 * More than it needs at the moment, or a long burst would have the whole cache counted for each
 * slab.
 */
uint32_t policy_objects_to_take(const struct supply *supply)
{
	const uint32_t share = MIN(supply->total / 16, objects_in(supply, STEP_BYTES_MAX));

	return MAX(share, 1);
}

bool policy_has_only_its_reserve(const struct supply *supply)
{
	return supply->total < (uint64_t)supply->reserve + supply->slab;
}

/* For a cache of one size. */
bool policy_slab_is_reserved(const struct supply *supply, uint32_t slab)
{
	return (uint64_t)slab * supply->slab < supply->reserve;
}

uint64_t policy_surplus(uint64_t live_bytes, uint64_t idle_bytes, uint64_t taken_this_tick)
{
	const uint64_t allowed =
		MAX((live_bytes - MIN(live_bytes, idle_bytes)) / 3, IDLE_BYTES_MIN);

	return taken_this_tick > SURPLUSES_A_TICK * live_bytes
		       ? 0
		       : idle_bytes - MIN(idle_bytes, allowed);
}

bool policy_should_scrub(bool may_punch, uint64_t resident, uint64_t resident_after_scrub)
{
	return may_punch && resident != resident_after_scrub;
}

uint64_t policy_idle_before_yield_ms(bool same_owner, bool has_just_regrown, uint64_t tick_ms)
{
	if (same_owner)
		return 0;
	return has_just_regrown ? MAX(tick_ms, YIELD_IDLE_MS) : YIELD_IDLE_MS;
}

static uint64_t host_floor(uint64_t total)
{
	return MAX(HOST_FLOOR_MIN, MIN(total / 32, HOST_FLOOR_MAX));
}

uint64_t policy_room_on_host(uint64_t total, uint64_t spare)
{
	return spare - MIN(spare, host_floor(total));
}

uint64_t policy_host_lacks(uint64_t total, uint64_t spare)
{
	return 3 * host_floor(total) - MIN(spare, 3 * host_floor(total));
}

bool policy_stalls_are_pressure(uint64_t stalled_us, uint64_t elapsed_us)
{
	return stalled_us >= MAX(elapsed_us, STALL_WINDOW_US) / 10;
}

/* With no swap, a host can go from plenty to killing a process without ever stalling. */
uint64_t policy_host_poll_ms(uint64_t total, uint64_t spare, uint64_t reapable)
{
	const uint64_t until_floor_ms = policy_room_on_host(total, spare) / HOST_BYTES_A_MS;

	if (reapable < REAPABLE_WORTH_POLLING)
		return 0;
	return policy_host_lacks(total, spare) ? PRESSURE_SHRINK_INTERVAL_MS
					       : MAX(until_floor_ms, HOST_POLL_MIN_MS);
}
