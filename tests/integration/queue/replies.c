/* Requests, replies, and the nameless queues that they go to. */
#include <poll.h>
#include <sys/epoll.h>

#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *requests;
static struct slabd_message request;

static void make(void)
{
	cache = CREATE("c", .object_size = 8, .limit = 4);
	requests = QUEUE(cache, "requests");
}

static void ask(slabd_queue *answers, uint64_t number)
{
	const struct slabd_object object = numbered(cache, number);

	REQUIRE(send_with_meta(requests, &object, "question", answers) == 0);
}

static int answer(void)
{
	OK(slabd_receive(requests, PATIENCE_MS, &request));
	return slabd_reply(cache, &request, request.object.handle, 8, 0);
}

static long count_queues(void)
{
	return strtol(shell(0, "slabctl --json top | head -n 1 | jq '.queues | length' || true"),
		      NULL, 10);
}

static void an_answer_has_its_requests_metadata_and_wakes_a_poller(void **state)
{
	make();
	for (int is_named = 0; is_named < 2; is_named++) {
		slabd_queue *answers = QUEUE(cache, is_named ? "answers" : NULL);
		struct epoll_event event;
		struct slabd_message reply;
		const int fd = slabd_queue_fd(answers, POLLIN);

		ask(answers, 7);
		OK(answer());
		EVENTUALLY(epoll_wait(fd, &event, 1, 0) == 1 && event.events & EPOLLOUT);
		OK(slabd_receive(answers, 0, &reply));
		assert_true(number_in(&reply.object) == 7 && meta_is(&reply, "question") &&
			    !reply.reply_to);
		FAILS(slabd_reply(cache, &reply, reply.object.handle, 8, 0), EINVAL,
		      "no answer is wanted");
		OK(slabd_release(cache, reply.object.handle));
	}
	assert_contains(shell(0, "slabctl queues"), "reply/");
	FAILS(slabd_queue_create(cache, NULL, QUEUE_OPTIONS_OF(BROADCAST), &requests), EINVAL,
	      "is for replies");
}

static void ask_twice_and_wait(void *unused)
{
	slabd_queue *answers;

	REQUIRE(slabd_queue_create(cache, NULL, NULL, &answers) == 0);
	ask(answers, 1);
	ask(answers, 2);
	tell(parent, 0);
	pause();
}

static void a_dead_clients_replies_are_freed_and_its_server_is_told(void **state)
{
	make();
	for (int clients = 0; clients < 100; clients++) {
		const struct child client = spawn(ask_twice_and_wait, NULL);

		hear(client);
		OK(answer());
		child_kill(client);
		queue_count("requests", "waiting");
		FAILS(answer(), EPIPE, "the asker is gone");
		OK(slabd_release(cache, request.object.handle));
	}
	assert_sound("c");
	assert_gives_out(cache, 4);
	assert_int_equal(count_queues(), 1);
	assert_in_range(strtol(shell(0, "grep -c slabd-queue /proc/%d/maps", getpid()), NULL, 10),
			1, 40);
}

static void close_it(void *answers)
{
	slabd_queue_close(answers);
}

static void it_ends_when_its_creator_closes_it_and_not_when_a_child_does(void **state)
{
	slabd_queue *answers;

	make();
	answers = QUEUE(cache, NULL);
	child_join(spawn(close_it, answers));
	for (int i = 0; i < 3; i++)
		ask(answers, i);
	OK(answer());
	queue_close(answers);
	FAILS(answer(), EPIPE, "the asker is gone");
	EVENTUALLY(count_queues() == 1);
	EVENTUALLY(count_of("c", "active_objects") == 2);
}

static void a_server_keeps_no_descriptor_and_needs_the_daemon_once_for_each_client(void **state)
{
	enum {
		CLIENTS = 1000
	};
	static slabd_queue *answers[CLIENTS];
	int descriptors;

	configure("[daemon]\nuser-queues = 2000");
	make();
	descriptors = count_descriptors(getpid());
	for (int i = 0; i < CLIENTS; i++)
		OK(slabd_queue_create(cache, NULL, NULL, &answers[i]));
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < CLIENTS; i++) {
			ask(answers[i], i);
			OK(answer());
			expect_number(cache, answers[i], i);
		}
		kill(fixture.daemon, round ? SIGCONT : SIGSTOP);
	}
	assert_int_equal(count_descriptors(getpid()), descriptors);
	for (int i = 0; i < CLIENTS; i++)
		slabd_queue_close(answers[i]);
}

static void a_server_does_not_keep_a_named_queue_open(void **state)
{
	slabd_queue *answers;

	make();
	ask(answers = QUEUE(cache, "answers"), 7);
	OK(answer());
	queue_close(answers);
	OK(slabd_queue_destroy(cache, "answers"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_answer_has_its_requests_metadata_and_wakes_a_poller),
		TEST(a_dead_clients_replies_are_freed_and_its_server_is_told),
		TEST(it_ends_when_its_creator_closes_it_and_not_when_a_child_does),
		TEST(a_server_keeps_no_descriptor_and_needs_the_daemon_once_for_each_client),
		TEST(a_server_does_not_keep_a_named_queue_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
