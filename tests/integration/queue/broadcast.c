/* Broadcast queues. */
#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *queue;
static struct slabd_message message;

static void make(uint32_t depth, uint32_t retain, uint32_t max_readers)
{
	cache = CREATE("c", .object_size = 64, .limit = 32, .max_readers = max_readers);
	queue = QUEUE(cache, "q", BROADCAST, .depth = depth, .retain = retain);
}

static void send_numbers(uint64_t first, uint64_t end)
{
	for (; first < end; first++)
		OK(send_number(cache, queue, first, 0));
}

static void every_subscriber_borrows_each_object_and_the_last_frees_it(void **state)
{
	slabd_queue *first, *second;
	struct slabd_message other;

	make(0, 0, 0);
	send_numbers(0, 100);
	assert_int_equal(count_of("c", "active_objects"), 0);
	FAILS(slabd_receive(queue, -1, &message), ENOTCONN, "slabd_queue_subscribe");

	first = subscriber(cache, "q", 0, 0);
	second = subscriber(cache, "q", 0, 0);
	assert_empty(first);
	send_numbers(100, 101);
	OK(slabd_receive(first, 0, &message));
	OK(slabd_receive(second, 0, &other));
	assert_ptr_equal(message.object.data, other.object.data);
	assert_true(message.sequence == 100 && message.deliveries == 1 && !message.dropped);
	FAILS(slabd_offer(cache, message.object.handle, 1, SLABD_ANYONE), ESTALE,
	      "cannot be offered");
	OK(slabd_release(cache, message.object.handle));
	assert_int_equal(count_of("c", "active_objects"), 1);
	OK(slabd_release(cache, other.object.handle));
	assert_int_equal(count_of("c", "active_objects"), 0);
}

static void a_subscriber_holds_senders_back_at_its_own_depth_or_drops_and_counts(void **state)
{
	slabd_queue *holding, *dropping;

	make(8, 0, 0);
	holding = subscriber(cache, "q", 3, 0);
	dropping = subscriber(cache, "q", 2, SLABD_DROP_OLDEST);
	send_numbers(0, 3);
	assert_int_equal(send_number(cache, queue, 3, 0), -EAGAIN);
	expect_number(cache, holding, 0);
	send_numbers(3, 4);
	assert_int_equal(expect_number(cache, dropping, 2).dropped, 2);
	assert_int_equal(expect_number(cache, dropping, 3).dropped, 0);

	queue_close(holding);
	send_numbers(4, 1000);
	assert_int_equal(count_of("c", "active_objects"), 2);
	assert_int_equal(queue_count("q", "dropped"), 2 + 994);
	assert_int_equal(expect_number(cache, dropping, 998).dropped, 994);
	assert_int_equal(queue_count("q", "dropped"), 2 + 994);
	assert_int_equal(queue_count("q", "waiting"), 1);
}

static void a_late_subscriber_starts_with_what_is_retained(void **state)
{
	slabd_queue *late;

	make(4, 4, 0);
	send_numbers(0, 2);
	late = subscriber(cache, "q", 0, 0);
	expect_number(cache, late, 0);
	queue_close(late);

	send_numbers(2, 50);
	assert_int_equal(count_of("c", "active_objects"), 4);
	message = expect_number(cache, subscriber(cache, "q", 0, SLABD_DROP_OLDEST), 46);
	assert_true(message.sequence == 46 && !message.dropped);
	expect_number(cache, subscriber(cache, "q", 1, 0), 49);
	assert_sound("c");
}

static void subscribe_and_borrow(void *unused)
{
	REQUIRE(slabd_receive(queue, 0, &message) == -ENOTCONN);
	REQUIRE(slabd_queue_subscribe(queue, 2, 0) == 0 && slabd_receive(queue, 0, &message) == 0);
	tell(parent, number_in(&message.object));
	pause();
}

static void send_one_more(void *unused)
{
	REQUIRE(send_number(cache, queue, 3, PATIENCE_MS) == 0);
}

static void a_dead_subscriber_holds_nobody_back_and_its_successor_gets_its_place(void **state)
{
	struct child child, sender;

	make(0, 1, 1);
	send_numbers(0, 1);
	for (int life = 0; life < 50; life++) {
		child = spawn(subscribe_and_borrow, NULL);
		assert_int_equal(hear(child), 0);
		if (life < 49)
			child_kill(child);
	}
	FAILS(slabd_queue_subscribe(queue, 0, 0), EUSERS, "1 subscribers");

	send_numbers(1, 3);
	sender = spawn(send_one_more, NULL);
	wait_until_asleep(sender);
	child_kill(child);
	child_join(sender);
	EVENTUALLY(count_of("c", "active_objects") == 1);
	assert_sound("c");
}

static void close_the_inherited_queue(void *unused)
{
	REQUIRE(slabd_receive(queue, 0, &message) == -ENOTCONN);
	slabd_queue_close(queue);
}

static void a_forked_child_neither_inherits_a_subscription_nor_ends_it(void **state)
{
	make(0, 0, 0);
	OK(slabd_queue_subscribe(queue, 0, 0));
	send_numbers(0, 1);
	child_join(spawn(close_the_inherited_queue, NULL));
	assert_int_equal(queue_count("q", "waiting"), 1);
	expect_number(cache, queue, 0);
}

