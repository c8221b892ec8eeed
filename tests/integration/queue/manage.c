/* Making, declaring, watching and destroying queues, and the limits on them. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "tests/support/queues.h"

static slabd_cache *cache;
static slabd_queue *queue;
static struct slabd_message message;

static void destroying_frees_what_waits_but_not_while_open_or_leased_from(void **state)
{
	int descriptors;

	cache = CREATE("c", .object_size = 64, .limit = 8);
	/* By its next reply, the daemon has closed the descriptors that it passed. */
	count_of("c", "slabs");
	descriptors = count_descriptors(fixture.daemon);
	queue = QUEUE(cache, "q", .max_deliveries = 2);
	OK(send_number(cache, queue, 0, 0));
	OK(send_number(cache, queue, 1, 0));
	OK(slabd_receive(queue, 0, &message));
	FAILS(slabd_queue_destroy(cache, "q"), EBUSY, "is open");
	queue_close(queue);
	FAILS(slabd_queue_destroy(cache, "q"), EBUSY, "may still come back");
	OK(slabd_release(cache, message.object.handle));
	FAILS(slabd_cache_destroy(fixture.link, "c"), EBUSY, "1 object in use");
	OK(slabd_queue_destroy(cache, "q"));
	assert_int_equal(count_of("c", "active_objects"), 0);
	FAILS(slabd_queue_destroy(cache, "q"), ENOENT, "no queue named");

	/* The next queue gets the same number. What is borrowed from a broadcast stays borrowed. */
	queue = QUEUE(cache, "q", BROADCAST, .retain = 2);
	OK(slabd_queue_subscribe(queue, 0, 0));
	assert_empty(queue);
	OK(send_number(cache, queue, 2, 0));
	OK(send_number(cache, queue, 3, 0));
	OK(slabd_receive(queue, 0, &message));
	queue_close(queue);
	OK(slabd_queue_destroy(cache, "q"));
	assert_int_equal(count_of("c", "active_objects"), 1);
	OK(slabd_release(cache, message.object.handle));
	assert_gives_out(cache, 8);
	EVENTUALLY(count_descriptors(fixture.daemon) == descriptors);
}

static void a_queue_tells_its_count_and_options_without_the_daemon(void **state)
{
	struct slabd_queue_options options = { sizeof(options) };
	slabd_queue *news;

	cache = CREATE("c", .object_size = 64, .prewarm = 8);
	queue = QUEUE(cache, "q", .max_deliveries = 2);
	news = QUEUE(cache, "news", BROADCAST, .retain = 2);
	kill(fixture.daemon, SIGSTOP);
	assert_int_equal(slabd_queue_count(queue), 0);
	for (int i = 0; i < 4; i++) {
		OK(send_number(cache, queue, i, 0));
		OK(send_number(cache, news, i, 0));
	}
	expect_number(cache, queue, 0);
	assert_int_equal(slabd_queue_count(queue), 3);
	assert_int_equal(slabd_queue_count(news), 2);
	OK(slabd_queue_get_options(queue, &options));
	assert_true(options.depth == 256 && options.max_deliveries == 2 && !options.flags);
	kill(fixture.daemon, SIGCONT);
}

static void queues_count_against_the_budgets_and_a_cache_has_4095(void **state)
{
	const int most = SANITIZED ? 100 : 4095;

	configure("[daemon]\nmemory = 20M\nuser-queues = 2");
	cache = CREATE("c", .object_size = 8);
	queue_close(QUEUE(cache, "big", .depth = 1 << 20));
	FAILS(slabd_queue_create(cache, "q", QUEUE_OPTIONS_OF(.depth = 1 << 20), &queue), ENOMEM,
	      "budget of 20 MiB");
	queue_close(QUEUE(cache, "small"));
	FAILS(slabd_queue_create(cache, "q", NULL, &queue), EDQUOT, "user-queues");
	cache_close(cache);
	OK(slabd_cache_destroy(fixture.link, "c"));
	EVENTUALLY(system("slabctl create c --size 1M --prewarm 19 2>/dev/null") == 0);
	shell(0, "slabctl destroy c");

	skip_if(allow_all_descriptors() < 2 * (uint64_t)most + 100, "descriptors");
	configure("[daemon]\nuser-queues = 9999");
	cache = CREATE("c", .object_size = 8);
	for (int number = 1; number <= most; number++) {
		char name[16];

		snprintf(name, sizeof(name), "q%d", number);
		queue = QUEUE(cache, name, .max_deliveries = 2, .depth = 1);
		if (number < most)
			queue_close(queue);
	}
	if (!SANITIZED)
		FAILS(slabd_queue_create(cache, "more", NULL, &queue), EDQUOT,
		      "limit of 4095 queues");
	OK(send_number(cache, queue, 7, 0));
	OK(slabd_receive(queue, 0, &message));
	slabd_cache_detach(cache);
	assert_int_equal(expect_number(cache, queue, 7).deliveries, 2);
	shell(0, "slabctl --json queues | jq -e '.queues | length == %d'", most);
}

