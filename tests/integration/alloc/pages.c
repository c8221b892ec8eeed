/* Pages stay where they must, and none is allocated that the cache has not needed. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/support/support.h"

static uint32_t tick_of(slabd_cache *cache)
{
	return cache_view(cache)->header->tick;
}

static void await_ticks(slabd_cache *cache, uint32_t count)
{
	const uint32_t end = tick_of(cache) + count;

	EVENTUALLY(tick_of(cache) >= end);
}

/* A device that had pinned these pages would go on using them after a punch. */
static void a_no_reap_cache_is_never_punched_and_is_charged_for_all_of_it(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .limit = 24,
				    .flags = SLABD_CACHE_NO_REAP),
		    *unused;
	struct slabd_object objects[24];
	size_t size;
	char *start;

	configure("[daemon]\nmemory = 32 MiB");
	OK(slabd_cache_range(cache, (void **)&start, &size));
	memset(start, 7, size);
	await_ticks(cache, 3);
	OK(slabd_cache_shrink(fixture.link, NULL));
	FAILS(slabd_cache_create(fixture.link, "other",
				 OPTIONS_OF(.object_size = MIB, .prewarm = 10), &unused),
	      ENOMEM, "budget");

	OK(slabd_acquire_bulk(cache, objects, 24));
	for (size_t offset = 0; offset < size; offset += page_size())
		assert_int_equal(start[offset], 7);
	CREATE("other", .object_size = MIB, .prewarm = 6);
}

/* As valgrind's leak check does. */
static void read_every_readable_page(void *unused)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];

	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		const uintptr_t from = strtoull(line, &rest, 16),
				to = strtoull(rest + 1, &rest, 16);

		for (uintptr_t page = from;
		     rest[1] == 'r' && strstr(rest, "memfd:slabd") && page < to;
		     page += page_size())
			(void)*(volatile char *)page; /* NOLINT(performance-no-int-to-ptr) */
	}
	fclose(maps);
}

static void reading_or_locking_all_memory_allocates_little(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64), *closed = cache_open("c");
	struct slabd_object object = acquire(cache);

	slabd_cache_detach(closed);
	read_every_readable_page(NULL);
	child_join(spawn(read_every_readable_page, NULL));
	assert_in_range(resident_bytes("c"), 0, MIB);
	OK(slabd_release(cache, object.handle));
	if (SANITIZED || mlockall(MCL_CURRENT) < 0)
		return;
	munlockall();
	assert_in_range(resident_bytes("c"), 0, MIB);
}

static void what_others_have_grown_opens_when_it_is_met(void **state)
{
	static struct slabd_object objects[100000];
	slabd_cache *sender = CREATE("c", .object_size = 256);
	slabd_cache *takers[] = { cache_open("c"), cache_open("c"), cache_open("c"),
				  cache_open("c") };
	const struct slabd_object *last = &objects[ARRAY_SIZE(objects) - 1];
	struct slabd_object object;

	OK(slabd_acquire_bulk(sender, objects, ARRAY_SIZE(objects)));
	memcpy(last->data, "far", 4);
	OK(slabd_publish(sender, last->handle, 4, 0));
	OK(slabd_borrow(takers[0], last->handle, &object));
	assert_string_equal(object.data, "far");
	FAILS(slabd_release(takers[1], last[-1].handle), ESTALE, "another attachment holds it");
	memset(acquire(takers[2]).data, 1, 256);
	OK(slabd_revoke(takers[3], last->handle));
}

static void create_under_a_limit_on_addresses(void *unused)
{
	slabd_cache *cache;

	REQUIRE(setrlimit(RLIMIT_AS, &(struct rlimit){ 8 * GIB, 8 * GIB }) == 0);
	REQUIRE(slabd_cache_create(fixture.link, "c", OPTIONS_OF(.object_size = 4096), &cache) ==
		-ENOMEM);
	REQUIRE(strstr(slabd_last_error(), "lower limit") &&
		strstr(slabd_last_error(), "ulimit -v"));
	REQUIRE(slabd_cache_create(fixture.link, "c", OPTIONS_OF(.object_size = 4096, .limit = 100),
				   &cache) == 0);
	REQUIRE(slabd_cache_create(fixture.link, "theirs", OPTIONS_OF(.object_size = 4096),
				   &cache) == -ENOMEM);
}

static void a_create_that_cannot_map_its_cache_leaves_nothing(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	shell(0, "slabctl create theirs --size 4k");
	child_join(spawn(create_under_a_limit_on_addresses, NULL));
	assert_int_equal(count_caches(), 2);
}

/*
 * Keeps the same number of objects in use until twelve ticks in a row have seen no growth. How soon
 * that is depends on the machine: a load that is kept off the CPU for a tick is not steady. Returns
 * the most slabs that it saw.
 */
static int64_t churn_until_settled(slabd_cache *cache)
{
	const int64_t give_up_ms = now_ms() + PATIENCE_MS;
	struct slabd_object objects[100];
	int64_t grows = 0, slabs, most_slabs = 0;

	OK(slabd_acquire_bulk(cache, objects, ARRAY_SIZE(objects)));
	for (size_t turn = 0, calm_ticks = 0; calm_ticks < 12;) {
		const int64_t grows_before = grows;

		for (const uint32_t tick = tick_of(cache); tick_of(cache) == tick;) {
			OK(slabd_release(cache, objects[turn].handle));
			objects[turn] = acquire(cache);
			turn = (turn + 1) % ARRAY_SIZE(objects);
		}
		grows = count_of("c", "grows");
		calm_ticks = grows == grows_before ? calm_ticks + 1 : 0;
		slabs = count_of("c", "slabs");
		most_slabs = MAX(most_slabs, slabs);
		assert_true(now_ms() < give_up_ms);
	}
	return most_slabs;
}