static void a_queue_has_1024_subscribers_and_refuses_bad_ones(void **state)
{
	static slabd_queue *subscribers[1024];

	allow_all_descriptors();
	make(4, 0, ARRAY_SIZE(subscribers));
	FAILS(slabd_queue_subscribe(queue, 5, 0), EINVAL, "above that of queue");
	FAILS(slabd_queue_subscribe(queue, 0, 1), EINVAL, "unknown subscription flags");
	for (size_t i = 0; i < ARRAY_SIZE(subscribers); i++)
		subscribers[i] = subscriber(cache, "q", 0, 0);
	FAILS(slabd_queue_subscribe(subscribers[0], 0, 0), EALREADY, "already subscribed");
	FAILS(slabd_queue_subscribe(queue, 0, 0), EUSERS, "max_readers");

	send_numbers(7, 8);
	for (size_t i = 0; i < ARRAY_SIZE(subscribers); i++)
		OK(slabd_receive(subscribers[i], 0, &message));
	assert_int_equal(number_in(&message.object), 7);
}

#define RACED_MESSAGES (SANITIZED ? 20000 : 200000)

static void drop_until_the_last(void *unused)
{
	REQUIRE(slabd_queue_subscribe(queue, 1, SLABD_DROP_OLDEST) == 0);
	tell(parent, 0);
	do {
		REQUIRE(slabd_receive(queue, PATIENCE_MS, &message) == 0);
		REQUIRE(number_in(&message.object) == message.sequence);
		REQUIRE(slabd_release(cache, message.object.handle) == 0);
	} while (message.sequence < RACED_MESSAGES - 1);
	tell(parent, 0);
	hear(parent);
}

/* Every object is new, so that its ticket is still zero. */
static void a_borrow_that_races_with_the_trim_neither_fails_nor_leaks(void **state)
{
	struct slabd_object *objects = calloc(RACED_MESSAGES, sizeof(*objects));
	struct child child;

	cache = CREATE("c", .object_size = 8, .max_readers = 1);
	queue = QUEUE(cache, "q", BROADCAST, .depth = 1, .spin_us = 1000);
	child = spawn(drop_until_the_last, NULL);
	hear(child);
	OK(slabd_acquire_bulk(cache, objects, RACED_MESSAGES));
	for (uint64_t i = 0; i < RACED_MESSAGES; i++) {
		*(uint64_t *)objects[i].data = i;
		OK(slabd_send(queue, objects[i].handle, 8, PATIENCE_MS));
	}
	hear(child);
	assert_int_equal(count_of("c", "active_objects"), 0);
	free(objects);
}

static void a_message_has_at_most_max_readers_borrowers_whoever_has_left(void **state)
{
	struct slabd_message borrowed[5];
	slabd_queue *late;

	make(1, 1, ARRAY_SIZE(borrowed));
	send_numbers(0, 1);
	for (size_t i = 0; i < ARRAY_SIZE(borrowed); i++) {
		late = subscriber(cache, "q", 0, 0);
		OK(slabd_receive(late, 0, &borrowed[i]));
		queue_close(late);
	}
	late = subscriber(cache, "q", 0, 0);
	assert_empty(late);
	OK(slabd_release(cache, borrowed[4].object.handle));
	expect_number(cache, late, 0);
	assert_sound("c");
}

static void what_waits_only_for_those_who_drop_never_fills_the_cache(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		const char *name = with_classes ? "classes" : "plain";
		slabd_cache *sender = CREATE_EITHER(name, with_classes, 64 * KIB, 8),
			    *bystander = cache_open(name);
		slabd_queue *all = QUEUE(sender, "all", BROADCAST),
			    *preview = subscriber(bystander, "all", 0, SLABD_DROP_OLDEST);
		struct slabd_message kept;
		struct slabd_object frame;

		for (int number = 0; number < 50; number++)
			OK(send_number(sender, all, number, 0));
		/* One who does not have the queue open asks the daemon. */
		OK(slabd_acquire_size(cache_open(name), with_classes ? 100 : 64 * KIB, &frame));
		while (slabd_receive(preview, 0, &kept) == 0)
			;
		assert_int_equal(number_in(&kept.object), 49);
		while (slabd_acquire_wait(sender, 100, &frame) == 0 &&
		       slabd_send(all, frame.handle, 8, 0) == 0)
			OK(slabd_receive(preview, 0, &kept));
		assert_contains(slabd_last_error(), "and borrows 7");
	}
}

static void a_trim_takes_only_from_subscribers_that_drop(void **state)
{
	slabd_queue *holding, *dropping;

	make(16, 2, 0);
	holding = subscriber(cache, "q", 0, 0);
	dropping = subscriber(cache, "q", 0, SLABD_DROP_OLDEST);
	send_numbers(0, 10);
	OK(slabd_queue_trim(queue, 0));
	expect_number(cache, holding, 0);
	queue_close(holding);
	OK(slabd_queue_trim(queue, UINT32_MAX));
	OK(slabd_queue_trim(queue, 5));
	assert_int_equal(expect_number(cache, dropping, 5).dropped, 5);
	OK(slabd_queue_trim(queue, 0));
	assert_int_equal(expect_number(cache, dropping, 8).dropped, 2);
	assert_int_equal(slabd_queue_trim(QUEUE(cache, "work"), 0), -EINVAL);
	assert_sound("c");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_subscriber_borrows_each_object_and_the_last_frees_it),
		TEST(a_subscriber_holds_senders_back_at_its_own_depth_or_drops_and_counts),
		TEST(a_late_subscriber_starts_with_what_is_retained),
		TEST(a_dead_subscriber_holds_nobody_back_and_its_successor_gets_its_place),
		TEST(a_forked_child_neither_inherits_a_subscription_nor_ends_it),
		TEST(a_queue_has_1024_subscribers_and_refuses_bad_ones),
		TEST(a_borrow_that_races_with_the_trim_neither_fails_nor_leaks),
		TEST(a_message_has_at_most_max_readers_borrowers_whoever_has_left),
		TEST(what_waits_only_for_those_who_drop_never_fills_the_cache),
		TEST(a_trim_takes_only_from_subscribers_that_drop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
