/* The policy against simulated loads. The cache here has one client, and growth takes no time. */
#include "daemon/memory/policy.h"

#include "tests/support/support.h"

#define SLABS_MAX 65536
#define STEPS_A_TICK 16
#define REFILL 64

static const struct supply shapes[] = {
	{ 64, 1024 }, { 256, 256 }, { 4160, 16 }, { 3 * MIB, 1 }, { 256 * MIB, 1 },
};

/* The client takes the lowest objects, so the live slabs are always the first ones. */
static struct simulation {
	struct supply supply;
	struct demand demand;
	uint32_t mark, reached, held;
	bool used[SLABS_MAX];
	uint64_t grown, reaped, found_empty, requests, most_headroom;
} cache;

static uint32_t slabs_of(uint32_t objects)
{
	return divide_up(objects, cache.supply.slab);
}

static void grow_to(uint32_t goal)
{
	for (; cache.supply.total < goal; cache.supply.total += cache.supply.slab, cache.grown++)
		cache.used[slabs_of(cache.supply.total)] = true;
	cache.mark = policy_grow_mark(&cache.demand, &cache.supply);
}

static void start(const struct supply *shape, uint32_t prewarm, uint32_t reserve)
{
	cache = (struct simulation){ .supply = *shape };
	cache.supply.limit = SLABS_MAX * shape->slab;
	cache.supply.reserve = reserve;
	cache.supply.prewarm = prewarm;
	grow_to(MAX(prewarm, reserve));
}

static void ask(uint32_t needed, bool is_empty)
{
	const uint32_t goal = policy_goal_when_asked(&cache.demand, &cache.supply, needed);

	cache.requests++;
	cache.found_empty += is_empty;
	grow_to(MAX(goal, cache.supply.total + is_empty));
	cache.most_headroom = MAX(cache.most_headroom, cache.supply.total - needed);
}

/* The load goes up to `peak` objects, and then down to `held`. */
static void load(uint32_t peak, uint32_t held)
{
	for (uint32_t index = cache.held; index < peak; index++) {
		if (index == cache.supply.total)
			ask(index, true);
		if (index == cache.held || index % REFILL == 0 || index == cache.mark ||
		    index % cache.supply.slab == 0) {
			cache.reached = MAX(cache.reached, index + 1);
			if (index >= cache.mark)
				ask(index + 1, false);
		}
	}
	for (uint32_t slab = 0; slab < slabs_of(peak); slab++)
		cache.used[slab] = true;
	cache.held = held;
}

static void tick(void)
{
	uint32_t slabs = slabs_of(cache.supply.total);

	for (;
	     slabs && !cache.used[slabs - 1] && !policy_slab_is_reserved(&cache.supply, slabs - 1);
	     slabs--)
		cache.reaped++;
	cache.supply.total = slabs * cache.supply.slab;
	for (uint32_t slab = 0; slab < slabs; slab++)
		cache.used[slab] = slab < slabs_of(cache.held);
	grow_to(policy_goal_at_tick(&cache.demand, &cache.supply,
				    MIN(cache.reached, cache.supply.total), cache.held));
	cache.reached = 0;
}

static void run_steadily(uint32_t peak, uint32_t held, int ticks)
{
	while (ticks--) {
		load(peak, held);
		tick();
	}
}

#define for_each_shape(shape) \
	for (const struct supply *shape = shapes; (shape) < shapes + ARRAY_SIZE(shapes); (shape)++)

static void a_steady_load_settles_on_the_slabs_that_it_uses(void **state)
{
	for_each_shape(shape)
	{
		for (uint32_t objects = 1; objects < 5000; objects += 1 + objects / 7) {
			for (int holds = 0; holds < 2; holds++) {
				start(shape, 0, 0);
				run_steadily(objects, holds ? objects : 0, 8);
				cache.grown = cache.reaped = cache.requests = 0;
				run_steadily(objects, holds ? objects : 0, 50);
				assert_int_equal(cache.grown + cache.reaped + cache.requests, 0);
				assert_int_equal(slabs_of(cache.supply.total), slabs_of(objects));
			}
		}
	}
}

/* In steps, so many slabs a tick. The ticks come at any of the steps. */
static void ramp(uint32_t slabs_a_tick, int ticks, int phase)
{
	const uint64_t from = cache.held, a_tick = (uint64_t)slabs_a_tick * cache.supply.slab;

	for (int step = 1; step <= ticks * STEPS_A_TICK; step++) {
		const uint32_t objects = from + step * a_tick / STEPS_A_TICK;

		load(objects, objects);
		if ((step + phase) % STEPS_A_TICK == 0)
			tick();
	}
}

