/* Work queues. */
#include <pthread.h>
#include <stdatomic.h>

#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *queue, *onward;
static struct slabd_message message;

static void make(uint32_t depth, uint32_t max_deliveries)
{
	cache = CREATE("c", .object_size = 64, .limit = 64);
	queue = QUEUE(cache, "q", .depth = depth, .max_deliveries = max_deliveries);
}

static void messages_come_in_order_with_their_lengths_and_a_full_queue_pushes_back(void **state)
{
	struct slabd_object object;

	make(3, 0);
	assert_empty(queue);
	for (uint64_t number = 0; number < 100; number += 3) {
		for (uint64_t i = 0; i < 3; i++)
			OK(send_number(cache, queue, number + i, 0));
		object = acquire(cache);
		FAILS(slabd_send(queue, object.handle, 1, 0), EAGAIN, "is full");
		OK(slabd_release(cache, object.handle));
		for (uint64_t i = 0; i < 3; i++) {
			message = expect_number(cache, queue, number + i);
			assert_int_equal(message.sequence, number + i);
			assert_true(message.deliveries == 1 && !message.dropped && !message.flags);
		}
	}
	FAILS(slabd_receive(queue, 5, &message), ETIMEDOUT, "has no message");
	OK(slabd_send(queue, acquire(cache).handle, 0, -1));
	OK(slabd_receive(queue, -1, &message));
	assert_int_equal(message.object.size, 0);
	assert_sound("c");
}

static void bulk_calls_move_what_they_can_and_stop_at_a_bad_object(void **state)
{
	struct slabd_message messages[8];
	struct slabd_object objects[8];

	make(5, 0);
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
		objects[i] = numbered(cache, i);
	assert_int_equal(slabd_send_bulk(queue, objects, 0, -1), 0);
	assert_int_equal(slabd_send_bulk(queue, objects, 8, -1), 5);
	FAILS(slabd_send_bulk(queue, objects + 5, 3, 0), EAGAIN, "is full");
	assert_int_equal(slabd_receive_bulk(queue, -1, messages, 2), 2);
	assert_int_equal(slabd_receive_bulk(queue, -1, messages + 2, 6), 3);
	for (size_t i = 0; i < 5; i++)
		assert_true(number_in(&messages[i].object) == i && messages[i].sequence == i);

	objects[6].size = 65;
	assert_int_equal(slabd_send_bulk(queue, objects + 5, 3, 0), 1);
	FAILS(slabd_send_bulk(queue, objects + 6, 2, 0), EINVAL, "a length of 65");
	OK(slabd_release_bulk(cache, objects + 6, 2));
}

static void send_three(void *unused)
{
	for (int i = 0; i < 3; i++)
		REQUIRE(send_number(cache, queue, i, -1) == 0);
	tell(parent, 0);
	pause();
}

static void receive_one(void *unused)
{
	REQUIRE(slabd_receive(queue, -1, &message) == 0);
	*(uint64_t *)message.object.data += 100;
	tell(parent, message.deliveries);
	pause();
}

static void receive_and_die(uint64_t expected_deliveries)
{
	const struct child child = spawn(receive_one, NULL);

	assert_int_equal(hear(child), expected_deliveries);
	child_kill(child);
}

static void what_was_sent_outlives_its_sender_and_never_expires(void **state)
{
	struct child sender;

	cache = CREATE("c", .object_size = 64, .offer_timeout_ms = 1);
	queue = QUEUE(cache, "q");
	sender = spawn(send_three, NULL);
	hear(sender);
	child_kill(sender);
	OK(slabd_offer(cache, acquire(cache).handle, 0, SLABD_ANYONE));
	EVENTUALLY(count_of("c", "expiries") == 1);
	assert_sound("c");

	expect_number(cache, queue, 0);
	expect_number(cache, queue, 1);
	expect_number(cache, queue, 2);
	EVENTUALLY(count_of("c", "active_objects") == 0);
	assert_empty(queue);
}

static void a_dead_receivers_message_comes_again_until_its_deliveries_are_used_up(void **state)
{
	make(0, 63);
	OK(send_number(cache, queue, 0, 0));
	OK(send_number(cache, queue, 1, 0));
	receive_and_die(1);
	queue_count("q", "waiting");
	message = expect_number(cache, queue, 100);
	assert_true(message.deliveries == 2 && message.sequence == 0 &&
		    message.flags == SLABD_MESSAGE_DIED);
	expect_number(cache, queue, 1);

	OK(send_number(cache, queue, 0, 0));
	for (int deliveries = 1; deliveries <= 63; deliveries++)
		receive_and_die(deliveries);
	assert_int_equal(queue_count("q", "abandoned"), 1);
	assert_int_equal(queue_count("q", "redeliveries"), 1 + 62);
	assert_int_equal(count_of("c", "active_objects"), 0);
	assert_contains(shell(0, "cat $TEST_DIRECTORY/log"), "message 2 failed at delivery 63");
}

