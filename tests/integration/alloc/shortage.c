/* A call that finds nothing tells the truth, and its cost does not grow with the cache. */
#include <limits.h>

#include "tests/support/queues.h"

#define OBJECTS 100000

static struct slabd_object objects[OBJECTS], object;

static slabd_cache *exhausted(void)
{
	slabd_cache *cache = CREATE("c", .object_size = 8, .limit = OBJECTS);

	OK(slabd_acquire_bulk(cache, objects, OBJECTS));
	return cache;
}

static void each_release_into_a_full_cache_is_found(void **state)
{
	slabd_cache *holder = exhausted(), *cache = cache_open("c");
	uint64_t seed = test_seed();
	size_t held = OBJECTS;

	for (int round = 0; round < 200; round++) {
		const int released = (int)(random_next(&seed) % 8);

		FAILS(slabd_try_acquire(cache, &object), ENOSPC, "limit");
		FAILS(slabd_acquire_bulk(cache, &object, 1), ENOSPC, "limit");
		for (int i = 0; i < released; i++) {
			struct slabd_object *chosen = &objects[random_next(&seed) % held];

			OK(i % 2 ? slabd_release(holder, chosen->handle)
				 : slabd_release_bulk(holder, chosen, 1));
			*chosen = objects[--held];
		}
		for (int i = 0; i < released; i++)
			OK(slabd_try_acquire(cache, &object));
	}
	FAILS(slabd_acquire_wait(cache, 1, &object), ETIMEDOUT, "");

	OK(slabd_release_bulk(holder, objects, 100));
	assert_gives_out(cache, 100);
}

static void wait_for_one(void *cache)
{
	long before;

	peer_of(cache);
	tell(parent, 0);
	before = sleeps_so_far();
	REQUIRE(slabd_acquire_wait(cache, -1, &object) == 0);
	tell(parent, sleeps_so_far() - before);
	hear(parent);
}

static void waiters_sleep_until_a_release(void **state)
{
	slabd_cache *cache = exhausted();
	const int64_t started = now_ms();
	struct child waiters[4];

	FAILS(slabd_acquire(cache, &object), ENOSPC, "limit");
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
		waiters[i] = spawn(wait_for_one, cache);
		hear(waiters[i]);
		wait_until_asleep(waiters[i]);
	}
	usleep(300000);
	OK(slabd_release_bulk(cache, objects + OBJECTS / 2, ARRAY_SIZE(waiters)));
	/* The sanitizers sleep for reasons of their own. */
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		assert_in_range(hear(waiters[i]), 1,
				SANITIZED ? INT_MAX : 12 + 2 * (now_ms() - started) / 1000);
}

static void wait_until_lost(void *cache)
{
	peer_of(cache);
	tell(parent, 0);
	REQUIRE(slabd_acquire_wait(cache, -1, &object) == -EIDRM);
}

static void any_call_that_finds_nothing_reports_a_lost_cache(void **state)
{
	slabd_cache *full = CREATE("c", .object_size = 8, .limit = 1),
		    *empty = CREATE("empty", .object_size = 8);
	const slabd_handle handle = acquire(full).handle;
	const struct child waiter = spawn(wait_until_lost, full);

	hear(waiter);
	FAILS(slabd_acquire(full, &object), ENOSPC, "limit");
	daemon_kill();
	FAILS(slabd_try_acquire(empty, &object), EAGAIN, "asked to grow");
	daemon_start("", "");
	EVENTUALLY(slabd_try_acquire(empty, &object) == -EIDRM);
	EVENTUALLY(slabd_acquire(full, &object) == -EIDRM);
	FAILS(slabd_acquire_bulk(full, &object, 1), EIDRM, "lost");
	child_join(waiter);
	OK(slabd_release(full, handle));
	acquire(full);
}

static void try_acquire_reports_refused_growth_until_there_is_memory(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 8 * MIB);

	configure("[daemon]\nmemory = 4 MiB");
	EVENTUALLY(slabd_try_acquire(cache, &object) == -ENOMEM);
	configure("");
	EVENTUALLY(slabd_try_acquire(cache, &object) == 0);
}

