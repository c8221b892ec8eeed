/* Many receivers of one queue, runs that meet, and rings that have gone far. */
#include <limits.h>
#include <poll.h>
#include <sys/mman.h>

#include "client/lib/queue/queue.h"
#include "tests/support/queues.h"

#define WORKERS 24

static slabd_cache *cache;
static slabd_queue *jobs, *answers;
static struct slabd_message message;

static void make(void)
{
	cache = CREATE("c", .object_size = 64, .limit = 4096, .reserve = 4096, .max_readers = 128);
	jobs = QUEUE(cache, "jobs");
	answers = QUEUE(cache, "answers");
}

static void work(void *by_poll)
{
	const int fd = by_poll ? slabd_queue_fd(jobs, POLLIN) : -1;

	REQUIRE(slabd_receive(jobs, 0, &message) == -EAGAIN);
	tell(parent, 0);
	for (;;) {
		if (slabd_receive(jobs, by_poll ? 0 : -1, &message) == 0)
			REQUIRE(slabd_send(answers, message.object.handle, message.object.size,
					   -1) == 0);
		else
			poll(&(struct pollfd){ fd, POLLIN }, 1, -1);
	}
}

static void round_trips(int count)
{
	for (int i = 0; i < count; i++, usleep(500)) {
		OK(send_number(cache, jobs, i, 0));
		expect_number(cache, answers, i);
	}
}

static long sleeps_of(const struct child *children, int count)
{
	char files[WORKERS * 32] = "";

	for (int i = 0; i < count; i++)
		snprintf(strchr(files, 0), 32, " /proc/%d/task/*/status", children[i].pid);
	return strtol(shell(0, "awk '/^voluntary/ { sum += $2 } END { print sum }' %s", files),
		      NULL, 10);
}

static void a_message_wakes_about_one_receiver_whether_they_block_or_poll(void **state)
{
	/* The sanitizers sleep for reasons of their own. */
	skip_if(SANITIZED, "sanitizer");
	make();
	for (int by_poll = 0; by_poll < 2; by_poll++) {
		struct child workers[WORKERS];
		int64_t started;
		long sleeps;

		for (int i = 0; i < WORKERS; i++)
			hear(workers[i] = spawn(work, by_poll ? &by_poll : NULL));
		started = now_ms();
		sleeps = sleeps_of(workers, WORKERS);
		round_trips(200);
		sleeps = sleeps_of(workers, WORKERS) - sleeps;
		/* Each also looks once a second, and the standby naps. */
		assert_in_range(sleeps, 1, 200 * 7 + (now_ms() - started) * (WORKERS + 250) / 1000);
		children_kill_all();
		assert_sound("c");
	}
}

static void poll_and_never_receive(void *unused)
{
	REQUIRE(slabd_queue_fd(jobs, POLLIN) >= 0);
	do {
		REQUIRE(slabd_receive(jobs, 0, &message) == -EAGAIN);
		tell(parent, 0);
	} while (hear(parent));
}

/* The look that comes each second would serve too, but not this many times within the patience. */
static void pollers_that_do_not_receive_hold_no_message_up(void **state)
{
	struct child idlers[6], worker;
	int64_t give_up_ms;

	make();
	for (size_t i = 0; i < ARRAY_SIZE(idlers); i++)
		hear(idlers[i] = spawn(poll_and_never_receive, NULL));
	hear(worker = spawn(work, &worker));
	give_up_ms = now_ms() + PATIENCE_MS;
	for (int round = 0; round < 60; round++) {
		round_trips(1);
		for (size_t i = 0; i < ARRAY_SIZE(idlers); i++) {
			tell(idlers[i], 1);
			hear(idlers[i]);
		}
		assert_true(now_ms() < give_up_ms);
	}
}

/* It sleeps where a receiver does, and so takes a wake-up as one would that then stopped or died.
 */
static void swallow_wake_ups(void *unused)
{
	struct bell *bell = &jobs->view.header->data;

	do {
		struct crew_member member = { .is_warm = true };

		crew_arm(bell, &member, 0);
		tell(parent, 0);
		crew_sleep(bell, &member, PATIENCE_MS * INT64_C(1000));
	} while (hear(parent));
}

