/* Exclusive, exact and checked: acquiring and releasing. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "tests/support/support.h"

static void a_cache_grows_to_exactly_its_limit(void **state)
{
	static const size_t shapes[][2] = {
		{ 8, 1 }, { 8, 9001 }, { 100, 65 }, { 4096, 333 }, { 70000, 7 }
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		assert_gives_out(CREATE("c", .object_size = shapes[i][0], .limit = shapes[i][1]),
				 shapes[i][1]);
		assert_int_equal(count_of("c", "total_objects"), shapes[i][1]);
		assert_int_equal(count_of("c", "failed_acquires"), 1);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

static void objects_are_aligned_and_inside_the_range(void **state)
{
	for (size_t align = 1; align <= 2 * MIB; align *= 8) {
		slabd_cache *cache = CREATE("c", .object_size = 3000, .align = align, .limit = 40);
		size_t size;
		char *start;

		OK(slabd_cache_range(cache, (void **)&start, &size));
		for (int i = 0; i < 40; i++) {
			struct slabd_object object = acquire(cache);

			assert_int_equal((uintptr_t)object.data % align, 0);
			assert_int_equal(object.size, 3000);
			assert_in_range((char *)object.data - start, 0, size - 3000);
		}
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

static void a_reused_object_starts_like_a_new_one(void **state)
{
	static char prototype[3 * MIB], expected[4 * MIB];
	slabd_cache *cache;

	memset(prototype, 7, sizeof(prototype));
	memcpy(expected, prototype, sizeof(prototype));
	CREATE("c", .object_size = sizeof(expected), .limit = 1, .prototype = prototype,
	       .prototype_size = sizeof(prototype), .flags = SLABD_CACHE_ZERO);
	cache = cache_open("c");
	for (int i = 0; i < 3; i++) {
		struct slabd_object object = acquire(cache);

		assert_memory_equal(object.data, expected, sizeof(expected));
		memset(object.data, 0xff, object.size);
		OK(slabd_release(cache, object.handle));
	}
}

static void bulk_acquire_is_all_or_nothing(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 10);
	struct slabd_object objects[11];

	acquire(cache);
	FAILS(slabd_acquire_bulk(cache, objects, 11), ENOSPC, "limit");
	FAILS(slabd_acquire_bulk(cache, objects, 10), ENOSPC, "limit");
	assert_int_equal(count_of("c", "active_objects"), 1);

	OK(slabd_acquire_bulk(cache, objects, 9));
	objects[9] = objects[8];
	objects[8] = objects[0];
	FAILS(slabd_release_bulk(cache, objects, 10), ESTALE, "already released");
	assert_int_equal(count_of("c", "active_objects"), 1);
}

static void try_acquire_asks_for_growth_and_does_not_wait(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct slabd_object object;

	kill(fixture.daemon, SIGSTOP);
	FAILS(slabd_try_acquire(cache, &object), EAGAIN, "asked to grow");
	kill(fixture.daemon, SIGCONT);
	EVENTUALLY(count_of("c", "total_objects") > 0);
	OK(slabd_try_acquire(cache, &object));
}

static void growth_starts_before_the_cache_runs_dry(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 256);

	OK(slabd_call(fixture.link, "io.slabd.Grow", "{\"name\":\"c\",\"objects\":4096}", NULL));
	for (int i = 0; i < 2000; i++)
		acquire(cache);
	OK(slabd_call(fixture.link, "io.slabd.Grow", "{\"name\":\"c\"}", NULL));
	assert_int_equal(count_of("c", "total_objects"), 4096);
	for (int i = 2000; i < 3500; i++)
		acquire(cache);
	EVENTUALLY(count_of("c", "total_objects") == 6144);
}

static void fill_magazine_and_idle(void *cache)
{
	struct slabd_object objects[256];

	REQUIRE(slabd_acquire_bulk(cache, objects, 256) == 0);
	REQUIRE(slabd_release_bulk(cache, objects, 256) == 0);
	tell(parent, 0);
	hear(parent);
}

static void free_objects_are_not_stranded_in_an_idle_process(void **state)
{
	slabd_cache *full = CREATE("full", .object_size = 64, .limit = 256);
	slabd_cache *roomy = CREATE("roomy", .object_size = 256, .reserve = 256);

	hear(spawn(fill_magazine_and_idle, full));
	assert_gives_out(full, 256);

	hear(spawn(fill_magazine_and_idle, roomy));
	for (int i = 0; i < 100; i++)
		acquire(roomy);
	assert_int_equal(count_of("roomy", "total_objects"), 256);
}

static void hold_until_told(void *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	tell(parent, 0);
	hear(parent);
	usleep(30000);
	REQUIRE(slabd_release(cache, object.handle) == 0);
	hear(parent);
}

static void ignore(int number)
{
}

static void a_wait_ends_with_a_release_a_timeout_or_a_signal(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1);
	struct child holder = spawn(hold_until_told, cache);
	struct slabd_object object;
	int64_t started;

	hear(holder);
	started = now_ms();
	FAILS(slabd_acquire_wait(cache, 50, &object), ETIMEDOUT, "limit of 1");
	assert_true(now_ms() - started >= 50);
	FAILS(slabd_acquire_wait(cache, 0, &object), ETIMEDOUT, "limit of 1");
	FAILS(slabd_acquire_wait(cache, -2, &object), EINVAL, "timeout");

	signal(SIGALRM, ignore);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 7000 }, { 0, 7000 } }, NULL);
	FAILS(slabd_acquire_wait(cache, -1, &object), EINTR, "signal");
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);

	tell(holder, 0);
	OK(slabd_acquire_wait(cache, -1, &object));
}

static void a_wait_for_growth_outlasts_the_request_timeout_but_not_a_signal(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	const int64_t started = now_ms();
	struct slabd_object object;

	kill(fixture.daemon, SIGSTOP);
	OK(slabd_set_timeout(fixture.link, 20));
	FAILS(slabd_acquire_wait(cache, 100, &object), ETIMEDOUT, "no free object in time");
	assert_true(now_ms() - started >= 100);

	signal(SIGALRM, ignore);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 50000 }, { 0, 50000 } }, NULL);
	FAILS(slabd_acquire_wait(cache, -1, &object), EINTR, "signal");
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

static _Atomic bool clashed;

static void *churn(void *cache)
{
	for (int round = 0; round < 3000; round++) {
		struct slabd_object objects[2];
		const uintptr_t mark = (uintptr_t)objects ^ (uintptr_t)getpid() << 48 ^ round;

		for (int i = 0; i < 2; i++) {
			REQUIRE(slabd_acquire_wait(cache, PATIENCE_MS, &objects[i]) == 0);
			*(volatile uintptr_t *)objects[i].data = mark + i;
		}
		if (round % 16 == 0)
			sched_yield();
		for (int i = 0; i < 2; i++)
			clashed |= *(volatile uintptr_t *)objects[i].data != mark + i;
		REQUIRE(slabd_release_bulk(cache, objects, 2) == 0);
	}
	return NULL;
}

static void churn_in_threads(void *cache)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		REQUIRE(pthread_create(&threads[i], NULL, churn, cache) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	REQUIRE(!clashed);
}

static void no_object_has_two_owners(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 30000, .limit = 13);
	struct child children[3];

	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		children[i] = spawn(churn_in_threads, cache);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		child_join(children[i]);
	assert_gives_out(cache, 13);
}

static pthread_barrier_t all_running;

static void *hold_one_with_the_rest(void *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	pthread_barrier_wait(&all_running);
	REQUIRE(slabd_release(cache, object.handle) == 0);
	return NULL;
}

static void more_threads_than_magazines_all_get_objects(void **state)
{
	static pthread_t threads[1100];
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1100, .prewarm = 1100);

	pthread_barrier_init(&all_running, NULL, ARRAY_SIZE(threads));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		REQUIRE(pthread_create(&threads[i], NULL, hold_one_with_the_rest, cache) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_gives_out(cache, 1100);
}

static void work_without_system_calls(void *cache)
{
	static struct slabd_object objects[2000];
	const slabd_peer self = peer_of(cache);
	uint64_t failures = 0, published;

	REQUIRE(slabd_acquire(cache, objects) == 0 && slabd_release(cache, objects->handle) == 0);
	forbid_system_calls();
	for (int round = 0; round < 100; round++) {
		failures += slabd_acquire_bulk(cache, objects, ARRAY_SIZE(objects)) != 0;
		failures += slabd_offer(cache, objects->handle, 1, self) != 0;
		failures += slabd_claim(cache, objects->handle, objects) != 0;
		failures += slabd_share(cache, objects[1].handle, 1, &self, 1) != 1;
		failures += slabd_borrow(cache, objects[1].handle, &objects[1]) != 0;
		failures += slabd_publish(cache, published = objects[2].handle, 1, 0) != 0;
		failures += slabd_borrow(cache, published, &objects[2]) != 0;
		failures += slabd_revoke(cache, published) != 0;
		failures += slabd_release_bulk(cache, objects, ARRAY_SIZE(objects)) != 0;
	}
	_exit(failures != 0);
}

static void a_warm_cache_needs_no_system_call(void **state)
{
	/* The sanitizers make calls of their own. */
	skip_if(SANITIZED, "sanitizer");
	child_join(
		spawn(work_without_system_calls, CREATE("c", .object_size = 256, .reserve = 2000)));
}

