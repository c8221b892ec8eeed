/* Yielding: idle memory never stands in the way of another cache, or of the host. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "tests/support/queues.h"

#define BUDGET_OBJECTS 32
#define PSI_PERIOD_US 2000000

static struct slabd_object objects[4 * BUDGET_OBJECTS];

static void limit_memory(void)
{
	configure("[daemon]\nmemory = 33 MiB\nuser-memory = 33 MiB");
}

static slabd_cache *of_megabytes(const char *name)
{
	return CREATE(name, .object_size = MIB);
}

static void use_and_release(slabd_cache *cache, size_t count)
{
	OK(slabd_acquire_bulk(cache, objects, count));
	OK(slabd_release_bulk(cache, objects, count));
}

static size_t acquire_all_that_fit(slabd_cache *cache)
{
	size_t count = 0;
	int r;

	while ((r = slabd_acquire(cache, &objects[count])) == 0)
		count++;
	FAILS(r, ENOMEM, "budget");
	return count;
}

static void free_slabs_go_to_whichever_cache_needs_them(void **state)
{
	slabd_cache *caches[] = { of_megabytes("a"), of_megabytes("b") };

	limit_memory();
	for (int turn = 0; turn < 4; turn++) {
		assert_int_equal(acquire_all_that_fit(caches[turn % 2]), BUDGET_OBJECTS);
		FAILS(slabd_acquire(caches[!(turn % 2)], &objects[BUDGET_OBJECTS]), ENOMEM,
		      "budget");
		OK(slabd_release_bulk(caches[turn % 2], objects, BUDGET_OBJECTS));
	}
	assert_int_equal(count_of("a", "yields"), 2 * BUDGET_OBJECTS);
	assert_true(count_of("a", "declined_growths") > 0);
	assert_sound("a");
	assert_sound("b");
}

static void every_request_for_memory_makes_room(void **state)
{
	static const char *const requests[] = {
		"slabctl create new --size 1M --prewarm 20",
		"slabctl set c --prewarm 20",
		"slabctl create-queue c q --depth 1048576",
		"printf '[cache declared]\\nsize=1M\\nprewarm=20' >>$TEST_DIRECTORY/slabd.conf && slabctl reload",
	};
	static char prototype[64] = "first bytes";
	slabd_cache *idle = of_megabytes("idle");

	limit_memory();
	of_megabytes("c");
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		OK(slabd_release_bulk(idle, objects, acquire_all_that_fit(idle)));
		shell(0, "%s && { slabctl destroy-queue c q; true; }", requests[i]);
	}
	OK(slabd_release_bulk(idle, objects, acquire_all_that_fit(idle)));
	assert_string_equal(
		acquire(CREATE("copied", .object_size = MIB, .prewarm = 2, .prototype = prototype,
			       .prototype_size = sizeof(prototype)))
			.data,
		prototype);
}

static void the_longest_idle_gives_first_and_only_what_is_needed(void **state)
{
	slabd_cache *caches[] = { of_megabytes("a"), of_megabytes("b"), of_megabytes("c") };

	limit_memory();
	for (int i = 0; i < 3; i++)
		OK(slabd_call(fixture.link, "io.slabd.Grow",
			      (char *[]){ "{\"name\":\"a\",\"objects\":10}",
					  "{\"name\":\"b\",\"objects\":10}",
					  "{\"name\":\"c\",\"objects\":10}" }[i],
			      NULL));
	/* A refill says when it was by a clock that moves every few milliseconds. */
	for (int i = 0; i < 3; i++, usleep(20000))
		use_and_release(caches[(i + 1) % 3], 2);

	CREATE("new", .object_size = MIB, .prewarm = 15);
	assert_int_equal(count_of("b", "total_objects"), 0);
	assert_int_equal(count_of("c", "total_objects"), 7);
	assert_int_equal(count_of("a", "total_objects"), 10);
}

