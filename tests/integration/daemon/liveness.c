/* Crash-safe and stall-safe: whose objects are reclaimed, and whose are not. */
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/support/support.h"

static struct slabd_object take_and_mark(slabd_cache *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	memcpy(object.data, "mine", 5);
	return object;
}

static void hold_and_check(void *cache)
{
	const struct slabd_object object = take_and_mark(cache);

	tell(parent, peer_of(cache));
	hear(parent);
	REQUIRE(strcmp(object.data, "mine") == 0 && slabd_release(cache, object.handle) == 0);
}

static void a_killed_client_loses_what_it_held_or_was_addressed(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 2);
	struct child holder = spawn(hold_and_check, cache);
	const slabd_peer peer = hear(holder);
	struct slabd_object objects[2];

	OK(slabd_offer(cache, acquire(cache).handle, 0, peer));
	child_kill(holder);
	OK(slabd_acquire_wait(cache, PATIENCE_MS, &objects[0]));
	OK(slabd_acquire_wait(cache, PATIENCE_MS, &objects[1]));
	FAILS(slabd_offer(cache, objects[0].handle, 0, peer), ESRCH, "not attached");
	EVENTUALLY(count_of("c", "reclaims") == 2);
}

static void acquire_when_told(void *cache)
{
	while (hear(parent)) {
		REQUIRE(slabd_acquire_wait(cache, PATIENCE_MS, &(struct slabd_object){ 0 }) == 0);
		tell(parent, 0);
	}
}

static void a_sweep_spares_the_neighbours_of_the_dead(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .prewarm = 7, .limit = 7);
	struct child child = spawn(acquire_when_told, cache);
	struct slabd_object mine[3];

	/* At this limit a magazine takes one object at a time, so the two owners alternate. */
	for (int i = 0; i < 7; i++) {
		if (i % 2) {
			mine[i / 2] = acquire(cache);
		} else {
			tell(child, 1);
			hear(child);
		}
	}
	child_kill(child);
	EVENTUALLY(count_of("c", "reclaims") == 4);
	assert_int_equal(__builtin_popcount(cache_view(cache)->hints[0][0]), 4);
	assert_gives_out(cache, 4);
	OK(slabd_release_bulk(cache, mine, 3));
}

static void offer_and_die(void *cache)
{
	const slabd_handle handle = take_and_mark(cache).handle;

	take_and_mark(cache);
	REQUIRE(slabd_offer(cache, handle, 5, hear(parent)) == 0);
	tell(parent, handle);
}

static void an_offer_outlives_its_sender(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct child sender = spawn(offer_and_die, cache);
	struct slabd_object object;

	tell(sender, peer_of(cache));
	EVENTUALLY(count_of("c", "reclaims") == 1);
	OK(slabd_claim(cache, hear(sender), &object));
	assert_string_equal(object.data, "mine");
}

static void a_client_stopped_for_seconds_keeps_its_objects(void **state)
{
	slabd_cache *cache =
		CREATE("c", .object_size = 64 * KIB, .limit = 4, .offer_timeout_ms = 10);
	struct child holder = spawn(hold_and_check, cache);

	hear(holder);
	child_stop(holder);
	for (int64_t end = now_ms() + 3000; now_ms() < end; usleep(30000))
		assert_gives_out(cache, 3);
	kill(holder.pid, SIGCONT);
	tell(holder, 0);
	child_join(holder);
}

static void hold_and_fork(void *cache)
{
	take_and_mark(cache);
	/* No fork handler runs, so the kernel alone must keep the mapping from the child. */
	if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
		/* Lives until the test hangs up. */
		tell(parent, syscall(SYS_getpid));
		poll(&(struct pollfd){ .fd = parent.channel }, 1, 3 * PATIENCE_MS);
		_exit(0);
	}
	if (hear(parent))
		execlp("sleep", "sleep", "100", NULL);
	raise(SIGKILL);
}