static void use_the_reserve_without_a_fault(void *cache)
{
	static struct slabd_object objects[4096];
	struct rusage before, after;
	slabd_cache *rehearsal;

	/* The first round faults in this process's own code and stack. */
	REQUIRE(slabd_cache_open(fixture.link, "rehearsal", &rehearsal) == 0 &&
		slabd_cache_prefault(cache) == 0);
	for (int round = 0; round < 2; round++) {
		slabd_cache *used = round ? cache : rehearsal;

		getrusage(RUSAGE_THREAD, &before);
		REQUIRE(slabd_acquire_bulk(used, objects, ARRAY_SIZE(objects)) == 0);
		for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
			memset(objects[i].data, 1, objects[i].size);
			REQUIRE(slabd_share(used, objects[i].handle, 1,
					    (slabd_peer[]){ peer_of(used) }, 1) == 1);
		}
		getrusage(RUSAGE_THREAD, &after);
		REQUIRE(round ? after.ru_minflt == before.ru_minflt
			      : after.ru_minflt > before.ru_minflt + 1000);
	}
}

static void a_prefaulted_reserve_needs_no_page_fault(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	FAILS(slabd_cache_prefault(CREATE("none", .object_size = 1)), EINVAL, "no reserve");
	CREATE("rehearsal", .object_size = 4096, .reserve = 4096);
	child_join(spawn(use_the_reserve_without_a_fault,
			 CREATE("c", .object_size = 4096, .reserve = 4096)));
}

