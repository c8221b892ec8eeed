/* Kept: leases, repeats and failed messages. */
#include <poll.h>

#include "tests/support/queues.h"

#define LOG "cat $TEST_DIRECTORY/log"

static slabd_cache *cache;
static slabd_queue *queue, *failed;
static struct slabd_message message;
static struct slabd_object object;

static void make(uint32_t limit, uint32_t max_deliveries, uint64_t flags)
{
	cache = CREATE("c", .object_size = 64, .limit = limit);
	queue = QUEUE(cache, "q", .max_deliveries = max_deliveries, .flags = flags);
	failed = failed_of(queue);
}

static void send_numbers(uint64_t count)
{
	for (uint64_t number = 0; number < count; number++)
		OK(send_number(cache, queue, number, 0));
}

static void receive_a_batch(void *from)
{
	struct slabd_message batch[32];

	tell(parent, slabd_receive_bulk(from, -1, batch, ARRAY_SIZE(batch)));
	pause();
}

/* Returns how many it had. */
static uint64_t receive_and_die(slabd_queue *from)
{
	const struct child child = spawn(receive_a_batch, from);
	const uint64_t count = hear(child);

	child_kill(child);
	return count;
}

/* Sends a number of that size, and fails it. */
static void fail_one(slabd_cache *in, slabd_queue *through, uint64_t number, size_t size)
{
	OK(slabd_acquire_size(in, size, &object));
	*(uint64_t *)object.data = number;
	OK(slabd_send(through, object.handle, sizeof(number), 0));
	OK(slabd_receive(through, 0, &message));
	OK(slabd_requeue(through, message.object.handle));
}

static void by_default_a_dead_receivers_message_is_set_aside_whole(void **state)
{
	struct pollfd readable = { .events = POLLIN };

	make(8, 0, 0);
	readable.fd = slabd_queue_fd(failed, POLLIN);
	send_numbers(2);
	expect_number(cache, queue, 0);
	assert_int_equal(receive_and_die(queue), 1);
	assert_int_equal(queue_count("q", "failed"), 1);
	assert_int_equal(poll(&readable, 1, 0), 1);
	assert_int_equal(count_of("c", "active_objects"), 0);
	assert_int_equal(count_of("c", "failed_objects"), 1);
	assert_contains(shell(0, LOG), "queue \"q\": message 1 failed at delivery 1, when process");
	assert_empty(queue);

	/* Neither a death nor a requeue takes it out of the failed queue, or changes its story. */
	assert_int_equal(receive_and_die(failed), 1);
	OK(slabd_receive(failed, PATIENCE_MS, &message));
	OK(slabd_requeue(failed, message.object.handle));
	assert_int_equal(slabd_queue_count(failed), 1);
	message = expect_number(cache, failed, 1);
	assert_true(message.sequence == 1 && message.deliveries == 1 &&
		    message.flags == SLABD_MESSAGE_DIED);
	assert_int_equal(queue_count("q", "abandoned"), 1);
	assert_empty(failed);
	assert_sound("c");
}

static void repeats_come_first_in_order_and_alone(void **state)
{
	struct slabd_message batch[32];
	struct slabd_object objects[8];

	make(64, 2, 0);
	/* Their order is not that of their addresses. */
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		objects[i * 3 % 8] = numbered(cache, i * 3 % 8);
	assert_int_equal(slabd_send_bulk(queue, objects, 8, 0), 8);
	assert_int_equal(receive_and_die(queue), 8);
	OK(send_number(cache, queue, 8, 0));
	/* The new process's attach has waited for the sweep. */
	assert_int_equal(receive_and_die(queue), 1);
	assert_int_equal(queue_count("q", "waiting"), 8);
	for (uint64_t number = 1; number <= 8; number++) {
		assert_int_equal(slabd_receive_bulk(queue, 0, batch, 32), 1);
		assert_true(batch->sequence == number && number_in(&batch->object) == number);
		assert_int_equal(batch->deliveries, number < 8 ? 2 : 1);
	}
	assert_int_equal(expect_number(cache, failed, 0).deliveries, 2);
}

