/*
 * Queues and their contents over the daemon's death, under systemd and under "slabd --supervise".
 */
#include <poll.h>
#include <stdatomic.h>

#include "tests/faults/faults.h"
#include "tests/support/manager.h"
#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *work, *all;
static struct slabd_message message;

static void take_two_leases(void *unused)
{
	struct slabd_message messages[2];

	REQUIRE(send_number(cache, work, 2, 0) == 0 &&
		slabd_receive_bulk(work, 0, messages, 2) == 2);
	REQUIRE(slabd_queue_subscribe(all, 0, 0) == 0 && slabd_receive(all, 0, messages) == 0);
	tell(parent, 0);
	pause();
}

/* The victim will have taken 0 and 1, sent 2, and borrowed the broadcast's 9. */
static struct child start_a_victim(void)
{
	struct child victim;

	OK(send_number(cache, work, 0, 0) ?: send_number(cache, work, 1, 0));
	OK(send_number(cache, all, 9, 0));
	victim = spawn(take_two_leases, NULL);
	hear(victim);
	return victim;
}

static void check_that_each_message_comes_once(void)
{
	assert_int_equal(queue_count("work", "waiting"), 3);
	for (int number = 0; number < 3; number++)
		assert_int_equal(expect_number(cache, work, number).deliveries, number < 2 ? 2 : 1);
	assert_sound("c");
	assert_empty(work);
	assert_int_equal(count_of("c", "active_objects"), 1);
}

static void make(void)
{
	cache = CREATE("c", .object_size = 64, .limit = 8, .reserve = 8);
	work = QUEUE(cache, "work", .max_deliveries = 2);
	all = QUEUE(cache, "all", BROADCAST, .retain = 1);
}

static void queues_keep_their_messages_subscribers_and_descriptors(void **state)
{
	slabd_queue *listener, *later;
	struct child victim;
	struct pollfd readable = { .events = POLLIN };

	make();
	listener = subscriber(cache, "all", 0, 0);
	victim = start_a_victim();
	kill(fixture.daemon, SIGSTOP);
	child_kill(victim);
	manager_kill_daemon();
	manager_restart_daemon();
	assert_int_equal(manager_stored_count(), 6);
	expect_number(cache, listener, 9);
	check_that_each_message_comes_once();
	FAILS(slabd_queue_destroy(cache, "work"), EBUSY, "is open");

	/*
	 * A sender from after the restart wakes a poller from before it, at once and not by the
	 * timer.
	 */
	readable.fd = slabd_queue_fd(listener, POLLIN);
	later = queue_open(cache, "all");
	for (int i = 0; i < 3; i++) {
		assert_empty(listener);
		OK(send_number(cache, later, i, 0));
		assert_int_equal(poll(&readable, 1, 0), 1);
		expect_number(cache, listener, i);
	}
}

static struct faults *start_a_faulty_daemon(void)
{
	struct faults *controls;

	skip_if(SANITIZED, "sanitizer");
	controls = faults_create();
	controls->fatal = controls->spare_allocations = true;
	manager_install(FAULTY_DAEMON);
	manager_restart_daemon();
	return controls;
}

static void the_daemon_may_die_at_each_step_of_a_sweep(void **state)
{
	struct faults *controls = start_a_faulty_daemon();
	long step = 0;
	bool died;

	make();
	do {
		const struct child victim = start_a_victim();

		controls->countdown = ++step;
		child_kill(victim);
		queue_count("work", "waiting");
		died = atomic_exchange(&controls->countdown, 0) <= 0;
		manager_find_daemon();
		check_that_each_message_comes_once();
	} while (died);
	assert_true(step > 10);
	print_message("sweep: %ld steps\n", step - 1);
}

/*
 * The cache has an object in a queue that it keeps, and for a destruction one in the queue that
 * goes.
 */
static bool dies_during(struct faults *controls, long step, bool destroying)
{
	slabd_queue *queue;
	bool died;

	if (destroying) {
		queue = QUEUE(cache, "q");
		OK(send_number(cache, queue, 1, 0));
		queue_close(queue);
	}
	controls->countdown = step;
	if (destroying)
		OK(slabd_queue_destroy(cache, "q"));
	else
		shell(0, "slabctl create-queue c q");
	died = atomic_exchange(&controls->countdown, 0) <= 0;
	manager_find_daemon();

	if (!destroying) {
		EVENTUALLY(manager_stored_count() == 8);
		OK(slabd_queue_destroy(cache, "q"));
	}
	EVENTUALLY(manager_stored_count() == 6);
	assert_sound("c");
	assert_int_equal(count_of("c", "active_objects"), 1);
	return died;
}

static void death_at_each_step_leaves_a_whole_queue_or_none(void **state)
{
	struct faults *controls = start_a_faulty_daemon();

	make();
	OK(send_number(cache, work, 1, 0));
	for (int destroying = 0; destroying < 2; destroying++) {
		long step = 1;

		while (dies_during(controls, step, destroying))
			step++;
		assert_true(step > 10);
		print_message("%s: %ld steps\n", destroying ? "destroy" : "create", step - 1);
	}
	expect_number(cache, work, 1);
	OK(slabd_cache_destroy(fixture.link, "c"));
	EVENTUALLY(manager_stored_count() == 0);
}

static void failed_messages_survive_a_restart(void **state)
{
	make();
	OK(send_number(cache, work, 5, 0));
	for (int i = 0; i < 2; i++)
		OK(slabd_receive(work, 0, &message) ?: slabd_requeue(work, message.object.handle));
	manager_kill_daemon();
	assert_int_equal(queue_count("work", "failed"), 1);
	assert_int_equal(expect_number(cache, failed_of(work), 5).deliveries, 2);
}

static void clones_envelopes_replies_and_a_shutdown_survive_a_restart(void **state)
{
	struct slabd_object object, clone;
	slabd_queue *answers;

	make();
	answers = QUEUE(cache, NULL);
	object = numbered(cache, 5);
	clone = clone_of(cache, &object);
	OK(send_with_meta(work, &clone, "time", answers) ?: slabd_queue_shutdown(work));
	manager_kill_daemon();
	assert_int_equal(queue_count("work", "clones"), 1);
	assert_int_equal(send_number(cache, queue_open(cache, "work"), 0, 0), -EPIPE);
	OK(slabd_receive(work, 0, &message) ?: slabd_reply(cache, &message, object.handle, 8, 0));
	OK(slabd_receive(answers, 0, &message));
	assert_true(meta_is(&message, "time"));
	kill(fixture.daemon, SIGSTOP);
	queue_close(answers);
	manager_kill_daemon();
	EVENTUALLY(manager_stored_count() == 6);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MANAGED_TEST(queues_keep_their_messages_subscribers_and_descriptors),
		MANAGED_TEST(the_daemon_may_die_at_each_step_of_a_sweep),
		MANAGED_TEST(death_at_each_step_leaves_a_whole_queue_or_none),
		MANAGED_TEST(failed_messages_survive_a_restart),
		MANAGED_TEST(clones_envelopes_replies_and_a_shutdown_survive_a_restart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