static void bad_handles_are_refused_and_change_nothing(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 100000),
		    *other = cache_open("c");
	slabd_cache *foreign = CREATE("foreign", .object_size = 64);
	const slabd_handle stale = acquire(cache).handle;
	slabd_handle held;
	uint64_t seed = test_seed();
	int64_t resident;

	OK(slabd_release(cache, stale));
	FAILS(slabd_release(cache, stale), ESTALE, "already released");
	held = acquire(cache).handle;
	FAILS(slabd_release(cache, stale), ESTALE, "reused");
	FAILS(slabd_release(other, held), ESTALE, "another attachment holds it");
	FAILS(slabd_release(cache, acquire(foreign).handle), ESTALE, "not from this cache");
	FAILS(slabd_release(cache, 0), ESTALE, "out of range");
	FAILS(slabd_release(cache, UINT64_MAX), ESTALE, "out of range");

	resident = resident_bytes("c");
	for (int i = 0; i < 10000; i++) {
		const slabd_handle invented =
			random_next(&seed) << 32 | random_next(&seed) % 200000;
		struct slabd_object object;

		FAILS(slabd_release(cache, invented), ESTALE, "refuses");
		FAILS(slabd_offer(cache, invented, 0, SLABD_ANYONE), ESTALE, "refuses");
		FAILS(slabd_claim(cache, invented, &object), ESTALE, "refuses");
		FAILS(slabd_borrow(cache, invented, &object), ESTALE, "refuses");
		FAILS(slabd_revoke(cache, invented), ESTALE, "refuses");
	}
	assert_int_equal(count_of("c", "active_objects"), 1);
	OK(slabd_release(cache, held));
	OK(slabd_cache_shrink(fixture.link, "c"));
	EVENTUALLY(resident_bytes("c") < resident);
}