static void a_reserve_a_pinned_cache_and_a_hopeless_request_take_nothing(void **state)
{
	slabd_cache *unused;

	limit_memory();
	CREATE("reserved", .object_size = MIB, .reserve = 10, .prewarm = 15);
	CREATE("pinned", .object_size = MIB, .prewarm = 10, .flags = SLABD_CACHE_NO_REAP);
	FAILS(slabd_cache_create(fixture.link, "huge",
				 OPTIONS_OF(.object_size = MIB, .prewarm = 20), &unused),
	      ENOMEM, "budget");
	assert_int_equal(count_of("reserved", "total_objects"), 15);

	assert_int_equal(acquire_all_that_fit(of_megabytes("c")), BUDGET_OBJECTS - 20);
	assert_int_equal(count_of("reserved", "total_objects"), 10);
	assert_int_equal(count_of("pinned", "total_objects"), 10);
}

static void growth_ahead_takes_from_nobody(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .prewarm = 16);

	limit_memory();
	CREATE("idle", .object_size = MIB, .prewarm = 16);
	for (int i = 0; i < 16; i++)
		acquire(cache);
	EVENTUALLY(count_of("c", "declined_growths"));
	assert_int_equal(count_of("idle", "total_objects"), 16);
	acquire(cache);
	assert_int_equal(count_of("idle", "total_objects"), 15);
}

static void cycle_through_16(void *unused)
{
	slabd_cache *cache;

	become(NOBODY, 0);
	REQUIRE(slabd_cache_create(fixture.link, "busy",
				   OPTIONS_OF(.object_size = MIB, .limit = 16), &cache) == 0);
	for (int round = 0; !round || recv(parent.channel, &(char){ 0 }, 1, MSG_DONTWAIT) < 0;
	     round++) {
		REQUIRE(slabd_acquire_bulk(cache, objects, 16) == 0);
		REQUIRE(slabd_release_bulk(cache, objects, 16) == 0);
		if (!round)
			tell(parent, 0);
		usleep(1000);
	}
}

static void another_users_slabs_go_only_once_they_are_idle(void **state)
{
	slabd_cache *greedy = of_megabytes("greedy");
	struct child busy;

	need_root();
	limit_memory();
	busy = spawn(cycle_through_16, NULL);
	hear(busy);
	assert_int_equal(acquire_all_that_fit(greedy), BUDGET_OBJECTS - 16);
	assert_int_equal(count_of("busy", "reaps"), 0);
	tell(busy, 0);
	child_join(busy);
	assert_int_equal(acquire_all_that_fit(greedy), 16);
}

static void a_cache_that_had_to_grow_again_is_left_alone_for_a_tick(void **state)
{
	slabd_cache *greedy = of_megabytes("greedy"), *periodic;

	need_root();
	limit_memory();
	periodic = CREATE("periodic", .object_size = MIB, .limit = 16, .owner = NOBODY);
	use_and_release(periodic, 16);
	assert_int_equal(acquire_all_that_fit(greedy), BUDGET_OBJECTS);
	OK(slabd_release_bulk(greedy, objects, BUDGET_OBJECTS));
	use_and_release(periodic, 16);
	assert_int_equal(acquire_all_that_fit(greedy), BUDGET_OBJECTS - 16);
}

static void a_users_own_budget_is_not_met_from_anothers_caches(void **state)
{
	need_root();
	configure("[daemon]\nuser-memory = 33 MiB");
	CREATE("theirs", .object_size = MIB, .prewarm = 20, .owner = NOBODY);
	CREATE("ours", .object_size = MIB, .prewarm = 20);
	assert_int_equal(acquire_all_that_fit(of_megabytes("c")), BUDGET_OBJECTS);
	assert_int_equal(count_of("theirs", "total_objects"), 20);
}

static void restart_with(const char *prefix)
{
	daemon_stop();
	daemon_start(prefix, "--reap-interval 1h");
}

static void assert_pressure_was_shown(const char *cause)
{
	assert_contains(shell(0, "slabctl metrics"), "\nslabd_memory_pressure 1\n");
	assert_contains(shell(0, "slabctl metrics"), "\nslabd_memory_pressure_episodes_total 1\n");
	assert_contains(shell(0, "cat $TEST_DIRECTORY/log"), cause);
}

