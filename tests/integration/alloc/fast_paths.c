/* slabd-inline.h, and the refills that keep busy threads apart. */
#include <slabd-inline.h>

#include "tests/support/queues.h"

#define BURST 200
#define PAGE_OBJECTS 512

static void build_and_run_pairs(const char *compiler)
{
	const char *run = "LD_LIBRARY_PATH=$BUILD $TEST_DIRECTORY/pairs %s";

	shell(0,
	      "%s -O2 -pedantic -Wall -Wextra -Wconversion -Wshadow -Werror -Iclient/include tests/inline/pairs.c "
	      "-Wl,--wrap=slabd_acquire,--wrap=slabd_acquire_size,--wrap=slabd_release -L$BUILD -lslabd -o $TEST_DIRECTORY/pairs",
	      compiler);
	assert_string_equal(shell(0, run, "plain"), "0 0 ");
	assert_string_equal(shell(0, run, "zero"), "2000 2000 ");
	assert_string_equal(shell(0, run, "debug"), "2000 2000 ");
	assert_string_equal(shell(0, run, "classes"), "0 0 ");
}

static void inline_code_falls_back_when_it_must_and_only_then(void **state)
{
	/* A sanitized library cannot be linked into a plain program. */
	skip_if(SANITIZED, "sanitizer");
	build_and_run_pairs("cc -std=c99");
	build_and_run_pairs("c++ -std=c++11 -x c++");
}

static void wait_for_one(void *cache)
{
	REQUIRE(slabd_acquire_wait(cache, -1, &(struct slabd_object){ 0 }) == 0);
}

static void an_inline_release_tells_those_who_wait(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1, .prewarm = 1);
	const struct view *view = cache_view(cache);
	const slabd_handle handle = acquire(cache).handle;
	const struct child waiter = spawn(wait_for_one, cache);

	EVENTUALLY(bell_is_armed(&view->header->released_bell));
	wait_until_asleep(waiter);
	child_stop(waiter);
	OK(slabd_release_inline(cache, handle));
	assert_int_equal((uint32_t)atomic_load(&view->hints[0][0]), 1);
	kill(waiter.pid, SIGCONT);
	child_join(waiter);
}

static void a_stale_entry_in_a_magazine_gives_no_second_owner(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1), *other = cache_open("c");
	struct slabd_object object = acquire(cache);
	slabd_handle taken;

	OK(slabd_release_inline(cache, object.handle));
	taken = acquire(other).handle;
	FAILS(slabd_acquire_inline(cache, &object), ENOSPC, "limit");
	FAILS(slabd_release_inline(cache, taken), ESTALE, NULL);
	OK(slabd_release_inline(other, taken));
	OK(slabd_acquire_inline(cache, &object));
	assert_int_equal(generation_of(object.handle), generation_of(taken) + 1);
}

/* Two workers take their objects in turns. Returns the pages of words that both used, as bits. */
static uint64_t pages_in_common(slabd_cache *const workers[2])
{
	struct slabd_object objects[2][BURST];
	uint64_t pages[2] = { 0 };

	for (int i = 0; i < 2 * BURST; i++) {
		objects[i % 2][i / 2] = acquire(workers[i % 2]);
		pages[i % 2] |= 1U << handle_index(objects[i % 2][i / 2].handle) / PAGE_OBJECTS;
	}
	for (int i = 0; i < 2; i++)
		OK(slabd_release_bulk(workers[i], objects[i], BURST));
	return pages[0] & pages[1];
}

static void busy_workers_move_apart_and_the_cache_still_drains(void **state)
{
	slabd_cache *const workers[] = { CREATE("c", .object_size = 256), cache_open("c") };

	EVENTUALLY(!pages_in_common(workers));
	assert_in_range(count_of("c", "total_objects"), 2 * BURST, 4 * PAGE_OBJECTS);
	EVENTUALLY(slabd_release(workers[0], acquire(workers[0]).handle) == 0 &&
		   slabd_release(workers[1], acquire(workers[1]).handle) == 0 &&
		   count_of("c", "slabs") == 1);
}

static void they_do_not_leave_a_reserve_to_move_apart(void **state)
{
	slabd_cache *const workers[] = { CREATE("c", .object_size = 256, .reserve = PAGE_OBJECTS,
						.prewarm = 4 * (uint64_t)PAGE_OBJECTS),
					 cache_open("c") };

	for (int i = 0; i < 2 * BURST; i++)
		assert_in_range(handle_index(acquire(workers[i % 2]).handle), 0, PAGE_OBJECTS - 1);
}

static void moving_apart_takes_nothing_from_other_caches(void **state)
{
	slabd_cache *workers[2];

	configure("[daemon]\nmemory = 950 KiB\nreap-interval = 1h");
	CREATE("idle", .object_size = 4096, .prewarm = 64);
	workers[0] = CREATE("c", .object_size = 256, .prewarm = PAGE_OBJECTS);
	workers[1] = cache_open("c");
	assert_int_equal(pages_in_common(workers), 1);
	EVENTUALLY(count_of("c", "declined_growths"));
	assert_int_equal(count_of("idle", "total_objects"), 64);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(inline_code_falls_back_when_it_must_and_only_then),
		TEST(an_inline_release_tells_those_who_wait),
		TEST(a_stale_entry_in_a_magazine_gives_no_second_owner),
		TICKING_TEST(busy_workers_move_apart_and_the_cache_still_drains, "100ms"),
		TEST(moving_apart_takes_nothing_from_other_caches),
		TEST(they_do_not_leave_a_reserve_to_move_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