static void wild_handles_allocate_nothing(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 256, .limit = 1 << 20);
	int64_t resident;

	OK(slabd_release(cache, acquire(cache).handle));
	resident = resident_bytes("c");
	for (slabd_handle handle = 1 << 12; handle < 1 << 20; handle += 1 << 12) {
		FAILS(slabd_release(cache, handle), ESTALE, "not from this cache");
		FAILS(slabd_offer(cache, handle, 0, SLABD_ANYONE), ESTALE, "not from this cache");
	}
	assert_in_range(resident_bytes("c"), 0, resident + 4 * page_size());
}

static void a_handle_stays_stale_after_a_reap_a_destroy_and_a_restart(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1);
	const slabd_handle stale = acquire(cache).handle;
	struct slabd_object object;

	OK(slabd_release(cache, stale));
	OK(slabd_cache_shrink(fixture.link, "c"));
	FAILS(slabd_release(cache, stale), ESTALE, "reaped");
	object = acquire(cache);
	FAILS(slabd_release(cache, stale), ESTALE, "reused");

	FAILS(slabd_cache_destroy(fixture.link, "c"), EBUSY, "1 object in use");
	OK(slabd_release(cache, object.handle));
	OK(slabd_cache_destroy(fixture.link, "c"));
	FAILS(slabd_acquire(cache, &object), EIDRM, "destroyed");
	FAILS(slabd_release(cache, stale), ESTALE, "destroyed");

	for (int restarts = 0; restarts < 2; restarts++) {
		cache = CREATE("c", .object_size = 64, .limit = 1);
		acquire(cache);
		FAILS(slabd_release(cache, stale), ESTALE, "not from this cache");
		daemon_kill();
		daemon_start("", "");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_cache_grows_to_exactly_its_limit),
		TEST(objects_are_aligned_and_inside_the_range),
		TEST(a_reused_object_starts_like_a_new_one),
		TEST(bulk_acquire_is_all_or_nothing),
		TEST(try_acquire_asks_for_growth_and_does_not_wait),
		TEST(growth_starts_before_the_cache_runs_dry),
		TEST(free_objects_are_not_stranded_in_an_idle_process),
		TEST(a_wait_ends_with_a_release_a_timeout_or_a_signal),
		TEST(a_wait_for_growth_outlasts_the_request_timeout_but_not_a_signal),
		TICKING_TEST(no_object_has_two_owners, "2ms"),
		TEST(more_threads_than_magazines_all_get_objects),
		TICKING_TEST(a_warm_cache_needs_no_system_call, "5ms"),
		TEST(a_prefaulted_reserve_needs_no_page_fault),
		TEST(bad_handles_are_refused_and_change_nothing),
		TEST(wild_handles_allocate_nothing),
		TEST(a_handle_stays_stale_after_a_reap_a_destroy_and_a_restart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