/* How long a growth takes is the machine's business, so this looks at what renews the timeout. */
static void a_long_growth_reports_its_progress(void **state)
{
	static const char *const calls[] = {
		"{\"method\":\"io.slabd.CreateCache\",\"more\":true,\"parameters\":{\"name\":\"c\",\"object_size\":536870912,\"prewarm\":1}}",
		"{\"method\":\"io.slabd.Grow\",\"more\":true,\"parameters\":{\"name\":\"c\",\"objects\":2}}",
	};
	AUTO_CLOSE int socket = raw_connect();

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		int replies = 0;

		raw_send(socket, calls[i]);
		for (bool continues = true; continues; replies++) {
			json_auto_t *reply = raw_receive_next(socket);

			assert_null(json_object_get(reply, "error"));
			continues = field_is_true(reply, "continues");
		}
		assert_true(replies > 1);
	}
}

static void progress_renews_the_timeout(void **state)
{
	slabd *slow;

	shell(0,
	      "cd $TEST_DIRECTORY; cat >daemon <<'END'\n"
	      "for _ in $(seq 30); do printf '{\"parameters\":{},\"continues\":true}\\0'; sleep 0.1; done\n"
	      "printf '{\"parameters\":{}}\\0'\nEND\n"
	      "timeout 60 socat UNIX-LISTEN:slow EXEC:'bash daemon' >/dev/null 2>&1 &");
	EVENTUALLY(slabd_connect(shell(0, "printf $TEST_DIRECTORY/slow"), &slow) == 0);
	OK(slabd_set_timeout(slow, 2000));
	OK(slabd_call(slow, "io.slabd.Grow", NULL, NULL));
	slabd_disconnect(slow);
}

static void ages_show_their_precision_and_the_peak_counts_a_failure(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 8, .limit = 50, .prewarm = 50);

	assert_gives_out(cache, 50);
	assert_int_equal(count_of("c", "peak_objects"), 50);
	acquire(cache);
	assert_contains(shell(0, "slabctl holders c"), " <1h ");
}

static void an_object_that_was_waited_for_is_new(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 8, .limit = 1);
	const struct view *view = cache_view(cache);
	const slabd_handle handle = acquire(cache).handle;
	const struct child waiter = spawn(wait_for_one, cache);
	uint32_t tick;

	hear(waiter);
	wait_until_asleep(waiter);
	tick = view->header->tick + 2;
	EVENTUALLY(view->header->tick >= tick);
	assert_contains(shell(0, "slabctl holders c"), " >");
	OK(slabd_release(cache, handle));
	hear(waiter);
	assert_true(detail_of(view->words[0]) >= tick);
}

static void a_client_outside_the_daemons_namespace_gives_its_own_name(void **state)
{
	need_root();
	shell(0,
	      "cd $TEST_DIRECTORY; export SLABD_SOCKET=$PWD/inner; "
	      "unshare --pid --fork --kill-child --mount-proc slabd --socket inner 2>/dev/null & daemon=$!; "
	      "until slabctl create c --size 1 2>/dev/null; do sleep 0.01; done; "
	      "coproc { exec holder c 1; }; holder=$!; read -r <&${COPROC[0]}; "
	      "slabctl holders c | grep -E '^ *0 +holder '; found=$?; kill -KILL $holder $daemon; exit $found");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_release_into_a_full_cache_is_found),
		TEST(waiters_sleep_until_a_release),
		TEST(any_call_that_finds_nothing_reports_a_lost_cache),
		TEST(try_acquire_reports_refused_growth_until_there_is_memory),
		TEST(a_long_growth_reports_its_progress),
		TEST(progress_renews_the_timeout),
		TEST(ages_show_their_precision_and_the_peak_counts_a_failure),
		TICKING_TEST(an_object_that_was_waited_for_is_new, "20ms"),
		TEST(a_client_outside_the_daemons_namespace_gives_its_own_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