static void try_as_a_stranger(void *expected)
{
	const char *parameters = "{\"name\":\"c\",\"queue\":\"q\"}";
	char *reply;

	become(NOBODY, 0);
	REQUIRE(slabd_call(fixture.link, "io.slabd.CreateQueue", parameters, NULL) ==
		*(int *)expected);
	REQUIRE(slabd_call(fixture.link, "io.slabd.OpenQueue", parameters, NULL) ==
		*(int *)expected);
	REQUIRE(slabd_call(fixture.link, "io.slabd.DestroyQueue", parameters, NULL) ==
		(*(int *)expected ?: -EBUSY));
	REQUIRE(slabd_call(fixture.link, "io.slabd.GetQueue", parameters, &reply) == 0);
	REQUIRE(strstr(reply, "\"lag\"") && !strstr(reply, "\"pid\"") == (*(int *)expected != 0));
}

static void a_caches_permissions_cover_its_queues(void **state)
{
	need_root();
	queue = QUEUE(CREATE("c", .object_size = 1), "q", BROADCAST);
	OK(slabd_queue_subscribe(queue, 0, 0));
	child_join(spawn(try_as_a_stranger, &(int){ -EACCES }));
	shell(0, "slabctl set c --mode 666");
	child_join(spawn(try_as_a_stranger, &(int){ 0 }));
}

#define QUEUE_NAMES "slabctl --json queues | jq -j '.queues[] | .name, .depth, \" \"'"

static void queues_are_declared_in_the_config(void **state)
{
	static const char *const bad[][2] = {
		{ "[queue c]", "[queue CACHE NAME]" },
		{ "[queue other q]", "cache \"other\", which is not declared" },
		{ "[queue c a b]", "\"a b\" is not a queue name" },
		{ "[queue c q]\nsize = 1", "unknown queue option \"size\"" },
		{ "[queue c q]\n[queue c/q]", "already declared" },
		{ "[queue c q]\nretain = 1", "retain is for a broadcast" },
		{ "[queue c new]\n[queue c used]\ndepth = 9", "destroy the queue first" },
		{ "[queue c new]\n[queue c huge]\ndepth = 1048576\n[daemon]\nmemory = 8M",
		  "budget" },
	};

	configure(
		"[Queue  c/used ]\nDepth = 3\nMax_Deliveries = 2\n[cache c]\nsize = 8\n[queue c idle]\nbroadcast = yes");
	assert_contains(shell(0, "slabd --check"), "1 cache and 2 queues");
	assert_int_equal(queue_count("used", "max_deliveries"), 2);
	shell(0, "slabctl send c used </dev/null");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_contains(
			shell(1,
			      "printf '[cache c]\nsize = 8\n%s' >$TEST_DIRECTORY/slabd.conf; slabctl reload",
			      bad[i][0]),
			bad[i][1]);
		EVENTUALLY(strcmp(shell(0, QUEUE_NAMES), "idle256 used3 ") == 0);
	}
	configure("[cache c]\nsize = 8");
	EVENTUALLY(strcmp(shell(0, QUEUE_NAMES), "used3 ") == 0);
}

