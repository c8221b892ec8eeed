/* "slabctl receive" exits 0 only if it has written just what one "slabctl send" read. */
#include "tests/support/queues.h"

#define HERE "cd $TEST_DIRECTORY; "
#define NON_BLOCKING \
	"/usr/bin/python3 -c 'import os, sys; os.set_blocking(0, False); os.set_blocking(1, False); os.execvp(sys.argv[1], sys.argv[1:])' "

static void prepare(void)
{
	shell(0, HERE "seq 30000 >in; slabctl create c --size 4k");
}

static void a_failed_write_leaves_the_message_for_the_next_try(void **state)
{
	prepare();
	for (int deliveries = 1; deliveries <= 2; deliveries++) {
		shell(0, HERE "slabctl send c q%d --max-deliveries %d <in", deliveries, deliveries);
		for (int tries = 0; tries < 3; tries++)
			assert_contains(shell(1, "slabctl receive c q%d >/dev/full", deliveries),
					"No space");
		shell(0, HERE "slabctl receive c q%d >out && cmp in out", deliveries);
	}
	assert_int_equal(count_of("c", "active_objects") + count_of("c", "failed_objects"), 0);
}

static void part_of_a_stream_is_an_error(void **state)
{
	slabd_cache *cache;
	struct slabd_message message;

	prepare();
	cache = cache_open("c");
	shell(0, HERE "slabctl send c q <in");
	OK(slabd_receive(queue_open(cache, "q"), 0, &message));
	assert_contains(shell(1, "slabctl receive c q >/dev/null"), "another receiver had part");
}

static void kill_a_sender(void)
{
	shell(0, HERE
	      "rm -f feed; mkfifo feed; slabctl send c q <feed & exec 3>feed; echo half >&3; "
	      "until slabctl --json queues c | jq -e '.queues[0].waiting == 1'; do :; done; kill -KILL $!; wait");
}

static void a_sender_that_fails_or_dies_ends_its_receiver_with_an_error(void **state)
{
	prepare();
	assert_contains(shell(1, "slabctl send c q </"), "Is a directory");
	assert_contains(shell(1, "slabctl receive c q"), "the sender failed");
	kill_a_sender();
	assert_contains(shell(1, "slabctl receive c q"), "the sender died");
	kill_a_sender();
	shell(0, HERE "slabctl send c q <in");
	assert_contains(shell(1, "slabctl receive c q >/dev/null"), "another sender's messages");
}

static void another_program_may_end_a_stream_in_an_object_that_had_a_mark(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 2);
	slabd_queue *queue = QUEUE(cache, "q");

	shell(0, "echo x | slabctl send c q && slabctl receive c q");
	for (int i = 0; i < 2; i++)
		OK(slabd_send(queue, acquire(cache).handle, 0, 0));
	assert_string_equal(shell(0, "slabctl receive c q && slabctl receive c q"), "");
}

static void a_retained_setting_is_not_displaced_by_its_end(void **state)
{
	prepare();
	shell(0, "echo x | slabctl send c b --broadcast --retain 1");
	assert_string_equal(shell(0, "slabctl receive c b"), "x\n");
}

static void a_refused_command_creates_nothing(void **state)
{
	prepare();
	assert_contains(shell(1, "slabctl receive c q --drop-oldest"), "add --broadcast");
	shell(0, "slabctl --json queues | jq -e '.queues == []'");
}

static void non_blocking_streams_are_waited_for(void **state)
{
	prepare();
	shell(0, HERE "(sleep 0.3; cat in) | " NON_BLOCKING "slabctl send c q --depth 1000");
	shell(0, HERE NON_BLOCKING "slabctl receive c q </dev/null | (sleep 0.3; cmp - in)");
	shell(0,
	      "slabctl get c $( (sleep 0.3; echo x) | " NON_BLOCKING "slabctl put c) | grep -x x");
}

static void a_sender_waits_at_a_budget(void **state)
{
	configure("[daemon]\nmemory = 4 MiB");
	shell(0, HERE
	      "slabctl create c --size 64k; head -c 12M /dev/urandom >in; slabctl send c q <in & "
	      "until grep -q budget log; do sleep 0.01; done; slabctl receive c q | cmp - in && wait $!");
}

static void another_programs_failed_message_stays_out_of_the_stream(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	slabd_queue *queue = QUEUE(cache, "q");
	struct slabd_message message;

	OK(send_number(cache, queue, 0x21, 0) ?: slabd_receive(queue, 0, &message) ?: slabd_requeue(queue, message.object.handle));
	assert_string_equal(shell(0, "echo hello | slabctl send c q && slabctl receive c q"),
			    "hello\n");
	assert_int_equal(queue_count("q", "failed"), 1);
}

static void metadata_is_sent_and_a_shutdown_ends_a_receiver(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	slabd_queue *queue = QUEUE(cache, "q");
	struct slabd_message message;

	assert_contains(shell(1, "slabctl send c other --meta $(printf %%065d 0)"),
			"max-meta-size");
	shell(0, "echo x | slabctl send c q --meta 'a b'");
	OK(slabd_receive(queue, 0, &message));
	assert_int_equal(message.meta_size, 3);
	assert_memory_equal(message.meta, "a b", 3);
	OK(slabd_receive(queue, 0, &message) ?: send_number(cache, queue, 'y', 0));
	assert_string_equal(shell(0, "slabctl shutdown c q && slabctl receive c q"), "y");
	assert_contains(shell(1, "echo x | slabctl send c q"), "shut down");
	assert_contains(shell(1, "slabctl shutdown c other"), "no queue named");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_failed_write_leaves_the_message_for_the_next_try),
		TEST(part_of_a_stream_is_an_error),
		TEST(a_sender_that_fails_or_dies_ends_its_receiver_with_an_error),
		TEST(another_program_may_end_a_stream_in_an_object_that_had_a_mark),
		TEST(a_retained_setting_is_not_displaced_by_its_end),
		TEST(a_refused_command_creates_nothing),
		TEST(non_blocking_streams_are_waited_for),
		TEST(a_sender_waits_at_a_budget),
		TEST(another_programs_failed_message_stays_out_of_the_stream),
		TEST(metadata_is_sent_and_a_shutdown_ends_a_receiver),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