static void each_way_of_giving_an_object_up_acknowledges_it_but_detaching_does_not(void **state)
{
	slabd_cache *other;
	slabd_queue *theirs;
	slabd_peer self;
	struct slabd_message got[6];

	make(0, 2);
	onward = QUEUE(cache, "onward");
	self = peer_of(cache);
	other = cache_open("c");
	theirs = queue_open(other, "q");
	for (int i = 0; i < 6; i++)
		OK(send_number(cache, queue, i, 0));
	assert_int_equal(slabd_receive_bulk(theirs, 0, got, 6), 6);
	OK(slabd_release(other, got[0].object.handle));
	OK(slabd_offer(other, got[1].object.handle, 8, self));
	assert_int_equal(slabd_share(other, got[2].object.handle, 8, &self, 1), 1);
	OK(slabd_publish(other, got[3].object.handle, 8, SLABD_PERSIST));
	OK(slabd_send(queue_open(other, "onward"), got[4].object.handle, 8, 0));

	/* The cache may be closed before its queues. */
	cache_close(other);
	FAILS(slabd_receive(theirs, 0, &message), EBADF, "has been closed");
	assert_int_equal(expect_number(cache, queue, 5).deliveries, 2);
	assert_int_equal(expect_number(cache, onward, 4).deliveries, 1);
	assert_empty(queue);
	assert_sound("c");
}

static void requeue_goes_to_the_back_and_needs_no_room(void **state)
{
	make(1, 2);
	OK(send_number(cache, queue, 0, 0));
	OK(slabd_receive(queue, 0, &message));
	OK(send_number(cache, queue, 1, 0));
	OK(slabd_requeue(queue, message.object.handle));
	FAILS(slabd_release(cache, message.object.handle), ESTALE, "waiting in a queue");
	expect_number(cache, queue, 1);
	OK(slabd_receive(queue, 0, &message));
	assert_true(message.deliveries == 2 && number_in(&message.object) == 0 &&
		    message.object.size == 8);
	assert_true(message.sequence == 0 && message.flags == SLABD_MESSAGE_REQUEUED);
	OK(slabd_requeue(queue, message.object.handle));
	assert_empty(queue);
	assert_int_equal(queue_count("q", "abandoned"), 1);
	assert_int_equal(count_of("c", "active_objects"), 0);
}

#define MANY_LEASES 9000

/* The ring of a queue of depth 1 has 8,192 cells. */
static void take_many_leases(void *requeue)
{
	static slabd_handle handles[MANY_LEASES];
	int returned = 0;

	for (int i = 0; i < MANY_LEASES; i++) {
		REQUIRE(send_number(cache, queue, i, 0) == 0 &&
			slabd_receive(queue, 0, &message) == 0);
		handles[i] = message.object.handle;
	}
	while (requeue && slabd_requeue(queue, handles[returned]) == 0)
		returned++;
	REQUIRE(!requeue ||
		(returned >= 4096 && slabd_requeue(queue, handles[returned]) == -ENOBUFS));
}

static void more_leases_than_the_ring_holds_all_come_back(void **state)
{
	cache = CREATE("c", .object_size = 8, .limit = MANY_LEASES);
	queue = QUEUE(cache, "q", .depth = 1, .max_deliveries = 2);
	for (int requeue = 0; requeue < 2; requeue++) {
		bool seen[MANY_LEASES] = { false };

		child_join(spawn(take_many_leases, requeue ? &requeue : NULL));
		assert_int_equal(queue_count("q", "waiting"), MANY_LEASES);
		for (int i = 0; i < MANY_LEASES; i++) {
			OK(slabd_receive(queue, PATIENCE_MS, &message));
			assert_false(seen[number_in(&message.object)]);
			seen[number_in(&message.object)] = true;
			OK(slabd_release(cache, message.object.handle));
		}
		assert_sound("c");
		assert_empty(queue);
	}
}

static void a_queue_holds_2_to_the_20_messages(void **state)
{
	const uint32_t depth = 1 << 20;

	cache = CREATE("c", .object_size = 8, .max_readers = 1);
	FAILS(slabd_queue_create(cache, "q", QUEUE_OPTIONS_OF(.depth = depth + 1), &queue), EINVAL,
	      "depth must be");
	queue = QUEUE(cache, "q", .depth = depth);
	for (uint64_t i = 0; i < depth; i++)
		REQUIRE(send_number(cache, queue, i, 0) == 0);
	assert_int_equal(send_number(cache, queue, 0, 0), -EAGAIN);
	for (uint64_t i = 0; i < depth; i++)
		REQUIRE(slabd_receive(queue, 0, &message) == 0 && number_in(&message.object) == i &&
			slabd_release(cache, message.object.handle) == 0);
}