static void death_or_exec_ends_ownership_though_a_forked_child_lives(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);

	for (int exec = 0; exec < 2; exec++) {
		struct child holder = spawn(hold_and_fork, cache);
		const pid_t grandchild = (pid_t)hear(holder);

		assert_int_equal(count_of("c", "active_objects"), 1);
		tell(holder, exec);
		EVENTUALLY(count_of("c", "active_objects") == 0);
		assert_int_equal(kill(grandchild, 0), 0);
	}
}

static void hold_and_close_everything(void *cache)
{
	const struct slabd_object object = take_and_mark(cache);
	int ends[2];

	REQUIRE(dup2(parent.channel, 3) == 3 && syscall(SYS_close_range, 4, ~0U, 0) == 0);
	parent.channel = 3;
	/* Whatever number the library's socket had is now ours. */
	for (int i = 0; i < 20; i++)
		REQUIRE(pipe(ends) == 0);
	REQUIRE(slabd_cache_shrink(fixture.link, "c") == 0);
	for (int fd = 4; fd < 44; fd += 2)
		REQUIRE(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 0);
	REQUIRE(slabd_release(cache, object.handle) == 0);
}

static void closing_every_descriptor_loses_nothing(void **state)
{
	child_join(spawn(hold_and_close_everything, CREATE("c", .object_size = 64)));
}

static struct slabd_object parents_object;

static void use_inherited_cache(void *cache)
{
	struct slabd_object own;

	REQUIRE(strcmp(parents_object.data, "mine") == 0);
	memcpy(parents_object.data, "lost", 5);
	REQUIRE(slabd_release(cache, parents_object.handle) == -ESTALE);
	own = take_and_mark(cache);
	REQUIRE((uint32_t)own.handle != (uint32_t)parents_object.handle);
	REQUIRE(strcmp(parents_object.data, "lost") == 0);
	tell(parent, peer_of(cache));
	slabd_cache_close(cache);
	slabd_disconnect(fixture.link);
	REQUIRE(count_cache_mappings(getpid()) == 0);
}

static void a_child_reads_its_parents_objects_and_gets_its_own(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct child child;

#ifdef __SANITIZE_THREAD__
	/* Its fork handler runs first, and puts a stack where the view would go. */
	skip_if(true, "sanitizer");
#endif
	parents_object = take_and_mark(cache);
	child = spawn(use_inherited_cache, cache);
	assert_int_not_equal(hear(child), peer_of(cache));
	child_join(child);
	assert_string_equal(parents_object.data, "mine");
	assert_int_equal(count_of("c", "active_objects"), 1);
	OK(slabd_release(cache, parents_object.handle));
}

static char *squatted;

static void squat(void)
{
	if (squatted && mmap(squatted, 1, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == squatted)
		*squatted = 42;
}

/* Early, so that it runs before the library's handler. */
static __attribute__((constructor)) void install_squatter(void)
{
	pthread_atfork(NULL, NULL, squat);
}

static void expect_the_squatter_unharmed(void *cache)
{
	take_and_mark(cache);
	slabd_cache_close(cache);
	REQUIRE(*squatted == 42);
}

static void what_another_fork_handler_maps_in_the_childs_hole_is_left_alone(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct child child;

	/* A sanitizer's own handler may have been there first. */
	skip_if(SANITIZED, "sanitizer");
	squatted = acquire(cache).data;
	child = spawn(expect_the_squatter_unharmed, cache);
	squatted = NULL;
	child_join(child);
}

static void expect_the_cache_gone(void *cache)
{
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == -EIDRM);
}

static void a_child_does_not_attach_to_a_namesake(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);

	OK(slabd_cache_destroy(fixture.link, "c"));
	CREATE("c", .object_size = 8);
	child_join(spawn(expect_the_cache_gone, cache));
}

