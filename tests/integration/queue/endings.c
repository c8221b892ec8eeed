/* Work that hangs or ends: deadlines, and the shutdown of a queue. */
#include <poll.h>
#include <sched.h>

#include "tests/support/queues.h"

#define DEADLINE_MS 400

static slabd_cache *cache;
static slabd_queue *queue;
static struct slabd_message message;

static void make(uint32_t max_deliveries, uint64_t messages)
{
	cache = CREATE("c", .object_size = 8, .limit = 8192);
	queue = QUEUE(cache, "q", .depth = 8192, .max_deliveries = max_deliveries);
	for (uint64_t number = 0; number < messages; number++)
		OK(send_number(cache, queue, number, 0));
}

static void receive_and_wait(void *unused)
{
	struct slabd_message batch[2];

	tell(parent, slabd_receive_bulk(queue, -1, batch, 1 + !!unused));
	hear(parent);
	REQUIRE(slabd_release(cache, batch->object.handle) == 0);
}

static void a_stopped_worker_is_killed_and_its_message_comes_again(void **state)
{
	struct child worker;

	make(2, 2);
	FAILS(slabd_queue_set_deadline(queue, -1), EINVAL, "0 or more");
	OK(slabd_queue_set_deadline(queue, DEADLINE_MS));
	worker = spawn(receive_and_wait, "in bulk");
	assert_int_equal(hear(worker), 1);
	kill(worker.pid, SIGSTOP);
	OK(slabd_queue_set_deadline(queue, 0));
	expect_number(cache, queue, 1);
	assert_int_equal(expect_number(cache, queue, 0).flags, SLABD_MESSAGE_DIED);
	assert_contains(shell(0, "cat $TEST_DIRECTORY/log"),
			"the deadline of a message had passed");
}

static void stay_healthy(void *unused)
{
	slabd_queue *empty, *onward;
	struct slabd_message got[7];

	REQUIRE(slabd_queue_create(cache, "empty", NULL, &empty) == 0);
	REQUIRE(slabd_queue_create(cache, "onward", NULL, &onward) == 0);
	REQUIRE(slabd_queue_set_deadline(queue, DEADLINE_MS) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(got); i++)
		REQUIRE(slabd_receive(queue, 0, &got[i]) == 0);
	REQUIRE(slabd_receive(empty, 2 * DEADLINE_MS, &message) == -ETIMEDOUT);
	tell(parent, 0);
	REQUIRE(slabd_release(cache, got[0].object.handle) == 0);
	REQUIRE(slabd_acknowledge(cache, got[1].object.handle) == 0);
	REQUIRE(slabd_send(onward, got[2].object.handle, 8, 0) == 0);
	REQUIRE(slabd_requeue(queue, got[3].object.handle) == 0);
	REQUIRE(slabd_offer(cache, got[4].object.handle, 8, SLABD_ANYONE) == 0);
	clone_of(cache, &got[5].object);
	REQUIRE(slabd_release(cache, got[5].object.handle) == 0);
	for (int i = 0; i < 16; i++, usleep(DEADLINE_MS * 1000 / 8))
		REQUIRE(slabd_extend(queue, got[6].object.handle) == 0);
	REQUIRE(slabd_extend(queue, got[0].object.handle) == -ESTALE);
	slabd_cache_close(cache);
	usleep(2 * DEADLINE_MS * 1000);
}

static void a_worker_that_waits_extends_or_has_finished_is_not_killed(void **state)
{
	struct child worker;

	make(0, 7);
	worker = spawn(stay_healthy, NULL);
	hear(worker);
	child_join(worker);
}

static void hold_too_many(void *unused)
{
	REQUIRE(slabd_queue_set_deadline(queue, 1000 * DEADLINE_MS) == 0);
	for (int i = 0; i < 4096; i++)
		REQUIRE(slabd_receive(queue, 0, &message) == 0);
	REQUIRE(slabd_receive(queue, 0, &message) == -ENOBUFS && slabd_queue_count(queue) == 1);
	tell(parent, 0);
	pause();
}

static void a_process_may_have_4096_deadlines(void **state)
{
	make(0, 4097);
	hear(spawn(hold_too_many, NULL));
	assert_contains(shell(0, "slabctl --json holders c"), "deadline_ms");
}

static void be_pid_1(void *unused)
{
	int status;

	REQUIRE(unshare(CLONE_NEWPID) == 0);
	if (fork() == 0)
		_exit(slabd_queue_set_deadline(queue, 1) != -EPERM ||
		      !strstr(slabd_last_error(), "init"));
	REQUIRE(wait(&status) > 0 && status == 0);
	_exit(0);
}

static void the_first_process_of_a_container_is_told_to_use_an_init(void **state)
{
	need_root();
	make(0, 0);
	child_join(spawn(be_pid_1, NULL));
}

static void receive_until_the_end(void *unused)
{
	tell(parent, 0);
	REQUIRE(slabd_receive(queue, -1, &message) == -EPIPE);
}

