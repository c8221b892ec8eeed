/*
 * Waiting on a queue. A waiter also wakes once a second by itself, which would hide a missed
 * wake-up. So these tests make so many round trips that one missed in a hundred would outlast their
 * patience.
 */
#include <event2/event.h>
#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>

#include "tests/support/queues.h"

#define ROUND_TRIPS 3000

static slabd_cache *cache;
static slabd_queue *there, *back;
static struct slabd_message message;

static void make(uint64_t flags)
{
	cache = CREATE("c", .object_size = 64, .limit = 64, .reserve = 64);
	there = QUEUE(cache, "there", .flags = flags, .depth = 4);
	back = QUEUE(cache, "back");
}

static bool is_readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) == 1;
}

static void answer(void)
{
	REQUIRE(send_number(cache, back, number_in(&message.object), 0) == 0);
	REQUIRE(slabd_release(cache, message.object.handle) == 0);
}

static void answer_all(evutil_socket_t fd, short what, void *context)
{
	while (slabd_receive(there, 0, &message) == 0)
		answer();
}

static void echo_by_sleeping(void)
{
	while (slabd_receive(there, -1, &message) == 0)
		answer();
}

static void echo_by_poll(void)
{
	const int fd = slabd_queue_fd(there, POLLIN);

	/* It is level-triggered, so one receive for each wake-up is enough. */
	while (is_readable(fd, -1))
		if (slabd_receive(there, 0, &message) == 0)
			answer();
}

static void echo_by_epoll(void)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	const int epoll = epoll_create1(0);

	REQUIRE(epoll_ctl(epoll, EPOLL_CTL_ADD, slabd_queue_fd(there, POLLIN), &event) == 0);
	while (epoll_wait(epoll, &event, 1, -1) == 1)
		answer_all(-1, 0, NULL);
}

static void echo_by_libevent(void)
{
	struct event_base *base = event_base_new();

	event_add(event_new(base, slabd_queue_fd(there, POLLIN), EV_READ | EV_PERSIST, answer_all,
			    NULL),
		  NULL);
	event_base_dispatch(base);
}

static void (*echo)(void);

static void run_echo(void *broadcast)
{
	REQUIRE(!broadcast || slabd_queue_subscribe(there, 0, 0) == 0);
	tell(parent, 0);
	echo();
}

static void no_way_of_waiting_for_a_message_misses_one(void **state)
{
	static void (*const ways[])(void) = { echo_by_sleeping, echo_by_poll, echo_by_epoll,
					      echo_by_libevent };

	make(0);
	for (int broadcast = 0; broadcast < 2; broadcast++) {
		if (broadcast)
			there = QUEUE(cache, "all", BROADCAST);
		/* A forked child gets a descriptor of its own, under the same number. */
		assert_true(slabd_queue_fd(there, POLLIN) >= 0);
		for (size_t way = 0; way < ARRAY_SIZE(ways); way++) {
			const int64_t give_up_ms = now_ms() + PATIENCE_MS;
			struct child child;

			echo = ways[way];
			child = spawn(run_echo, broadcast ? &broadcast : NULL);
			hear(child);
			for (int i = 0; i < ROUND_TRIPS; i++) {
				OK(send_number(cache, there, i, 0));
				expect_number(cache, back, i);
				assert_true(now_ms() < give_up_ms);
			}
			child_kill(child);
		}
	}
}

static void fill_whenever_there_is_room(void *by_poll)
{
	const int fd = by_poll ? slabd_queue_fd(there, POLLOUT) : -1;

	for (uint64_t number = 0;; number++) {
		while (send_number(cache, there, number, by_poll ? 0 : -1) < 0)
			is_readable(fd, -1);
		REQUIRE(send_number(cache, back, number, -1) == 0);
	}
}

/* Each receive makes room for one, and the next comes only after the sender has used that. */
static void a_sender_is_woken_by_room_for_a_single_message(void **state)
{
	make(0);
	for (int round = 0; round < 4; round++) {
		const int64_t give_up_ms = now_ms() + PATIENCE_MS;
		struct child child;
		char name[8];

		snprintf(name, sizeof(name), "q%d", round);
		there = QUEUE(cache, name, .flags = round / 2 ? SLABD_QUEUE_BROADCAST : 0,
			      .depth = 4);
		OK(round / 2 ? slabd_queue_subscribe(there, 0, 0) : 0);
		child = spawn(fill_whenever_there_is_room, round % 2 ? &round : NULL);
		for (int i = 0; i < ROUND_TRIPS + 4; i++) {
			if (i >= 4)
				expect_number(cache, there, i - 4);
			expect_number(cache, back, i);
			assert_true(now_ms() < give_up_ms);
		}
		child_kill(child);
	}
}