static void bad_input_is_named_and_the_object_stays_the_callers(void **state)
{
	struct slabd_object object;
	slabd_queue *refused;

	make(0, 2);
	object = acquire(cache);
	FAILS(slabd_send(queue, object.handle, 65, 0), EINVAL, "a length of 65");
	FAILS(slabd_send(queue, object.handle, 1, -2), EINVAL, "timeout");
	FAILS(slabd_receive(queue, -2, &message), EINVAL, "timeout");
	FAILS(slabd_send(queue, object.handle + 1000, 1, -1), ESTALE, "refuses handle");
	FAILS(slabd_send(queue, acquire(cache_open("c")).handle, 1, -1), ESTALE,
	      "another attachment");
	FAILS(slabd_requeue(queue, object.handle), EINVAL, "was not received from");
	FAILS(slabd_acknowledge(cache, object.handle), EINVAL, "is not leased");
	FAILS(slabd_queue_subscribe(queue, 0, 0), EINVAL, "is a work queue");
	FAILS(slabd_queue_fd(queue, 0), EINVAL, "POLLIN or POLLOUT");

	/* Neither the sender's old handle nor the one in the cell gets it out of the queue. */
	OK(slabd_send(queue, object.handle, 1, 0));
	for (slabd_handle handle = object.handle; handle <= object.handle + (UINT64_C(1) << 32);
	     handle += UINT64_C(1) << 32) {
		FAILS(slabd_send(queue, handle, 1, 0), ESTALE, "waiting in a queue");
		FAILS(slabd_revoke(cache, handle), ESTALE, "waiting in a queue");
		FAILS(slabd_claim(cache, handle, &message.object), ESTALE, "waiting in a queue");
	}
	OK(slabd_receive(queue, 0, &message));
	FAILS(slabd_revoke(cache, message.object.handle), ESTALE, "you hold it");

#define REFUSED(error, words, ...)                                                              \
	FAILS(slabd_queue_create(cache, "new", QUEUE_OPTIONS_OF(__VA_ARGS__), &refused), error, \
	      words)
	REFUSED(EINVAL, "unknown queue flags 0x4", .flags = 4);
	REFUSED(EINVAL, "give it to slabd_queue_subscribe", .flags = SLABD_DROP_OLDEST);
	REFUSED(EINVAL, "from 1 to 63", .max_deliveries = 64);
	REFUSED(EINVAL, "retain is for a broadcast", .retain = 1);
	REFUSED(EINVAL, "retain (3) is above depth (2)", BROADCAST, .retain = 3, .depth = 2);
	REFUSED(EINVAL, "is for a work queue", BROADCAST, .max_deliveries = 2);
	REFUSED(EINVAL, "cannot fail", .flags = SLABD_QUEUE_BROADCAST | SLABD_QUEUE_KEEP_FAILED);
	FAILS(slabd_queue_create(cache, "new", &(struct slabd_queue_options){ 0 }, &refused),
	      EINVAL, "struct_size");
	FAILS(slabd_queue_create(cache, "a b", NULL, &refused), EINVAL, "not a queue name");
	FAILS(slabd_queue_open(cache, "new", &refused), ENOENT, "no queue named \"new\"");
	FAILS(slabd_queue_create(cache, "q", QUEUE_OPTIONS_OF(.depth = 9), &refused), EEXIST,
	      "exists with depth 256, not 9");
	queue_create(cache, "q", NULL);
}

static void debug_options_follow_an_object_through_a_queue(void **state)
{
	struct slabd_object object;

	cache = CREATE("c", .object_size = 8, .limit = 1,
		       .flags = SLABD_CACHE_RED_ZONE | SLABD_CACHE_POISON);
	queue = QUEUE(cache, "q", .max_deliveries = 2);
	object = acquire(cache);
	((char *)object.data)[8] = 1;
	FAILS(slabd_send(queue, object.handle, 8, 0), EUCLEAN, "overrun");
	OK(slabd_send(queue, object.handle, 8, 0));
	OK(slabd_receive(queue, 0, &message));
	((char *)message.object.data)[8] = 1;
	FAILS(slabd_release(cache, message.object.handle), EUCLEAN, "overrun");

	QUEUE(cache, "all", BROADCAST);
	queue = subscriber(cache, "all", 0, 0);
	OK(send_number(cache, queue, 0, 0));
	/* Only a borrow that lies in a registered range can be written through. */
	OK(slabd_cache_range(cache, &object.data, &object.size));
	OK(slabd_receive(queue, 0, &message));
	((char *)message.object.data)[8] = 1;
	OK(slabd_release(cache, message.object.handle));
	FAILS(slabd_acquire(cache, &object), EUCLEAN, "overrun");
}

