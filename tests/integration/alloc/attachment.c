/* Read-only attachments, temporary caches, and what memory checkers are shown. */

#include "tests/support/queues.h"

static struct slabd_object object;

static void reader_close(void *cache)
{
	slabd_cache_close(cache);
}

static slabd_cache *open_read_only(void)
{
	slabd_cache *cache;

	OK(slabd_cache_open_flags(fixture.link, "c", SLABD_OPEN_READ_ONLY, &cache));
	close_at_teardown(cache, reader_close);
	return cache;
}

/* The kernel reports with EFAULT what would be a fault in the program. */
static bool is_writable(void *data)
{
	int ends[2];
	bool written;

	REQUIRE(pipe(ends) == 0 && write(ends[1], data, 1) == 1);
	written = read(ends[0], data, 1) == 1;
	close(ends[0]);
	close(ends[1]);
	return written;
}

static slabd_handle published;

static void stay_read_only_in_a_child(void *reader)
{
	REQUIRE(!is_writable(object.data));
	REQUIRE(slabd_borrow(reader, published, &object) == 0 && !is_writable(object.data));
	REQUIRE(slabd_acquire(reader, &object) == -EROFS);
}

static void a_read_only_attachment_can_take_but_not_write(void **state)
{
	static const uint64_t debug = SLABD_CACHE_POISON | SLABD_CACHE_RED_ZONE;

	for (int kind = 0; kind < 4; kind++) {
		slabd_cache *writer = CREATE_EITHER("c", kind % 2, MIB, 8,
						    .flags = kind / 2 ? debug : 0),
			    *reader = open_read_only();
		void *start;

		object = acquire(writer);
		assert_true(is_writable(object.data));
		OK(slabd_offer(writer, object.handle, 1, SLABD_ANYONE));
		OK(slabd_claim(reader, object.handle, &object));
		assert_false(is_writable(object.data));
		OK(slabd_release(reader, object.handle));
		FAILS(slabd_acquire(reader, &object), EROFS, "read-only");
		FAILS(slabd_acquire_size(reader, 1, &object), EROFS, "read-only");
		FAILS(slabd_acquire_bulk(reader, &object, 1), EROFS, "read-only");

		published = acquire(writer).handle;
		OK(slabd_publish(writer, published, 1, 0));
		OK(slabd_borrow(reader, published, &object));
		child_join(spawn(stay_read_only_in_a_child, reader));
		OK(slabd_cache_range(reader, &start, &(size_t){ 0 }));
		assert_false(is_writable((char *)start + 7 * MIB));
		close_now(reader);
		cache_close(writer);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
	FAILS(slabd_cache_open_flags(fixture.link, "c", 2, &(slabd_cache *){ NULL }), EINVAL,
	      "unknown flags");
}

static void a_temporary_cache_goes_with_its_last_user_however_that_ends(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .flags = SLABD_CACHE_TEMPORARY);
	slabd_queue *queue = QUEUE(cache, "q", .depth = 2);
	const struct child child = spawn(hold_one, cache);

	hear(child);
	OK(send_number(cache, queue, 1, 0));
	queue_close(queue);
	cache_close(cache);
	assert_int_equal(queue_count("q", "waiting"), 1);
	child_kill(child);
	EVENTUALLY(count_caches() == 0);
	assert_contains(
		shell(1,
		      "printf '[cache d]\\nsize=1\\ntemporary=yes' >$TEST_DIRECTORY/slabd.conf; slabctl reload"),
		"cannot be temporary");
}

static void come_and_go(void *unused)
{
	for (int i = 0; i < 200; i++) {
		slabd_cache *cache;

		REQUIRE(slabd_cache_create(
				fixture.link, "c",
				OPTIONS_OF(.object_size = 64, .flags = SLABD_CACHE_TEMPORARY),
				&cache) == 0);
		REQUIRE(slabd_acquire(cache, &object) == 0);
		slabd_cache_close(cache);
	}
}

static void
one_that_is_going_takes_no_newcomer_with_it_and_an_unused_one_has_ten_seconds(void **state)
{
	const int64_t started = now_ms();
	struct child other;

	shell(0, "slabctl create unused --size 1 --temporary");
	other = spawn(come_and_go, NULL);
	child_join(spawn(come_and_go, NULL));
	child_join(other);
	while (count_caches()) {
		assert_true(now_ms() - started < 2 * (int64_t)PATIENCE_MS);
		usleep(200000);
	}
	assert_true(now_ms() - started >= 10000);
}

static void checkers_report_each_fault_at_its_line_and_nothing_else(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	shell(0, "unset SLABD_CHECKER; tests/checkers/run $BUILD");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_read_only_attachment_can_take_but_not_write),
		TEST(a_temporary_cache_goes_with_its_last_user_however_that_ends),
		TEST(one_that_is_going_takes_no_newcomer_with_it_and_an_unused_one_has_ten_seconds),
		TEST(checkers_report_each_fault_at_its_line_and_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