static void the_descriptor_is_readable_while_a_call_may_succeed(void **state)
{
	int in, out;

	make(0);
	in = slabd_queue_fd(there, POLLIN);
	out = slabd_queue_fd(there, POLLOUT);
	assert_int_equal(slabd_queue_fd(there, POLLIN), in);
	assert_true(is_readable(out, 0));
	/* The timer makes it readable once a second, so allow for that. */
	EVENTUALLY(slabd_receive(there, 0, &message) == -EAGAIN && !is_readable(in, 0));
	while (send_number(cache, there, 1, 0) == 0)
		assert_true(is_readable(in, 0));
	EVENTUALLY(send_number(cache, there, 1, 0) == -EAGAIN && !is_readable(out, 0));
	expect_number(cache, there, 1);
	assert_true(is_readable(out, 0) && is_readable(in, 0));
}

static void wait_to_receive(void *subscribe)
{
	REQUIRE(!subscribe || slabd_queue_subscribe(there, 0, 0) == 0);
	while (slabd_receive(there, -1, &message) == 0)
		REQUIRE(slabd_release(cache, message.object.handle) == 0);
	tell(parent, strstr(slabd_last_error(), "destroyed") ? 'd'
		     : strstr(slabd_last_error(), "lost")    ? 'l'
							     : 0);
}

static void send_for_ever(void *unused)
{
	while (send_number(cache, there, 0, -1) == 0)
		;
	tell(parent, strstr(slabd_last_error(), "lost") ? 'l' : 0);
}

static long wake_ups(struct child child)
{
	return strtol(shell(0, "awk '/^voluntary/ { print $2 }' /proc/%d/status", child.pid), NULL,
		      10);
}

/* One subscriber is behind, so the queue is full for the sender while it is empty for the other. */
static void waiters_on_both_sides_of_a_broadcast_wake_once_a_second(void **state)
{
	struct child children[2];
	long before[2];
	int64_t started;

	make(SLABD_QUEUE_BROADCAST);
	subscriber(cache, "there", 0, 0);
	children[0] = spawn(wait_to_receive, &started);
	wait_until_asleep(children[0]);
	children[1] = spawn(send_for_ever, NULL);
	EVENTUALLY(queue_count("there", "waiting") == 4);
	wait_until_asleep(children[1]);

	started = now_ms();
	for (int i = 0; i < 2; i++)
		before[i] = wake_ups(children[i]);
	usleep(2200000);
	for (int i = 0; i < 2; i++)
		assert_in_range(wake_ups(children[i]) - before[i], 1,
				3 + (now_ms() - started) / 1000);
}

static void a_waiter_learns_that_its_cache_was_destroyed(void **state)
{
	struct child child;
	int fd;

	make(0);
	fd = slabd_queue_fd(back, POLLIN);
	child = spawn(wait_to_receive, NULL);
	wait_until_asleep(child);
	OK(slabd_cache_destroy(fixture.link, "c"));
	assert_true(is_readable(fd, 0));
	FAILS(slabd_receive(back, 0, &message), EIDRM, "was destroyed");
	assert_int_equal(hear(child), 'd');
}

static void queues_work_with_no_daemon_until_a_new_one_disowns_them(void **state)
{
	struct child receiver, sender;
	slabd_queue *idle, *full;
	int r;

	make(0);
	idle = there;
	full = QUEUE(cache, "full", .depth = 1);
	receiver = spawn(wait_to_receive, NULL);
	there = full;
	sender = spawn(send_for_ever, NULL);
	wait_until_asleep(receiver);
	wait_until_asleep(sender);
	OK(send_number(cache, back, 1, 0));

	daemon_kill();
	expect_number(cache, back, 1);
	FAILS(slabd_receive(back, 2100, &message), ETIMEDOUT, "no message");
	OK(send_number(cache, idle, 2, 0));
	OK(send_number(cache, back, 3, 0));

	daemon_start("", "");
	assert_int_equal(hear(receiver), 'l');
	assert_int_equal(hear(sender), 'l');
	expect_number(cache, back, 3);
	do
		assert_true(is_readable(slabd_queue_fd(back, POLLIN), PATIENCE_MS));
	while ((r = slabd_receive(back, 0, &message)) == -EAGAIN);
	FAILS(r, EIDRM, "was lost");
}

static void on_alarm(int number)
{
}

static void *wait_in_a_thread(void *unused)
{
	slabd_receive(there, -1, &message);
	return NULL;
}