static void a_ramp_never_finds_the_cache_empty(void **state)
{
	for_each_shape(shape)
	{
		for (uint32_t rate = 1; rate <= 100; rate += 1 + rate / 2) {
			for (int phase = 0; phase < STEPS_A_TICK; phase += 3) {
				start(shape, shape->slab, 0);
				ramp(rate, 30, phase);
				assert_int_equal(cache.found_empty, 0);
				assert_in_range(cache.most_headroom * shape->object_bytes, 1,
						48 * MIB + 2 * shape->slab * shape->object_bytes);
				assert_in_range(cache.reaped, 0, 2 * rate + 2);

				/* Out of a reserve, in which it stays for two ticks or more. */
				start(shape, 0, (2 * rate + phase) * shape->slab);
				ramp(rate, 30, phase);
				assert_int_equal(cache.found_empty, 0);
			}
		}
	}
}

static void nobody_asks_from_within_the_reserve(void **state)
{
	for_each_shape(shape)
	{
		for (uint32_t reserve = 1; reserve < 3000; reserve += 1 + reserve / 3) {
			start(shape, reserve + reserve / 8, reserve);
			run_steadily(reserve, 0, 5);
			run_steadily(reserve, reserve, 5);
			assert_int_equal(cache.requests, 0);
			assert_int_equal(slabs_of(cache.supply.total), slabs_of(reserve));
		}
	}
}

static void each_burst_is_given_back_within_two_ticks(void **state)
{
	for_each_shape(shape)
	{
		start(shape, 0, 0);
		for (int burst = 0; burst < 5; burst++) {
			cache.found_empty = 0;
			load(200 * shape->slab, 0);
			assert_int_equal(cache.found_empty, shape->slab == 1 ? 2 : 1);
			assert_in_range(slabs_of(cache.supply.total), 200, 400);
			run_steadily(0, 0, 2);
			assert_int_equal(cache.supply.total, 0);
		}
	}
}

/* From 20 slabs up to 500 and down again, with noise of a slab, over 2,880 ticks. */
static void a_daily_load_is_followed_without_churn(void **state)
{
	uint64_t seed = test_seed();

	for_each_shape(shape)
	{
		start(shape, 0, 0);
		for (int tick_of_day = 0; tick_of_day < 2880; tick_of_day++) {
			const uint32_t slabs = 20 + MIN(tick_of_day, 2880 - tick_of_day) / 3;
			const uint32_t objects =
				slabs * shape->slab + random_next(&seed) % shape->slab;

			run_steadily(objects, objects / 2, 1);
			assert_in_range(slabs_of(cache.supply.total), slabs, 2 * slabs + 2);
		}
		assert_in_range(cache.grown, 480, 3 * 480);
	}
}

static void slabs_above_256_mib_are_never_made_ahead(void **state)
{
	start(&(struct supply){ 4 * GIB, 1 }, 0, 0);
	ramp(1, 4, 0);
	assert_int_equal(cache.supply.total, 4);
}

static void the_host_is_polled_sooner_the_less_it_has_and_not_for_nothing(void **state)
{
	assert_int_equal(policy_host_poll_ms(32 * GIB, GIB, MIB), 0);
	assert_true(policy_host_poll_ms(32 * GIB, 30 * GIB, GIB) > 10000);
	for (uint64_t spare = GIB; spare < 32 * GIB; spare *= 2)
		assert_true(policy_host_poll_ms(32 * GIB, spare, GIB) * 2 * MIB < spare);
	assert_true(policy_host_lacks(32 * GIB, 512 * MIB) &&
		    policy_room_on_host(32 * GIB, 512 * MIB));
	assert_int_equal(policy_room_on_host(32 * GIB, 200 * MIB), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_steady_load_settles_on_the_slabs_that_it_uses),
		cmocka_unit_test(a_ramp_never_finds_the_cache_empty),
		cmocka_unit_test(nobody_asks_from_within_the_reserve),
		cmocka_unit_test(each_burst_is_given_back_within_two_ticks),
		cmocka_unit_test(a_daily_load_is_followed_without_churn),
		cmocka_unit_test(slabs_above_256_mib_are_never_made_ahead),
		cmocka_unit_test(the_host_is_polled_sooner_the_less_it_has_and_not_for_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