static void a_wake_up_that_goes_to_a_failing_receiver_is_not_lost(void **state)
{
	const int64_t give_up_ms = now_ms() + PATIENCE_MS;
	struct child failing;

	make();
	for (int i = 0; i < 3; i++)
		hear(spawn(work, NULL));
	failing = spawn(swallow_wake_ups, NULL);
	for (int round = 0; round < 100; round++) {
		hear(failing);
		usleep(round % 4 * 5000);
		round_trips(1);
		crew_wake(&jobs->view.header->data, INT_MAX);
		tell(failing, 1);
		assert_true(now_ms() < give_up_ms);
	}
}

#define EACH 20000

static void send_runs(void *first)
{
	struct slabd_object objects[40];

	for (uint64_t sent = 0, count; sent < EACH; sent += count) {
		count = MIN(1 + sent % ARRAY_SIZE(objects), EACH - sent);
		for (uint64_t i = 0; i < count; i++)
			objects[i] = numbered(cache, *(uint64_t *)first + sent + i);
		for (int done = 0, r; (uint64_t)done < count; done += r)
			REQUIRE((r = slabd_send_bulk(jobs, objects + done, count - done, -1)) > 0);
	}
}

static _Atomic uint8_t *arrivals;

static void receive_runs(void *unused)
{
	struct slabd_message messages[50];
	uint64_t next[2] = { 0, EACH };

	for (int count;
	     (count = slabd_receive_bulk(jobs, -1, messages, ARRAY_SIZE(messages))) != -EPIPE;) {
		REQUIRE(count > 0);
		for (int i = 0; i < count; i++) {
			const uint64_t number = number_in(&messages[i].object);

			REQUIRE(number >= next[number / EACH] && arrivals[number]++ == 0);
			next[number / EACH] = number + 1;
			REQUIRE(slabd_release(cache, messages[i].object.handle) == 0);
		}
	}
}