static void send_until_the_end(void *full)
{
	REQUIRE(send_number(cache, full, 0, -1) == -EPIPE);
}

static void a_shutdown_wakes_everybody_and_leaves_what_waits(void **state)
{
	struct child receiver, sender;
	slabd_queue *full, *listener;
	struct pollfd readable = { .events = POLLIN };

	make(0, 0);
	readable.fd = slabd_queue_fd(queue, POLLIN);
	full = QUEUE(cache, "full", BROADCAST, .depth = 1);
	listener = subscriber(cache, "full", 0, 0);
	OK(send_number(cache, full, 7, 0));
	receiver = spawn(receive_until_the_end, NULL);
	sender = spawn(send_until_the_end, full);
	wait_until_asleep(receiver);
	wait_until_asleep(sender);
	OK(slabd_queue_shutdown(queue) ?: slabd_queue_shutdown(full) ?: slabd_queue_shutdown(full));
	assert_int_equal(poll(&readable, 1, 0), 1);
	child_join(receiver);
	child_join(sender);
	FAILS(send_number(cache, queue, 0, 0), EPIPE, "has been shut down");
	expect_number(cache, listener, 7);
	FAILS(slabd_receive(listener, 0, &message), EPIPE, "has been shut down");
	FAILS(slabd_queue_shutdown(failed_of(queue)), EINVAL, "no senders");
}

static void the_end_waits_for_what_may_come_back(void **state)
{
	struct slabd_queue_stats stats = { sizeof(stats) };
	struct child dying, finishing;

	make(2, 3);
	hear(dying = spawn(receive_and_wait, NULL));
	hear(finishing = spawn(receive_and_wait, NULL));
	OK(slabd_queue_shutdown(queue));
	OK(slabd_queue_get_stats(queue, &stats));
	assert_true(stats.waiting == 1 && stats.leased == 2 && !stats.failed &&
		    stats.senders == 1 && stats.receivers == 2);
	OK(slabd_receive(queue, 0, &message));
	assert_empty(queue);
	child_kill(dying);
	expect_number(cache, queue, 0);
	FAILS(slabd_receive(queue, 10, &(struct slabd_message){ 0 }), ETIMEDOUT, NULL);
	tell(finishing, 0);
	/* Its own lease does not hold it up. */
	FAILS(slabd_receive(queue, PATIENCE_MS, &(struct slabd_message){ 0 }), EPIPE, NULL);
	child_join(finishing);

	OK(slabd_requeue(queue, message.object.handle));
	OK(slabd_receive(queue, 0, &message) ?: slabd_requeue(queue, message.object.handle));
	assert_string_equal(shell(0, "slabctl retry c q"), "sent 1 message again\n");
	assert_int_equal(expect_number(cache, queue, 2).deliveries, 1);
	assert_sound("c");
}

static void the_last_runs_end_is_not_taken_for_this_ones(void **state)
{
	make(0, 1);
	OK(slabd_queue_shutdown(queue));
	queue_close(queue);
	expect_number(cache, queue = QUEUE(cache, "q"), 0);
	queue_close(QUEUE(cache, "q"));
	queue_close(queue);
	FAILS(slabd_queue_create(cache, "q", NULL, &queue), EPIPE, "destroy-queue c q");
	OK(slabd_queue_destroy(cache, "q"));
	OK(send_number(cache, QUEUE(cache, "q"), 0, 0));
}

static void a_queue_is_not_finished_while_a_lease_can_come_back(void **state)
{
	make(2, 1);
	OK(slabd_queue_shutdown(queue));
	OK(slabd_receive(queue, 0, &message));
	queue_close(queue);
	OK(slabd_requeue(QUEUE(cache, "q"), message.object.handle));
}

static void a_failed_message_can_be_repaired_after_a_shutdown(void **state)
{
	make(1, 1);
	OK(slabd_queue_shutdown(queue));
	OK(slabd_receive(queue, 0, &message));
	OK(slabd_requeue(queue, message.object.handle));
	OK(slabd_receive(failed_of(queue), 0, &message));
	message.object.size = 5;
	OK(send_with_meta(queue, &message.object, "repaired", NULL));
	OK(slabd_receive(queue, 0, &message));
	assert_true(message.object.size == 5 && meta_is(&message, "repaired"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stopped_worker_is_killed_and_its_message_comes_again),
		TEST(a_worker_that_waits_extends_or_has_finished_is_not_killed),
		TEST(a_process_may_have_4096_deadlines),
		TEST(the_first_process_of_a_container_is_told_to_use_an_init),
		TEST(a_shutdown_wakes_everybody_and_leaves_what_waits),
		TEST(the_end_waits_for_what_may_come_back),
		TEST(the_last_runs_end_is_not_taken_for_this_ones),
		TEST(a_queue_is_not_finished_while_a_lease_can_come_back),
		TEST(a_failed_message_can_be_repaired_after_a_shutdown),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
