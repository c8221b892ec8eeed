/* How size classes and waiters share a cache: turns, reserves, and the descriptor to wait on. */
#include <math.h>
#include <poll.h>
#include <slabd-inline.h>
#include <sys/resource.h>

#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *queue;
static struct slabd_object object;

static void create(void)
{
	cache = CREATE("c", .object_size = 4 * MIB, .min_object_size = 64, .limit_bytes = 8 * MIB);
}

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ fd, POLLIN }, 1, timeout_ms) == 1;
}

static void send_for_ever(void *size)
{
	for (;;)
		REQUIRE(slabd_acquire_size_wait(cache, *(size_t *)size, -1, &object) == 0 &&
			slabd_send(queue, object.handle, 1, -1) == 0);
}

static void receive_slowly(void *pause_us)
{
	for (struct slabd_message message;; usleep(*(int *)pause_us))
		REQUIRE(slabd_receive(queue, -1, &message) == 0 &&
			slabd_release(cache, message.object.handle) == 0);
}

static void a_large_waiter_is_served_behind_a_stream_of_smaller_objects(void **state)
{
	static struct {
		size_t size;
		int pause_us;
	} streams[] = { { 200000, 1000 }, { 4096, 100 }, { MIB, 100000 } };

	create();
	queue = QUEUE(cache, "q", .depth = 4096);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		const struct child sender = spawn(send_for_ever, &streams[i].size);
		struct child receiver;
		int fd;

		wait_until_asleep(sender);
		receiver = spawn(receive_slowly, &streams[i].pause_us);
		if (i) {
			OK(slabd_acquire_size_wait(cache, 3 * MIB, PATIENCE_MS, &object));
		} else {
			fd = slabd_cache_fd(cache);
			EVENTUALLY(is_readable(fd, PATIENCE_MS) &&
				   slabd_acquire_size_wait(cache, 3 * MIB, 0, &object) == 0);
		}
		OK(slabd_release(cache, object.handle));
		child_kill(sender);
		EVENTUALLY(count_of("c", "active_objects") == 0);
		child_kill(receiver);
	}
}

static void wait_for_the_largest(void *unused)
{
	REQUIRE(slabd_acquire_size_wait(cache, 4 * MIB, -1, &object) == 0);
}

/* This process must acquire many more before it can release what the waiter needs. */
static void a_waiter_that_cannot_be_served_or_is_stopped_blocks_nobody(void **state)
{
	struct slabd_object held[5];
	struct child waiter;

	create();
	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		OK(slabd_acquire_size(cache, MIB, &held[i]));
	waiter = spawn(wait_for_the_largest, NULL);
	wait_until_asleep(waiter);
	for (int round = 0; round < 100; round++, usleep(1000)) {
		OK(slabd_acquire_size_wait(cache, MIB, -1, &object));
		OK(slabd_release(cache, object.handle));
		if (round == 60)
			child_stop(waiter);
	}
	kill(waiter.pid, SIGCONT);
	OK(slabd_release_bulk(cache, held, ARRAY_SIZE(held)));
	child_join(waiter);
}

static void mixed_sizes_keep_little_more_than_what_is_live(void **state)
{
	struct slabd_object ring[8] = { 0 };
	uint64_t seed = test_seed(), live = 0;

	cache = CREATE("c", .object_size = 8 * MIB, .min_object_size = 64);
	/* The size drifts up, so that each class is busy in its turn. */
	for (int i = 0; i < 200; i++) {
		struct slabd_object *oldest = &ring[i % 8];

		live -= oldest->size;
		if (oldest->handle)
			OK(slabd_release(cache, oldest->handle));
		OK(slabd_acquire_size(cache,
				      (size_t)(MIB * pow(8, i / 200.0)) - random_next(&seed) % 4096,
				      oldest));
		live += oldest->size;
	}
	EVENTUALLY(resident_bytes("c") < 2 * (int64_t)live);
}

static void a_free_object_of_a_somewhat_larger_class_spares_growth(void **state)
{
	slabd_handle handle;

	create();
	OK(slabd_acquire_size(cache, MIB, &object));
	OK(slabd_release(cache, object.handle));
	OK(slabd_acquire_size(cache, 600 * KIB, &object));
	assert_int_equal(object.size, 600 * KIB);
	assert_int_equal(count_of("c", "grows"), 1);
	OK(slabd_handle_of(cache, object.data, &handle));
	OK(slabd_release(cache, handle));
	OK(slabd_acquire_size(cache, 500 * KIB, &object));
	assert_int_equal(count_of("c", "grows"), 2);
}

static long page_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt;
}

static int64_t objects_after_a_shrink(void)
{
	OK(slabd_cache_shrink(fixture.link, "c"));
	return count_of("c", "total_objects");
}

static void reserve_two(void *unused)
{
	REQUIRE(slabd_cache_reserve(cache, MIB, 2) == 0);
	tell(parent, 0);
	hear(parent);
}