static void runs_of_several_senders_and_receivers_keep_each_senders_order(void **state)
{
	struct child senders[2], receivers[2];

	make();
	arrivals = mmap(NULL, 2 * (size_t)EACH, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	for (uint64_t i = 0; i < 2; i++) {
		senders[i] = spawn(send_runs, &(uint64_t){ i * EACH });
		receivers[i] = spawn(receive_runs, NULL);
	}
	child_join(senders[0]);
	child_join(senders[1]);
	OK(slabd_queue_shutdown(jobs));
	child_join(receivers[0]);
	child_join(receivers[1]);
	assert_null(memchr((void *)arrivals, 0, 2 * (size_t)EACH));
	munmap((void *)arrivals, 2 * (size_t)EACH);
	assert_sound("c");
}

static void die_with_one(void *queue)
{
	REQUIRE(slabd_receive(queue, 0, &message) == 0);
	raise(SIGKILL);
}

static void positions_pass_two_to_the_31st_and_32nd(void **state)
{
	make();
	for (int round = 0; round < 4; round++) {
		const uint64_t start = (UINT64_C(1) << (31 + round % 2)) - 50;
		const bool is_broadcast = round >= 2;
		struct slabd_message messages[30];
		struct slabd_object objects[30];
		slabd_queue *queue;
		char name[8];

		snprintf(name, sizeof(name), "q%d", round);
		queue = QUEUE(cache, name, .depth = 32,
			      .flags = is_broadcast ? SLABD_QUEUE_BROADCAST : 0,
			      .max_deliveries = is_broadcast ? 0 : 2);
		queue_start_at(&queue->view, start);
		OK(is_broadcast ? slabd_queue_subscribe(queue, 0, 0) : 0);
		for (uint64_t next = 0; next < 120;) {
			for (size_t i = 0; i < ARRAY_SIZE(objects); i++)
				objects[i] = numbered(cache, next + i);
			assert_int_equal(slabd_send_bulk(queue, objects, ARRAY_SIZE(objects), 0),
					 ARRAY_SIZE(objects));
			if (!is_broadcast) {
				const struct child child = spawn(die_with_one, queue);

				EVENTUALLY(queue_count(name, "redeliveries") > (int64_t)next / 30);
				child_kill(child);
				/* The sweep counts a repeat before it sets that aside. */
				EVENTUALLY(backlog_is_pending(
						   &queue->view.header->aside[ASIDE_REPEAT]) &&
					   slabd_queue_count(queue) == 30);
			}
			for (const uint64_t end = next + ARRAY_SIZE(objects); next < end;) {
				const int count = slabd_receive_bulk(queue, 0, messages,
								     ARRAY_SIZE(messages));

				assert_true(count > 0);
				for (int i = 0; i < count; i++, next++) {
					assert_int_equal(messages[i].sequence, start + next);
					assert_int_equal(number_in(&messages[i].object), next);
					OK(slabd_release(cache, messages[i].object.handle));
				}
			}
		}
		assert_sound("c");
	}
}

static void the_large_object_that_was_freed_last_is_used_first(void **state)
{
	slabd_cache *reader;

	cache = CREATE("c", .object_size = MIB, .prewarm = 4, .limit = 4);
	reader = cache_open("c");
	for (int is_broadcast = 0; is_broadcast < 2; is_broadcast++) {
		const char *name = is_broadcast ? "all" : "one";
		slabd_queue *out =
			QUEUE(cache, name, .flags = is_broadcast ? SLABD_QUEUE_BROADCAST : 0);
		slabd_queue *in =
			is_broadcast ? subscriber(reader, name, 0, 0) : queue_open(reader, name);
		struct slabd_object next;

		for (uint64_t number = 0; number < 4; number++) {
			next = acquire(cache);
			*(uint64_t *)next.data = number;
			OK(slabd_send(out, next.handle, sizeof(number), 0));
		}
		for (uint64_t number = 0; number < 4; number++)
			expect_number(reader, in, number);
		next = acquire(cache);
		assert_int_equal(number_in(&next), 3);
		OK(slabd_release(cache, next.handle));
	}
}

static void senders_descriptors_cost_a_lone_receiver_no_thread(void **state)
{
	make();
	for (int i = 0; i < 3; i++)
		assert_true(slabd_queue_fd(queue_open(cache, "jobs"), POLLOUT) >= 0);
	assert_true(slabd_queue_fd(jobs, POLLIN) >= 0);
	assert_false(jobs->pollers[RECEIVING].relay.process);
}

static void answer_each_broadcast(void *unused)
{
	slabd_queue *all;
	int naps = 0;

	REQUIRE(slabd_queue_open(cache, "all", &all) == 0 && slabd_queue_subscribe(all, 0, 0) == 0);
	tell(parent, 0);
	for (int i = 0; i < 200; i++) {
		REQUIRE(slabd_receive(all, -1, &message) == 0);
		naps += all->nap_us != 0;
		REQUIRE(slabd_release(cache, message.object.handle) == 0 &&
			send_number(cache, answers, i, 0) == 0);
	}
	tell(parent, naps);
}

static void subscribers_that_do_not_sleep_are_no_crowd(void **state)
{
	struct child active;
	slabd_queue *all;

	make();
	all = QUEUE(cache, "all", BROADCAST);
	for (int i = 0; i < 100; i++)
		subscriber(cache, "all", 1, SLABD_DROP_OLDEST);
	hear(active = spawn(answer_each_broadcast, NULL));
	for (int i = 0; i < 200; i++) {
		OK(send_number(cache, all, i, 0));
		expect_number(cache, answers, i);
	}
	assert_int_equal(hear(active), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_message_wakes_about_one_receiver_whether_they_block_or_poll),
		TEST(pollers_that_do_not_receive_hold_no_message_up),
		TEST(a_wake_up_that_goes_to_a_failing_receiver_is_not_lost),
		TEST(runs_of_several_senders_and_receivers_keep_each_senders_order),
		TEST(positions_pass_two_to_the_31st_and_32nd),
		TEST(the_large_object_that_was_freed_last_is_used_first),
		TEST(senders_descriptors_cost_a_lone_receiver_no_thread),
		TEST(subscribers_that_do_not_sleep_are_no_crowd),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
