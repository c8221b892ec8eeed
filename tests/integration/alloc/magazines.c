/* What a thread keeps is still everybody's, with membarrier() and without it. */
#include <pthread.h>
#include <slabd-inline.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "proto/shm/cache/claims.h"
#include "tests/support/queues.h"

#define LIMIT 64
#define ROUNDS (SANITIZED ? 20000 : 300000)

static struct slabd_object objects[LIMIT];

static void keep_and_idle(void *cache)
{
	REQUIRE(slabd_acquire_bulk(cache, objects, 10) == 0 &&
		slabd_release_bulk(cache, objects, 10) == 0);
	tell(parent, objects->handle);
	hear(parent);
	REQUIRE(slabd_release(cache, objects->handle) == -ESTALE);
	REQUIRE(slabd_acquire_inline(cache, objects) == 0);
	memset(objects->data, 1, objects->size);
}

/* Three processes keep objects. One of them is then stopped, and one killed. */
static void start_keepers(slabd_cache *cache, struct child keepers[3])
{
	for (int i = 0; i < 3; i++) {
		keepers[i] = spawn(keep_and_idle, cache);
		assert_false(word_is_available(
			cache_view(cache)->words[handle_index(hear(keepers[i]))]));
	}
	child_stop(keepers[1]);
	assert_int_equal(count_of("c", "active_objects"), 0);
	assert_string_equal(
		shell(0, "slabctl holders c --json | jq -cj '[.holders[].held] | unique'"), "[0]");
}

static void end_keepers(struct child keepers[3])
{
	for (int i = 0; i < 2; i++) {
		kill(keepers[i].pid, SIGCONT);
		tell(keepers[i], 0);
		child_join(keepers[i]);
	}
	assert_sound("c");
}

static void what_the_stopped_idle_and_dead_keep_is_found_and_reaped(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = LIMIT, .prewarm = LIMIT);
	struct child keepers[3];

	start_keepers(cache, keepers);
	kill(fixture.daemon, SIGSTOP);
	child_kill(keepers[2]);
	assert_gives_out(cache, LIMIT);
	kill(fixture.daemon, SIGCONT);
	end_keepers(keepers);

	start_keepers(cache, keepers);
	child_kill(keepers[2]);
	assert_sound("c");
	OK(slabd_cache_shrink(fixture.link, "c"));
	assert_int_equal(count_of("c", "slabs"), 0);
	end_keepers(keepers);
}

static void a_kept_object_has_no_handle(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	const struct slabd_object object = acquire(cache);
	slabd_handle handle;

	OK(slabd_release(cache, object.handle));
	FAILS(slabd_handle_of(cache, object.data, &handle), ESTALE, "no object");
	FAILS(slabd_release(cache, object.handle), ESTALE, "already released");
	FAILS(slabd_release(cache, object.handle + SLABD_GENERATION_3), ESTALE, NULL);
}

static void take_all_without_barriers(void *late)
{
	slabd_cache *cache;

	if (!late)
		refuse_system_call(SYS_membarrier);
	REQUIRE(slabd_cache_open(fixture.link, "c", &cache) == 0);
	if (late)
		refuse_system_call(SYS_membarrier);
	tell(parent, 0);
	hear(parent);
	for (int i = 0; i < LIMIT; i++)
		REQUIRE(slabd_acquire(cache, &objects[i]) == 0);
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == -ENOSPC);
}

static void one_that_is_refused_membarrier_still_gets_every_object(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = LIMIT, .prewarm = LIMIT);

	for (int late = 0; late < 2; late++) {
		struct child child;

		/* It is unfenced again, once the last such process has gone. */
		OK(slabd_cache_shrink(fixture.link, "c"));
		assert_gives_out(cache, LIMIT);
		OK(slabd_release(cache, acquire(cache).handle));
		assert_non_null(slabd_thread_of_3(cache)->plain.acquires_from);
		hear(child = spawn(take_all_without_barriers, late ? cache : NULL));
		OK(slabd_release(cache, acquire(cache).handle));
		/* One that was refused from the start needs no daemon for it. */
		kill(fixture.daemon, late ? SIGCONT : SIGSTOP);
		tell(child, 0);
		child_join(child);
		kill(fixture.daemon, SIGCONT);
		assert_sound("c");
	}
}