static void reserves_add_up_stay_mapped_and_end_with_their_attachment(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		struct child other;
		long faults;

		cache = CREATE_EITHER("c", with_classes, MIB, 8);
		OK(slabd_cache_reserve(cache, MIB, 5));
		OK(slabd_cache_reserve(cache, MIB - 1, 3));
		hear(other = spawn(reserve_two, NULL));
		assert_int_equal(objects_after_a_shrink(), 5);
		FAILS(slabd_cache_reserve(cache, MIB, 7), ENOSPC, "");
		FAILS(slabd_cache_reserve(cache, MIB, SIZE_MAX), ENOSPC, "more than");
		FAILS(slabd_cache_reserve(cache, MIB + 1, 1), EMSGSIZE, "object_size");
		FAILS(slabd_cache_reserve(cache, 0, 1), EINVAL, "size of 0");
		child_kill(other);
		assert_sound("c");
		assert_int_equal(objects_after_a_shrink(), 3);

		object = acquire(cache);
		faults = page_faults();
		memset(object.data, 1, MIB);
		/* A sanitizer touches its shadow of the object too. */
		if (!SANITIZED)
			assert_in_range(page_faults() - faults, 0, 8);
		OK(slabd_release(cache, object.handle));
		OK(slabd_cache_reserve(cache, MIB, 0));
		assert_int_equal(objects_after_a_shrink(), 0);
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

static void another_class_cannot_take_a_reserve(void **state)
{
	create();
	OK(slabd_cache_reserve(cache, MIB, 5));
	FAILS(slabd_acquire_size(cache, 4 * MIB, &object), ENOSPC, "limit");
	FAILS(slabd_acquire_size_wait(cache, 4 * MIB, 0, &object), ENOSPC, "limit");
	OK(slabd_cache_reserve(cache, MIB, 4));
	OK(slabd_acquire_size(cache, 4 * MIB, &object));
}

static void release_when_told(void *unused)
{
	REQUIRE(slabd_acquire(cache, &object) == 0);
	tell(parent, 0);
	hear(parent);
	REQUIRE(slabd_release_inline(cache, object.handle) == 0);
	hear(parent);
}

/* The descriptor's own timer would make it readable too, but would not disarm the bell. */
static void the_descriptor_is_readable_after_a_release_a_death_or_growth(void **state)
{
	const int descriptors = count_descriptors(getpid());
	const struct bell *bell;
	int fd;

	cache = CREATE("c", .object_size = 64, .limit = 1);
	bell = &cache_view(cache)->header->released_bell;
	fd = slabd_cache_fd(cache);
	assert_int_equal(slabd_cache_fd(cache), fd);
	EVENTUALLY(is_readable(fd, PATIENCE_MS) && slabd_try_acquire(cache, &object) == 0);
	for (int dies = 0; dies < 2; dies++) {
		struct child child;

		assert_true(is_readable(fd, PATIENCE_MS));
		OK(slabd_release(cache, object.handle));
		hear(child = spawn(release_when_told, NULL));
		EVENTUALLY(slabd_try_acquire(cache, &object) == -ENOSPC && !is_readable(fd, 30) &&
			   bell_is_armed(bell));
		dies ? child_kill(child) : tell(child, 0);
		EVENTUALLY(!bell_is_armed(bell));
		assert_true(is_readable(fd, PATIENCE_MS));
		OK(slabd_try_acquire(cache, &object));
	}
	children_kill_all();
	cache_close(cache);
	assert_in_range(count_descriptors(getpid()), 0, descriptors + 1);
}

static void a_reserve_that_ends_or_fails_leaves_its_room_at_once(void **state)
{
	create();
	for (int round = 0; round < 20; round++) {
		OK(slabd_cache_reserve(cache, MIB, 8));
		OK(slabd_cache_reserve(cache, MIB, 0));
		if (round % 2)
			FAILS(slabd_cache_reserve(cache, MIB, 9), ENOSPC, "limit");
		OK(slabd_acquire_size(cache, 64, &object));
		OK(slabd_release(cache, object.handle));
	}
}

static void the_slabs_that_a_reserve_mapped_stay_while_others_are_held(void **state)
{
	struct slabd_object objects[8];

	create();
	OK(slabd_cache_reserve(cache, MIB, 4));
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		OK(slabd_acquire_size(cache, MIB, &objects[i]));
	OK(slabd_release_bulk(cache, objects, 4));
	assert_int_equal(objects_after_a_shrink(), 8);
}

static void the_descriptor_needs_no_daemon_and_serves_every_kind_of_acquire(void **state)
{
	int fd;

	cache = CREATE("c", .object_size = 64, .limit = 1);
	object = acquire(cache);
	assert_sound("c");
	kill(fixture.daemon, SIGSTOP);
	fd = slabd_cache_fd(cache);
	assert_true(fd >= 0 && is_readable(fd, PATIENCE_MS));
	EVENTUALLY(slabd_acquire(cache, &(struct slabd_object){ 0 }) == -ENOSPC &&
		   !is_readable(fd, 0));
	OK(slabd_release(cache, object.handle));
	assert_true(is_readable(fd, PATIENCE_MS));
	kill(fixture.daemon, SIGCONT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_large_waiter_is_served_behind_a_stream_of_smaller_objects),
		TEST(a_waiter_that_cannot_be_served_or_is_stopped_blocks_nobody),
		TEST(mixed_sizes_keep_little_more_than_what_is_live),
		TEST(a_free_object_of_a_somewhat_larger_class_spares_growth),
		TEST(reserves_add_up_stay_mapped_and_end_with_their_attachment),
		TEST(another_class_cannot_take_a_reserve),
		TEST(the_descriptor_is_readable_after_a_release_a_death_or_growth),
		TEST(a_reserve_that_ends_or_fails_leaves_its_room_at_once),
		TEST(the_slabs_that_a_reserve_mapped_stay_while_others_are_held),
		TEST(the_descriptor_needs_no_daemon_and_serves_every_kind_of_acquire),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