static void a_steady_load_settles(void **state)
{
	static const size_t sizes[] = { 256, 4096, MIB };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		slabd_cache *cache = CREATE("c", .object_size = sizes[i]);
		const int64_t most_slabs = churn_until_settled(cache);

		/* What it grew to on the way, headroom included, is in proportion to the load. */
		assert_in_range(most_slabs, 1, 2 * count_of("c", "slabs") + 4);
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

static void fill_a_magazine(void *cache)
{
	struct slabd_object objects[4];

	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		REQUIRE(slabd_acquire(cache, &objects[i]) == 0);
	REQUIRE(slabd_release_bulk(cache, objects, ARRAY_SIZE(objects)) == 0);
	tell(parent, 0);
	hear(parent);
}

/* The free objects in a dead thread's magazine must not look like load. */
static void a_process_that_keeps_dying_does_not_grow_the_cache(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 256 * KIB, .prewarm = 32);

	for (int death = 0; death < 40; death++) {
		const struct child child = spawn(fill_a_magazine, cache);

		hear(child);
		child_kill(child);
		assert_sound("c");
	}
	assert_int_equal(count_of("c", "total_objects"), 32);
}

static void a_ramp_past_the_prewarm_never_finds_the_cache_empty(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64 * KIB, .prewarm = 8);
	struct slabd_object object;

	/* This one's magazine keeps objects to itself. */
	OK(slabd_release(cache, acquire(cache).handle));
	cache = cache_open("c");
	for (int taken = 0; taken < 200; taken++) {
		OK(slabd_try_acquire(cache, &object));
		EVENTUALLY(count_of("c", "total_objects") > taken + 1);
	}
}

static void a_ramp_out_of_the_reserve_is_seen_coming(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .reserve = 4);
	struct slabd_object object;

	for (int taken = 0; taken < 6; taken++) {
		OK(slabd_try_acquire(cache, &object));
		await_ticks(cache, 1);
		EVENTUALLY(count_of("c", "total_objects") > taken + 1);
	}
}

static void stay_within_the_reserve(void *cache)
{
	struct slabd_object objects[40];
	slabd_cache *hoarder;
	int failures = 0;

	REQUIRE(slabd_cache_open(fixture.link, "c", &hoarder) == 0);
	REQUIRE(slabd_acquire(hoarder, objects) == 0 &&
		slabd_release(hoarder, objects->handle) == 0);
	REQUIRE(slabd_cache_prefault(cache) == 0);
	REQUIRE(slabd_acquire(hoarder, objects) == 0 &&
		slabd_release(hoarder, objects->handle) == 0);
	forbid_system_calls();
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		failures += slabd_acquire(cache, &objects[i]) != 0;
	_exit(failures);
}

static void within_the_reserve_of_a_larger_cache_there_is_no_system_call(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	child_join(spawn(stay_within_the_reserve,
			 CREATE("c", .object_size = 64 * KIB, .reserve = 40, .prewarm = 41)));
}

static void a_bulk_acquire_that_must_fail_takes_and_grows_nothing(void **state)
{
	static struct slabd_object objects[1000];
	slabd_cache *cache = CREATE("c", .object_size = MIB, .limit = 1000, .prewarm = 8);

	acquire(cache);
	FAILS(slabd_acquire_bulk(cache, objects, 1000), ENOSPC, "limit");
	configure("[daemon]\nmemory = 100 MiB");
	FAILS(slabd_acquire_bulk(cache, objects, 200), ENOMEM, "budget");
	assert_int_equal(count_of("c", "total_objects"), 8);
	assert_int_equal(count_of("c", "acquires"), 1);
}

static void releases_just_after_a_tick_are_found_without_a_scan(void **state)
{
	struct slabd_object objects[1024];
	slabd_cache *cache;

	/* The command line's interval would override the config's. */
	daemon_stop();
	daemon_start("", "");
	cache = CREATE("c", .object_size = 64, .limit = 1024, .reserve = 1024);
	OK(slabd_acquire_bulk(cache, objects, 1024));
	configure("[daemon]\nreap-interval = 5ms");
	await_ticks(cache, 1);
	configure("[daemon]\nreap-interval = 1h");
	OK(slabd_cache_shrink(fixture.link, "c"));
	for (int i = 0; i < 100; i++)
		OK(slabd_release(cache, objects[i].handle));
	for (int i = 0; i < 100; i++)
		acquire(cache);
	assert_int_equal(count_of("c", "scans"), 0);
	assert_true(count_of("c", "refills") > 16);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TICKING_TEST(a_no_reap_cache_is_never_punched_and_is_charged_for_all_of_it, "5ms"),
		TEST(reading_or_locking_all_memory_allocates_little),
		TEST(what_others_have_grown_opens_when_it_is_met),
		TEST(a_create_that_cannot_map_its_cache_leaves_nothing),
		TICKING_TEST(a_steady_load_settles, "20ms"),
		TEST(a_process_that_keeps_dying_does_not_grow_the_cache),
		TEST(a_ramp_past_the_prewarm_never_finds_the_cache_empty),
		TICKING_TEST(a_ramp_out_of_the_reserve_is_seen_coming, "400ms"),
		TEST(within_the_reserve_of_a_larger_cache_there_is_no_system_call),
		TEST(a_bulk_acquire_that_must_fail_takes_and_grows_nothing),
		TEST(releases_just_after_a_tick_are_found_without_a_scan),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