static _Atomic uint64_t *rounds;

/* Each writes its handle into what it holds, so a second owner shows. */
static void fight_for_objects(void *cache)
{
	for (uint64_t seed = getpid(); (*rounds)++ < ROUNDS;) {
		const size_t wanted = 1 + random_next(&seed) % 12;
		size_t count = 0;

		for (; count < wanted && slabd_acquire_inline(cache, &objects[count]) == 0; count++)
			*(volatile slabd_handle *)objects[count].data = objects[count].handle;
		while (count--) {
			REQUIRE(*(volatile slabd_handle *)objects[count].data ==
				objects[count].handle);
			REQUIRE(slabd_release_inline(cache, objects[count].handle) == 0);
		}
	}
}

static void fight(void)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 16, .reserve = 16);
	struct child children[3];

	rounds = mmap(NULL, sizeof(*rounds), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		children[i] = spawn(fight_for_objects, cache);
	for (size_t i = 0; i < ARRAY_SIZE(children); i++)
		child_join(children[i]);
	assert_sound("c");
	assert_true(count_of("c", "scans") > 0);
	assert_gives_out(cache, 16);
	munmap((void *)rounds, sizeof(*rounds));
}

static void recalls_on_real_cpus_give_no_object_two_owners(void **state)
{
	fight();
}

static void *use_a_magazine(void *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0 && slabd_release(cache, object.handle) == 0);
	tell(parent, 0);
	pause();
	return NULL;
}

static void start_threads(void *cache)
{
	for (int i = 0; i < 100; i++)
		REQUIRE(pthread_create(&(pthread_t){ 0 }, NULL, use_a_magazine, cache) == 0);
	pause();
}

static void the_magazines_of_the_dead_go_back_to_the_kernel(void **state)
{
	const struct child child = spawn(start_threads, CREATE("c", .object_size = 8));

	for (int i = 0; i < 100; i++)
		hear(child);
	assert_true(resident_bytes("c") > 400 * (int64_t)KIB);
	child_kill(child);
	EVENTUALLY(resident_bytes("c") < 100 * (int64_t)KIB);
}

static void threads_go_on_when_every_magazine_is_claimed(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 8, .limit = LIMIT);
	const struct view *view = cache_view(cache);
	int claims = 0;

	while (claim_add(view, claim_make(slot_of(peer_of(cache)), 0, 0)) >= 0)
		claims++;
	assert_int_equal(claims, 4096);
	assert_gives_out(cache, LIMIT);
	assert_null(slabd_thread_of_3(cache)->plain.magazine);
	while (claim_add(view, claim_make(slot_of(peer_of(cache)), 1, 1)) >= 0)
		claims++;
	assert_int_equal(claims, 4096 + 2048);
	FAILS(slabd_cache_reserve(cache, 8, 1), EDQUOT, "6144 reserves and magazines");
}

/* It comes last, since the filter lasts. The daemon inherits it. */
static void all_works_where_nobody_may_call_membarrier(void **state)
{
	daemon_stop();
	refuse_system_call(SYS_membarrier);
	daemon_start("", "--reap-interval 1ms");
	fight();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(what_the_stopped_idle_and_dead_keep_is_found_and_reaped),
		TEST(a_kept_object_has_no_handle),
		TEST(one_that_is_refused_membarrier_still_gets_every_object),
		TICKING_TEST(recalls_on_real_cpus_give_no_object_two_owners, "1ms"),
		TICKING_TEST(the_magazines_of_the_dead_go_back_to_the_kernel, "200ms"),
		TEST(threads_go_on_when_every_magazine_is_claimed),
		TEST(all_works_where_nobody_may_call_membarrier),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