static void two_shell_commands_carry_a_file(void **state)
{
	assert_contains(shell(1, "slabctl send c q"), "slabctl create c");
	shell(0,
	      "set -e; cd $TEST_DIRECTORY; slabctl create c --size 4k --limit 8; head -c 1000001 /dev/urandom >file; "
	      "slabctl receive c q >copy & slabctl send c q <file; wait $!; cmp file copy");
	assert_string_equal(
		shell(0,
		      "echo late | slabctl send c all --broadcast --retain 2; slabctl receive c all --drop-oldest"),
		"late\n");

	/* What could not be written comes again. */
	shell(0, "echo kept | slabctl send c safe --max-deliveries 2");
	assert_contains(shell(1, "slabctl receive c safe >/dev/full"), "cannot write");
	assert_int_equal(queue_count("safe", "waiting"), 2);
	assert_contains(shell(1, "slabctl receive c q --drop-oldest"), "is a work queue");
	assert_contains(shell(1, "slabctl create-queue c q --depth 1"), "exists with depth 256");
	assert_contains(shell(2, "slabctl create c --size 1 --depth 1"), "does not take --depth");
	shell(0, "slabctl destroy-queue c safe");
}

static void slabctl_shows_what_goes_on_in_the_queues(void **state)
{
	slabd_queue *all;

	shell(0,
	      "cd $TEST_DIRECTORY; (timeout 60 slabctl --timeout 2s monitor >events 2>&1 &) >/dev/null 2>&1; "
	      "until grep -sq listening events; do sleep 0.01; done");
	cache = CREATE("c", .object_size = 64, .flags = SLABD_CACHE_TRACK);
	queue = QUEUE(cache, "jobs", .depth = 9, .max_deliveries = 2);
	all = QUEUE(cache, "all", BROADCAST);
	OK(slabd_queue_subscribe(all, 2, SLABD_DROP_OLDEST));
	for (int i = 0; i < 5; i++)
		OK(send_number(cache, queue, i, 0) ?: send_number(cache, all, i, 0));
	expect_number(cache, all, 3);
	OK(slabd_receive(queue, 0, &message) ?: slabd_requeue(queue, message.object.handle));
	OK(slabd_receive(queue, 0, &message));

	assert_string_equal(
		shell(0,
		      "slabctl queues c | awk 'NF && $1 != \"CACHE\" { if (NR > 4) $3 = \"PID\"; $1 = $1; print }'"),
		"c all 1 256 0 0 0 1 1 3 0 0 yes 0 0 no\nc jobs 4 9 1 0 0 1 1 0 1 0 no 0 0 no\nc all PID manage 1 2 yes 3\n");
	shell(0,
	      "slabctl --json holders c | jq -e '.queued == 5 and .holders[0].leased == 1 and .holders[0].held == 1 and "
	      "[.objects[] | .handle != \"0000000000000000\", .queue] == [true, \"jobs\"]'");
	assert_contains(shell(0, "slabctl holders c"), "WAITING");
	assert_contains(shell(0, "slabctl metrics"),
			"\nslabd_queue_waiting_messages{cache=\"c\",queue=\"jobs\"} 4\n");
	assert_contains(shell(0, "trap '' PIPE; slabctl top --json | head -n 1"), "\"rate\":0");
	shell(0, "slabctl verify c");
	EVENTUALLY(strstr(shell(0, "cat $TEST_DIRECTORY/events"), "redeliver c/jobs: 1 message\n"));
	EVENTUALLY(strstr(shell(0, "cat $TEST_DIRECTORY/events"), "c/all: 3 messages\n"));
	assert_contains(shell(0, "cat $TEST_DIRECTORY/events"), "create_queue c/jobs");
}