static void pressure_from_systemd_shrinks_and_holds_growth_ahead_back(void **state)
{
	AUTO_CLOSE int monitor = -1;
	json_auto_t *first = NULL, *second = NULL;
	slabd_cache *cache;

	restart_with("mkfifo $TEST_DIRECTORY/psi; MEMORY_PRESSURE_WATCH=$TEST_DIRECTORY/psi");
	cache = CREATE("c", .object_size = MIB, .prewarm = 20, .reserve = 2);
	monitor = raw_connect();
	raw_send(monitor, "{\"method\":\"io.slabd.Monitor\",\"more\":true}");
	json_decref(raw_receive(monitor, NULL));

	shell(0, "echo >$TEST_DIRECTORY/psi");
	first = raw_receive_next(monitor);
	second = raw_receive_next(monitor);
	assert_string_equal(field_string(json_object_get(first, "parameters"), "event"),
			    "pressure");
	assert_string_equal(field_string(json_object_get(second, "parameters"), "event"), "yield");
	assert_int_equal(resident_bytes("c") / MIB, 2);
	assert_pressure_was_shown("memory pressure (MEMORY_PRESSURE_WATCH)");

	for (int i = 0; i < 10; i++)
		acquire(cache);
	assert_int_equal(count_of("c", "total_objects"), 10);
}

static void a_socket_is_sent_the_bytes_and_may_hang_up(void **state)
{
	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { AF_UNIX };
	char bytes[16] = "";
	int manager;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/psi", fixture.directory);
	assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)) |
				 listen(listener, 1),
			 0);
	restart_with(
		"MEMORY_PRESSURE_WATCH=$TEST_DIRECTORY/psi MEMORY_PRESSURE_WRITE=c29tZSAxIDIA");
	manager = accept(listener, NULL, NULL);
	assert_int_equal(read(manager, bytes, sizeof(bytes)), sizeof("some 1 2"));
	assert_string_equal(bytes, "some 1 2");

	CREATE("c", .object_size = MIB, .prewarm = 4);
	assert_int_equal(write(manager, "", 1), 1);
	EVENTUALLY(count_of("c", "total_objects") == 0);
	close(manager);
	EVENTUALLY(strstr(shell(0, "cat $TEST_DIRECTORY/log"), "no longer watching"));
}

static long host_stalled_us(void)
{
	return strtol(shell(0, "grep -so -m1 '[0-9]*$' /proc/pressure/memory || :"), NULL, 10);
}

/* To read back a page that was in use when it was evicted counts as a stall, of microseconds. */
static void stall_briefly(void)
{
	char path[] = "/var/tmp/slabd-test-XXXXXX";
	AUTO_CLOSE int fd = mkstemp(path);
	volatile char *page;

	assert_true(unlink(path) == 0 && write(fd, "a", 1) == 1 && fsync(fd) == 0);
	page = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
	for (int i = 0; i < 20; i++) {
		assert_int_equal(*page, 'a');
		madvise((void *)page, 1, MADV_COLD);
		madvise((void *)page, 1, MADV_PAGEOUT);
	}
	munmap((void *)page, 1);
}

static bool pressure_has_been_seen(void)
{
	return !strstr(shell(0, "slabctl metrics"), "\nslabd_memory_pressure_episodes_total 0\n");
}

static void restart_with_a_trigger(long threshold_us)
{
	char prefix[256];

	snprintf(prefix, sizeof(prefix),
		 "MEMORY_PRESSURE_WATCH=/proc/pressure/memory "
		 "MEMORY_PRESSURE_WRITE=$(printf 'some %ld 2000000\\0' | base64)",
		 threshold_us);
	restart_with(prefix);
	skip_if(strstr(shell(0, "cat $TEST_DIRECTORY/log"), "cannot watch"), "PSI");
}