#define THREADS 4
#define EACH 20000

static _Atomic uint8_t arrivals[THREADS * EACH];

static void *send_a_share(void *first)
{
	for (uint64_t i = 0; i < EACH; i++)
		REQUIRE(send_number(cache, queue, *(uint64_t *)first + i, PATIENCE_MS) == 0);
	return NULL;
}

static void *receive_a_share(void *unused)
{
	int64_t last[THREADS] = { -1, -1, -1, -1 };

	for (int i = 0; i < EACH; i++) {
		struct slabd_message own;
		int64_t number;

		REQUIRE(slabd_receive(queue, PATIENCE_MS, &own) == 0);
		number = (int64_t)number_in(&own.object);
		REQUIRE(number > last[number / EACH] && !arrivals[number]++);
		last[number / EACH] = number;
		REQUIRE(slabd_release(cache, own.object.handle) == 0);
	}
	return NULL;
}

static void run_threads(void)
{
	static uint64_t firsts[THREADS];
	pthread_t threads[2 * THREADS];

	for (size_t i = 0; i < ARRAY_SIZE(arrivals); i++)
		arrivals[i] = 0;
	for (int i = 0; i < THREADS; i++) {
		firsts[i] = (uint64_t)i * EACH;
		REQUIRE(pthread_create(&threads[i], NULL, send_a_share, &firsts[i]) == 0);
		REQUIRE(pthread_create(&threads[THREADS + i], NULL, receive_a_share, NULL) == 0);
	}
	for (int i = 0; i < 2 * THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_empty(queue);
}

static void threads_share_a_queue_and_a_subscription(void **state)
{
	make(4, 0);
	run_threads();
	queue = QUEUE(cache, "all", BROADCAST, .depth = 4);
	OK(slabd_queue_subscribe(queue, 0, 0));
	run_threads();
	assert_sound("c");
	/* Senders that lose a race take a generation back, which must not upset the count. */
	assert_int_equal(count_of("c", "acquires"), (3 + 2) * THREADS * EACH);
}

static void pass_messages_without_system_calls(void *unused)
{
	slabd_queue *all = queue_open(cache, "all");
	struct slabd_message got[4];
	struct slabd_object objects[4];
	int failures = slabd_queue_subscribe(all, 0, 0);

	REQUIRE(send_number(cache, queue, 0, 0) == 0 && slabd_receive(queue, 0, got) == 0);
	forbid_system_calls();
	for (int round = 0; round < 1000; round++) {
		failures += slabd_acquire_bulk(cache, objects, 4) != 0;
		failures += slabd_send_bulk(queue, objects, 4, -1) != 4;
		failures += slabd_receive_bulk(queue, -1, got, 4) != 4;
		for (int i = 0; i < 4; i++) {
			failures += slabd_send(all, got[i].object.handle, 1, -1) != 0;
			failures += slabd_receive(all, -1, &got[i]) != 0;
			failures += slabd_release(cache, got[i].object.handle) != 0;
		}
		failures += slabd_receive(queue, 0, got) != -EAGAIN;
	}
	_exit(failures != 0);
}

static void a_busy_queue_needs_no_system_call(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	cache = CREATE("c", .object_size = 64, .limit = 64, .reserve = 64);
	queue = QUEUE(cache, "q", .max_deliveries = 2);
	QUEUE(cache, "all", BROADCAST);
	/* The first error of a thread allocates room for its sentence. */
	assert_empty(queue);
	child_join(spawn(pass_messages_without_system_calls, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(messages_come_in_order_with_their_lengths_and_a_full_queue_pushes_back),
		TEST(bulk_calls_move_what_they_can_and_stop_at_a_bad_object),
		TICKING_TEST(what_was_sent_outlives_its_sender_and_never_expires, "5ms"),
		TEST(a_dead_receivers_message_comes_again_until_its_deliveries_are_used_up),
		TEST(each_way_of_giving_an_object_up_acknowledges_it_but_detaching_does_not),
		TEST(requeue_goes_to_the_back_and_needs_no_room),
		TEST(more_leases_than_the_ring_holds_all_come_back),
		TEST(a_queue_holds_2_to_the_20_messages),
		TEST(bad_input_is_named_and_the_object_stays_the_callers),
		TEST(debug_options_follow_an_object_through_a_queue),
		TEST(threads_share_a_queue_and_a_subscription),
		TEST(a_busy_queue_needs_no_system_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