static uint64_t *open_without_the_library(const char *name, int *fds, size_t *ret_size)
{
	AUTO_CLOSE int socket = raw_connect();
	json_auto_t *reply = NULL;
	char call[128];

	snprintf(
		call, sizeof(call),
		"{\"method\":\"io.slabd.OpenQueue\",\"parameters\":{\"name\":\"c\",\"queue\":\"%s\"}}",
		name);
	raw_send(socket, call);
	reply = raw_receive(socket, fds);
	*ret_size = field_integer(json_object_get(reply, "parameters"), "size");
	return mmap(NULL, *ret_size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
}

static void verify_finds_a_damaged_queue(void **state)
{
	char *reply;
	size_t size;
	int fds[2];

	cache = CREATE("c", .object_size = 64, .limit = 1, .prewarm = 1);
	QUEUE(cache, "q");
	*open_without_the_library("q", fds, &size) = 99;
	cache_view(cache)->words[0] = word_make(1, QUEUED, 2);
	OK(slabd_call(fixture.link, "io.slabd.Verify", "{\"name\":\"c\"}", &reply));
	assert_contains(reply, "in a queue that does not exist");
	free(reply);
	assert_contains(shell(1, "slabctl verify c"), "queue q: its head and tail are out of step");
	close(fds[0]);
	close(fds[1]);
}

static void vandalise(void *name)
{
	uint64_t seed = test_seed(), *file;
	size_t size;
	int fds[2];

	file = open_without_the_library(name, fds, &size);
	REQUIRE(ftruncate(fds[0], 0) < 0 && fcntl(fds[0], F_ADD_SEALS, F_SEAL_FUTURE_WRITE) < 0);
	/*
	 * With the count at its highest and the descriptor blocking, any write would wait for ever.
	 */
	REQUIRE(eventfd_write(fds[1], (UINT64_C(1) << 63) - 2) == 0 &&
		fcntl(fds[1], F_SETFL, 0) == 0);
	tell(parent, 0);
	for (int round = 0;; round++) {
		for (size_t i = 0; i < size / sizeof(*file); i++)
			file[i] = round % 3 == 0   ? UINT64_MAX
				  : round % 3 == 1 ? random_next(&seed) % 64
						   : random_next(&seed) << 32 | random_next(&seed);
		if (round % 5 == 4)
			fallocate(fds[0], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
				  (off_t)size);
	}
}

static void leave_messages_and_a_lease(void *broadcast)
{
	for (int i = 0; i < 3; i++)
		REQUIRE(send_number(cache, queue, i, 0) == 0 &&
			send_number(cache, broadcast, i, 0) == 0);
	REQUIRE(slabd_receive(queue, 0, &message) == 0);
	tell(parent, 0);
	pause();
}

static void scribbling_on_a_queue_or_abusing_its_eventfd_harms_only_its_cache(void **state)
{
	slabd_cache *bystander = CREATE("bystander", .object_size = 32 * KIB, .limit = 10);
	struct child victims[10], vandals[2];
	slabd_queue *all;

	cache = CREATE("c", .object_size = 64, .limit = 99);
	queue = QUEUE(cache, "work", .max_deliveries = 9);
	all = QUEUE(cache, "all", BROADCAST, .retain = 40);
	for (size_t i = 0; i < ARRAY_SIZE(victims); i++)
		hear(victims[i] = spawn(leave_messages_and_a_lease, all));
	hear(vandals[0] = spawn(vandalise, "work"));
	hear(vandals[1] = spawn(vandalise, "all"));

	for (size_t i = 0; i < ARRAY_SIZE(victims); i++) {
		child_kill(victims[i]);
		queue_count("all", "waiting");
		shell(0, "slabctl metrics; slabctl holders c; slabctl verify c; true");
		assert_gives_out(bystander, 10);
		OK(slabd_cache_shrink(fixture.link, NULL));
		assert_sound("bystander");
	}
	child_kill(vandals[0]);
	child_kill(vandals[1]);
	cache_close(cache);
	shell(0, "slabctl destroy --force c");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(destroying_frees_what_waits_but_not_while_open_or_leased_from),
		TEST(a_queue_tells_its_count_and_options_without_the_daemon),
		TEST(queues_count_against_the_budgets_and_a_cache_has_4095),
		TEST(a_caches_permissions_cover_its_queues),
		TEST(queues_are_declared_in_the_config),
		TEST(two_shell_commands_carry_a_file),
		TICKING_TEST(slabctl_shows_what_goes_on_in_the_queues, "20ms"),
		TEST(verify_finds_a_damaged_queue),
		TICKING_TEST(scribbling_on_a_queue_or_abusing_its_eventfd_harms_only_its_cache,
			     "2ms"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