static void a_wait_ends_with_a_signal_a_cancellation_or_its_time_even_while_spinning(void **state)
{
	pthread_t thread;
	void *result;

	make(0);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm, .sa_flags = SA_RESTART },
		  NULL);
	ualarm(20000, 20000);
	FAILS(slabd_receive(there, -1, &message), EINTR, "a signal");
	ualarm(0, 0);
	FAILS(slabd_receive(QUEUE(cache, "spinning", .spin_us = UINT32_MAX), 5, &message),
	      ETIMEDOUT, "time is up");

	if (SANITIZED)
		return;
	REQUIRE(pthread_create(&thread, NULL, wait_in_a_thread, NULL) == 0);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

#define SPUN_MESSAGES 20000

static void receive_now_singly_and_now_in_bulk(void *queue)
{
	struct slabd_message messages[8];

	for (uint64_t number = 0; number < SPUN_MESSAGES;) {
		const int count =
			slabd_receive_bulk(queue, PATIENCE_MS, messages, number / 1000 % 2 ? 8 : 1);

		REQUIRE(count > 0);
		for (int i = 0; i < count; i++)
			REQUIRE(number_in(&messages[i].object) == number++ &&
				slabd_release(cache, messages[i].object.handle) == 0);
	}
}

static void a_stream_whose_sides_spin_keeps_its_order(void **state)
{
	slabd_queue *queue;
	struct child child;

	cache = CREATE("c", .object_size = 64);
	queue = QUEUE(cache, "q", .depth = 16, .spin_us = 20);
	child = spawn(receive_now_singly_and_now_in_bulk, queue);
	for (uint64_t number = 0; number < SPUN_MESSAGES; number++)
		OK(send_number(cache, queue, number, PATIENCE_MS));
	child_join(child);
}

static void every_subscriber_can_wait_in_a_nested_epoll_loop(void **state)
{
	enum {
		COUNT = 1024
	};
	static slabd_queue *subscribers[COUNT];
	static int loops[COUNT][2];
	slabd_cache *wide = CREATE("wide", .object_size = 64, .limit = 4, .max_readers = COUNT);
	slabd_queue *all = QUEUE(wide, "all", BROADCAST);
	struct epoll_event event = { .events = EPOLLIN };

	skip_if(allow_all_descriptors() < 8 * COUNT, "descriptors");
	for (int i = 0; i < COUNT; i++) {
		OK(slabd_queue_open(wide, "all", &subscribers[i]));
		OK(slabd_queue_subscribe(subscribers[i], 0, 0));
		for (int depth = 0, inner = slabd_queue_fd(subscribers[i], POLLIN); depth < 2;
		     depth++) {
			loops[i][depth] = epoll_create1(EPOLL_CLOEXEC);
			assert_int_equal(epoll_ctl(loops[i][depth], EPOLL_CTL_ADD, inner, &event),
					 0);
			inner = loops[i][depth];
		}
		assert_empty(subscribers[i]);
	}
	OK(send_number(wide, all, 7, 0));
	for (int i = 0; i < COUNT; i++) {
		struct epoll_event causes[2] = { 0 };

		/* Once a second the timer wakes it too, so look for the queue's own edge. */
		assert_int_equal(epoll_wait(loops[i][1], causes, 1, PATIENCE_MS), 1);
		EVENTUALLY(epoll_wait(slabd_queue_fd(subscribers[i], POLLIN), causes, 2, 0) > 0 &&
			   (causes[0].events | causes[1].events) & EPOLLOUT);
		expect_number(wide, subscribers[i], 7);
		slabd_queue_close(subscribers[i]);
		close(loops[i][0]);
		close(loops[i][1]);
	}
}

static void a_send_to_a_lost_cache_fails_once_nobody_receives(void **state)
{
	slabd_cache *lost = CREATE("lost", .object_size = 64, .reserve = 4);
	slabd_queue *all = QUEUE(lost, "all", BROADCAST);

	OK(send_number(lost, all, 0, 0));
	daemon_stop();
	daemon_start("", "");
	EVENTUALLY(send_number(lost, all, 0, 0) == -EIDRM);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_way_of_waiting_for_a_message_misses_one),
		TEST(a_sender_is_woken_by_room_for_a_single_message),
		TEST(the_descriptor_is_readable_while_a_call_may_succeed),
		TEST(waiters_on_both_sides_of_a_broadcast_wake_once_a_second),
		TEST(a_waiter_learns_that_its_cache_was_destroyed),
		TEST(queues_work_with_no_daemon_until_a_new_one_disowns_them),
		TEST(a_wait_ends_with_a_signal_a_cancellation_or_its_time_even_while_spinning),
		TEST(a_stream_whose_sides_spin_keeps_its_order),
		TEST(every_subscriber_can_wait_in_a_nested_epoll_loop),
		TEST(a_send_to_a_lost_cache_fails_once_nobody_receives),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