static void clients_go_on_while_the_daemon_is_away(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64 * KIB, .prewarm = 2);
	struct slabd_object objects[3];

	daemon_stop();
	OK(slabd_acquire_bulk(cache, objects, 2));
	OK(slabd_set_timeout(fixture.link, 50));
	FAILS(slabd_acquire(cache, &objects[2]), ETIMEDOUT, "cannot reach");

	OK(slabd_set_timeout(fixture.link, PATIENCE_MS));
	daemon_start("", "");
	FAILS(slabd_acquire(cache, &objects[2]), EIDRM, "lost");
	OK(slabd_release_bulk(cache, objects, 2));
	OK(slabd_acquire_bulk(cache, objects, 2));
}

static void attach_with_memory_locked(void *unused)
{
	slabd_cache *cache;

	if (geteuid() == 0)
		become(NOBODY, 0);
	REQUIRE(mlockall(MCL_FUTURE) == 0);
	REQUIRE(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }) == 0);
	REQUIRE(slabd_cache_open(fixture.link, "c", &cache) == 0);
	hold_and_check(cache);
}

static void an_unprivileged_client_under_mlockall_populates_only_what_it_uses(void **state)
{
	struct child child;

	/* The sanitizers turn mlockall() into nothing. */
	skip_if(SANITIZED, "sanitizer");
	CREATE("c", .object_size = 4096, .mode = 0666);
	child = spawn(attach_with_memory_locked, NULL);
	hear(child);
	assert_in_range(resident_bytes("c"), 4096, 256 * KIB);
	tell(child, 0);
	child_join(child);
}

static void nothing_leaks_in_either_program(void **state)
{
	int ours, theirs;

	OK(slabd_cache_shrink(fixture.link, NULL));
	ours = count_descriptors(getpid());
	theirs = count_descriptors(fixture.daemon);
	for (int i = 0; i < 30; i++) {
		slabd_cache *cache =
			CREATE("c", .object_size = 100, .prototype = "x", .prototype_size = 1);
		struct child holder = spawn(hold_and_check, cache);

		assert_true(count_cache_mappings(getpid()) > 0);
		FAILS(slabd_cache_create(fixture.link, "c",
					 OPTIONS_OF(.prototype = "y", .prototype_size = 1), &cache),
		      EEXIST, "another prototype");
		acquire(cache);
		hear(holder);
		child_kill(holder);
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
	assert_int_equal(count_descriptors(getpid()), ours);
	assert_int_equal(count_cache_mappings(getpid()), 0);
	EVENTUALLY(count_descriptors(fixture.daemon) <= theirs);
	EVENTUALLY(count_cache_mappings(fixture.daemon) == 0);
}

/* Beyond the first few, attachments are watched through tokens. */
static void each_death_in_a_crowd_is_noticed(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct child crowd[48];

	for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
		crowd[i] = spawn(hold_one, cache);
		hear(crowd[i]);
	}
	assert_contains(shell(0, "cat /proc/%d/maps", crowd[ARRAY_SIZE(crowd) - 1].pid),
			"slabd-token");
	for (int64_t alive = ARRAY_SIZE(crowd); alive;) {
		child_kill(crowd[--alive]);
		EVENTUALLY(count_of("c", "active_objects") == alive);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_killed_client_loses_what_it_held_or_was_addressed),
		TEST(a_sweep_spares_the_neighbours_of_the_dead),
		TEST(an_offer_outlives_its_sender),
		TICKING_TEST(a_client_stopped_for_seconds_keeps_its_objects, "10ms"),
		TEST(death_or_exec_ends_ownership_though_a_forked_child_lives),
		TEST(closing_every_descriptor_loses_nothing),
		TEST(a_child_reads_its_parents_objects_and_gets_its_own),
		TEST(what_another_fork_handler_maps_in_the_childs_hole_is_left_alone),
		TEST(a_child_does_not_attach_to_a_namesake),
		TEST(clients_go_on_while_the_daemon_is_away),
		TEST(an_unprivileged_client_under_mlockall_populates_only_what_it_uses),
		TEST(nothing_leaks_in_either_program),
		TEST(each_death_in_a_crowd_is_noticed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