/* Some kernels count the stalls since boot against a new trigger, and fire it at the next one. */
static void only_stalls_that_reach_the_threshold_are_pressure(void **state)
{
	const long at_start = host_stalled_us();
	long before, threshold_us;

	/* Even on a host that has just booted, the past must outweigh the threshold. */
	for (int i = 0; i < 20; i++)
		stall_briefly();
	before = host_stalled_us();
	skip_if(before == at_start, "PSI");
	threshold_us = MIN(before / 2 + 1, 100000);

	restart_with_a_trigger(threshold_us);
	/* The kernel does not fire a trigger in every period in which it could. */
	for (int period = 0; period < 3; period++) {
		stall_briefly();
		usleep(PSI_PERIOD_US + 200000);
	}
	assert_true(!pressure_has_been_seen() || host_stalled_us() - before >= threshold_us);

	restart_with_a_trigger(1);
	EVENTUALLY((stall_briefly(), usleep(50000), pressure_has_been_seen()));
}

static void pretend_available(int mib)
{
	shell(0, "printf 'MemAvailable: %%12d kB\\n' %d 1<>$TEST_DIRECTORY/meminfo", mib * 1024);
}

/* The daemon gets a /proc/meminfo of ours. Growth leaves a host at most 256 MiB. */
static void a_full_host_gets_free_slabs_back_and_refuses_growth(void **state)
{
	slabd_cache *cache;

	need_root();
	pretend_available(1000);
	restart_with(
		"MEMORY_PRESSURE_WATCH= exec unshare -m sh -c 'mount --bind $TEST_DIRECTORY/meminfo /proc/meminfo; shift; exec \"$@\"' sh");
	FAILS(slabd_cache_create(fixture.link, "c", OPTIONS_OF(.object_size = MIB, .prewarm = 1000),
				 &cache),
	      ENOMEM, "host");
	cache = CREATE("c", .object_size = MIB, .prewarm = 20);
	acquire(cache);

	pretend_available(1);
	EVENTUALLY(count_of("c", "total_objects") == 1);
	assert_pressure_was_shown("has little left");
	FAILS(slabd_acquire(cache, objects), ENOMEM, "host");
	pretend_available(1000);
	EVENTUALLY(slabd_acquire(cache, objects) == 0);
}

static void growth_waits_for_a_cache_that_is_being_destroyed(void **state)
{
	configure("[daemon]\nmemory = 100 MiB");
	for (int round = 0; round < 8; round++) {
		char name[16];
		slabd_cache *job;

		snprintf(name, sizeof(name), "job%d", round);
		job = CREATE(name, .object_size = 64 * MIB, .limit = 1,
			     .flags = SLABD_CACHE_TEMPORARY);
		acquire(job);
		cache_close(job);
	}
}

/* The daemon gets a cgroup of ours. */
static void a_cgroups_lower_limit_counts_and_its_dentries_are_spare(void **state)
{
	need_root();
	shell(0,
	      "cd $TEST_DIRECTORY; mkdir cgroup; cd cgroup; echo max >memory.max; echo $((64 << 20)) >memory.high; "
	      "echo $((60 << 20)) >memory.current; echo slab_reclaimable $((30 << 20)) >memory.stat");
	restart_with(
		"exec unshare -m sh -c 'mount --bind $TEST_DIRECTORY/cgroup /sys/fs/cgroup; shift; exec \"$@\"' sh");
	shell(0, "slabctl --json metrics | jq -e '.memory.spare_bytes == 34 * 1024 * 1024'");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(free_slabs_go_to_whichever_cache_needs_them),
		TEST(every_request_for_memory_makes_room),
		TEST(the_longest_idle_gives_first_and_only_what_is_needed),
		TEST(a_reserve_a_pinned_cache_and_a_hopeless_request_take_nothing),
		TEST(growth_ahead_takes_from_nobody),
		TEST(another_users_slabs_go_only_once_they_are_idle),
		TEST(a_cache_that_had_to_grow_again_is_left_alone_for_a_tick),
		TEST(a_users_own_budget_is_not_met_from_anothers_caches),
		TEST(pressure_from_systemd_shrinks_and_holds_growth_ahead_back),
		TEST(a_socket_is_sent_the_bytes_and_may_hang_up),
		TEST(only_stalls_that_reach_the_threshold_are_pressure),
		TEST(a_full_host_gets_free_slabs_back_and_refuses_growth),
		TEST(growth_waits_for_a_cache_that_is_being_destroyed),
		TEST(a_cgroups_lower_limit_counts_and_its_dentries_are_spare),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