static void receive_and_close(void)
{
	slabd_cache *other = cache_open("c");
	slabd_queue *theirs = queue_open(other, "q");

	OK(slabd_receive(theirs, 0, &message));
	queue_close(theirs);
	cache_close(other);
}

static void a_clean_close_fails_a_message_only_at_its_63rd_delivery(void **state)
{
	make(8, 2, 0);
	send_numbers(1);
	for (uint32_t deliveries = 1; deliveries <= 63; deliveries++) {
		receive_and_close();
		assert_int_equal(message.deliveries, deliveries);
	}
	assert_int_equal(expect_number(cache, failed, 0).flags, SLABD_MESSAGE_REQUEUED);
}

static void without_repeats_a_close_acknowledges_and_a_lease_outlives_its_queue(void **state)
{
	make(8, 0, 0);
	send_numbers(3);
	receive_and_close();
	assert_int_equal(queue_count("q", "abandoned"), 0);

	OK(slabd_receive(queue, 0, &message));
	queue_close(queue);
	queue_close(failed);
	OK(slabd_queue_destroy(cache, "q"));
	assert_int_equal(count_of("c", "active_objects"), 1);
	queue = QUEUE(cache, "next");
	FAILS(slabd_requeue(queue, message.object.handle), EINVAL, "was not received from");
	assert_int_equal(number_in(&message.object), 1);
	OK(slabd_release(cache, message.object.handle));
	assert_sound("c");
}

static void acknowledge_and_wait(void *unused)
{
	REQUIRE(slabd_receive(queue, -1, &message) == 0);
	REQUIRE(slabd_acknowledge(cache, message.object.handle) == 0);
	REQUIRE(slabd_acknowledge(cache, message.object.handle) == -EINVAL);
	REQUIRE(slabd_requeue(queue, message.object.handle) == -EINVAL);
	tell(parent, number_in(&message.object));
	pause();
}

static void an_acknowledged_message_stays_its_holders_and_never_comes_again(void **state)
{
	struct child child;

	make(8, 3, 0);
	send_numbers(1);
	child = spawn(acknowledge_and_wait, NULL);
	hear(child);
	assert_true(count_of("c", "active_objects") == 1 && queue_count("q", "leased") == 0);
	child_kill(child);
	assert_int_equal(queue_count("q", "waiting") + queue_count("q", "failed"), 0);
	assert_gives_out(cache, 8);
}

static void at_the_limit_the_oldest_gives_way_even_with_no_daemon(void **state)
{
	make(4, 0, 0);
	for (uint64_t number = 0; number < 4; number++)
		fail_one(cache, queue, number, 8);
	EVENTUALLY(!(cache_view(cache)->header->closings & 1));
	kill(fixture.daemon, SIGSTOP);
	OK(slabd_try_acquire(cache, &object));
	OK(slabd_acquire(cache, &object));
	kill(fixture.daemon, SIGCONT);
	assert_int_equal(count_of("c", "given_way"), 2);
	expect_number(cache, failed, 2);
	expect_number(cache, failed, 3);
	shell(0, "slabctl shrink");
	assert_contains(shell(0, LOG), "freed 2 failed messages whose memory was needed");
}

static void wait_for_an_object(void *unused)
{
	REQUIRE(slabd_acquire_wait(cache, -1, &object) == 0);
}

static void a_failure_wakes_whoever_waits_for_an_object(void **state)
{
	struct child child;

	make(1, 0, 0);
	send_numbers(1);
	OK(slabd_receive(queue, 0, &message));
	child = spawn(wait_for_an_object, NULL);
	wait_until_asleep(child);
	OK(slabd_requeue(queue, message.object.handle));
	child_join(child);
}

static void a_failed_message_of_another_class_gives_way_too(void **state)
{
	cache = CREATE("c", .min_object_size = 64, .object_size = MIB, .limit_bytes = MIB);
	queue = QUEUE(cache, "q");
	fail_one(cache, queue, 0, MIB);
	OK(slabd_acquire_size(cache, 100 * KIB, &object));
	assert_int_equal(count_of("c", "given_way"), 1);
}

static void a_budget_takes_the_oldest_and_only_if_that_is_enough(void **state)
{
	slabd_cache *other;

	configure("[daemon]\nmemory = 15 MiB");
	cache = CREATE("c", .object_size = 4 * MIB, .limit = 3);
	queue = QUEUE(cache, "q");
	for (uint64_t number = 0; number < 3; number++) {
		fail_one(cache, queue, number, 4 * MIB);
		usleep(100000);
	}
	OK(slabd_receive(failed = failed_of(queue), 0, &message));
	FAILS(slabd_acquire(CREATE("large", .object_size = 12 * MIB), &object), ENOMEM, "budget");
	assert_int_equal(count_of("c", "given_way"), 0);

	other = CREATE("other", .object_size = 4 * MIB);
	acquire(other);
	assert_int_equal(count_of("c", "given_way"), 1);
	expect_number(cache, failed, 2);
}

static void only_kept_ones_stop_an_acquire_or_a_destroy(void **state)
{
	make(2, 0, SLABD_QUEUE_KEEP_FAILED);
	fail_one(cache, queue, 0, 8);
	fail_one(cache, QUEUE(cache, "plain"), 1, 8);
	assert_gives_out(cache, 1);
	FAILS(slabd_cache_destroy(fixture.link, "c"), EBUSY, "1 object in use");
	expect_number(cache, failed, 0);
	fail_one(cache, queue_open(cache, "plain"), 2, 8);
	OK(slabd_cache_destroy(fixture.link, "c"));
}

static void bad_input_is_named(void **state)
{
	slabd_queue *refused;

	make(8, 0, 0);
	object = acquire(cache);
	FAILS(slabd_send(failed, object.handle, 1, 0), EINVAL, "nothing can be sent");
	FAILS(slabd_queue_open_failed(failed, &refused), EINVAL, "stays there");
	FAILS(slabd_queue_open_failed(QUEUE(cache, "all", BROADCAST), &refused), EINVAL,
	      "is a broadcast");
	FAILS(slabd_queue_open(cache, "none/failed", &refused), ENOENT, "no queue named \"none\"");
	FAILS(slabd_queue_create(cache, "q/failed", NULL, &refused), EINVAL, "not a queue name");
	FAILS(slabd_queue_destroy(cache, "q/failed"), EINVAL, "not a queue name");
	FAILS(slabd_acknowledge(cache, 0), ESTALE, NULL);
	OK(slabd_release(cache, object.handle));
	assert_contains(shell(1, "slabctl retry c all"), "is a broadcast");
	assert_contains(shell(1, "slabctl retry c none"), "no queue named");
	assert_contains(shell(1, "slabctl receive c q --clear"), "is for \"q/failed\"");
}

static void slabctl_shows_them_and_sends_them_again(void **state)
{
	make(8, 0, 0);
	shell(0,
	      "cd $TEST_DIRECTORY; slabctl monitor >events 2>&1 & echo $! >monitor; until [ -s events ]; do sleep 0.01; done");
	OK(send_number(cache, queue, 0x0a21646162, 0));
	receive_and_die(queue);
	EVENTUALLY(strstr(shell(0, "cat $TEST_DIRECTORY/events"), "c/q: message 0, last held by"));
	shell(0, "kill $(cat $TEST_DIRECTORY/monitor)");
	assert_contains(shell(0, "slabctl queues"), "q/failed");
	assert_contains(shell(0, "slabctl metrics"),
			"slabd_queue_failed_messages{cache=\"c\",queue=\"q\"} 1");
	assert_contains(shell(0, "slabctl receive c q/failed"), "when its receiver died\nbad!\n");
	shell(1, "slabctl receive c q/failed --clear >/dev/full");
	assert_contains(shell(0, "slabctl --json receive c q/failed"),
			"\"hex\":\"626164210a000000\"");
	assert_string_equal(shell(0, "slabctl retry c q"), "sent 1 message again\n");
	OK(slabd_receive(queue, 0, &message));
	assert_true(message.deliveries == 1 && !message.flags && message.object.size == 8);
	OK(slabd_requeue(queue, message.object.handle));
	shell(0, "slabctl receive c q/failed --clear >/dev/null");
	assert_empty(failed);

	queue = QUEUE(cache, "short", .depth = 1);
	fail_one(cache, queue, 0, 8);
	fail_one(cache, queue, 1, 8);
	assert_contains(shell(1, "slabctl retry c short --timeout 200ms"), "1 went, and the rest");
	expect_number(cache, failed_of(queue), 1);
}

static void a_lease_has_an_age_and_a_sequence(void **state)
{
	make(8, 0, 0);
	send_numbers(2);
	expect_number(cache, queue, 0);
	OK(slabd_receive(queue, 0, &message));
	shell(0, "slabctl --json holders c --older-than 1min | jq -e '.objects == []'");
	EVENTUALLY(queue_count("q", "oldest_lease_ms") >= 200);
	shell(0,
	      "slabctl --json holders c --older-than 200ms | jq -e '.objects[0] | .sequence == 1 and .precision_ms < 1000'");
}

static void a_stop_says_what_it_discards(void **state)
{
	make(8, 0, 0);
	send_numbers(3);
	daemon_stop();
	assert_contains(shell(0, LOG),
			"\"c\" has 3 waiting or failed messages, which this discards");
}

static void nothing_gives_way_to_an_acquire_that_fails_all_the_same(void **state)
{
	cache = CREATE("c", .min_object_size = 64, .object_size = MIB, .limit_bytes = 2 * MIB);
	queue = QUEUE(cache, "q");
	fail_one(cache, queue, 0, 64);
	OK(slabd_acquire_size(cache, MIB, &object)
		   ?: slabd_acquire_size(cache, 100 * KIB, &object));
	FAILS(slabd_acquire_size(cache, MIB, &object), ENOSPC, "limit");
	assert_int_equal(count_of("c", "failed_objects"), 1);
}

static void among_thousands_the_older_give_way(void **state)
{
	const uint64_t limit = 8192;
	uint64_t older = 0;

	make(limit, 0, 0);
	for (uint64_t number = 0; number < 2 * limit; number++) {
		fail_one(cache, queue, number, 8);
		if (number % 1024 == 1023)
			usleep(30000);
	}
	while (slabd_receive(failed, 0, &message) == 0)
		older += number_in(&message.object) < limit;
	assert_in_range(older, 0, limit / 8);
}

static void free_slabs_count_as_room_when_another_class_must_give_way(void **state)
{
	struct slabd_object objects[8];

	cache = CREATE("c", .object_size = 2 * MIB, .min_object_size = 128, .limit_bytes = 2 * MIB);
	queue = QUEUE(cache, "q");
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		OK(slabd_acquire_size(cache, 100000, &objects[i]));
	OK(slabd_release_bulk(cache, objects, ARRAY_SIZE(objects)));
	fail_one(cache, queue, 0, 100000);
	OK(slabd_acquire_size(cache, 2 * MIB, &object));
	assert_int_equal(count_of("c", "given_way"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(by_default_a_dead_receivers_message_is_set_aside_whole),
		TEST(repeats_come_first_in_order_and_alone),
		TEST(a_clean_close_fails_a_message_only_at_its_63rd_delivery),
		TEST(without_repeats_a_close_acknowledges_and_a_lease_outlives_its_queue),
		TEST(an_acknowledged_message_stays_its_holders_and_never_comes_again),
		TEST(at_the_limit_the_oldest_gives_way_even_with_no_daemon),
		TEST(a_failure_wakes_whoever_waits_for_an_object),
		TEST(a_failed_message_of_another_class_gives_way_too),
		TEST(a_budget_takes_the_oldest_and_only_if_that_is_enough),
		TEST(only_kept_ones_stop_an_acquire_or_a_destroy),
		TEST(bad_input_is_named),
		TEST(slabctl_shows_them_and_sends_them_again),
		TEST(a_lease_has_an_age_and_a_sequence),
		TEST(a_stop_says_what_it_discards),
		TEST(nothing_gives_way_to_an_acquire_that_fails_all_the_same),
		TEST(among_thousands_the_older_give_way),
		TEST(free_slabs_count_as_room_when_another_class_must_give_way),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
