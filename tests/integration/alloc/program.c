/* The library does no harm to the program that uses it: its threads, its limits, or its build. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "tests/support/support.h"

#define THREADS (SANITIZED ? 200 : 2000)

static slabd_cache *cache;
static _Atomic int finished;

/* The cancellation is pending from the start, so it acts at the first point that allows it. */
static void *use_every_request_while_cancelled(void *unused)
{
	slabd_cache *made;
	slabd *link;

	pthread_cancel(pthread_self());
	REQUIRE(slabd_connect(NULL, &link) == 0);
	REQUIRE(slabd_cache_create(
			link, "made",
			OPTIONS_OF(.object_size = MIB, .prototype = "a", .prototype_size = 1),
			&made) == 0);
	REQUIRE(slabd_acquire(made, &(struct slabd_object){ 0 }) == 0);
	REQUIRE(slabd_try_acquire(made, &(struct slabd_object){ 0 }) == -EAGAIN);
	REQUIRE(slabd_call(link, "io.slabd.ListCaches", NULL, NULL) == 0);
	slabd_cache_close(made);
	REQUIRE(slabd_cache_destroy(link, "made") == 0);
	slabd_disconnect(link);
	finished++;
	pthread_testcancel();
	return NULL;
}

static void check_signals_are_not_blocked(void *unused)
{
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	REQUIRE(!sigismember(&blocked, SIGTERM));
}

static void *wait_for_an_object(void *unused)
{
	struct slabd_object object;

	pthread_cleanup_push(check_signals_are_not_blocked, NULL);
	slabd_acquire_wait(cache, -1, &object);
	pthread_cleanup_pop(false);
	return NULL;
}

static int count_event(const char *reply, void *block)
{
	finished++;
	if (block)
		pause();
	return 0;
}

static void *subscribe(void *block)
{
	slabd_subscribe(fixture.link, "io.slabd.Monitor", NULL, count_event, block);
	return NULL;
}

static pthread_t thread_start(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	REQUIRE(pthread_create(&thread, NULL, body, argument) == 0);
	return thread;
}

static void thread_cancel(pthread_t thread)
{
	void *result;

	pthread_cancel(thread);
	pthread_join(thread, &result);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

static void do_nothing(void *unused)
{
}

static void cancel_in_each_kind_of_call(void)
{
	struct slabd_object object;
	pthread_t waiters[3];

	finished = 0;
	thread_cancel(thread_start(use_every_request_while_cancelled, NULL));
	assert_int_equal(finished, 1);

	/* Waiting for a stream, and in its callback. */
	for (int block = 0; block < 2; block++) {
		pthread_t thread;

		finished = 0;
		thread = thread_start(subscribe, block ? &block : NULL);
		EVENTUALLY(finished);
		thread_cancel(thread);
	}

	/*
	 * Waiting for growth: as the thread that asks the daemon, and as one that shares its
	 * request.
	 */
	OK(slabd_cache_shrink(fixture.link, "c"));
	kill(fixture.daemon, SIGSTOP);
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		waiters[i] = thread_start(wait_for_an_object, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		thread_cancel(waiters[i]);
	kill(fixture.daemon, SIGCONT);

	/* Waiting at the limit. */
	object = acquire(cache);
	thread_cancel(thread_start(wait_for_an_object, NULL));
	OK(slabd_release(cache, object.handle));
	child_join(spawn(do_nothing, NULL));
	OK(slabd_cache_shrink(fixture.link, "c"));
}

static void cancellation_leaks_nothing_and_leaves_no_lock_held(void **state)
{
	const int rounds = 50;
	int descriptors;
	size_t heap;

	/* The sanitizers lose track of a stack that is unwound by a cancellation. */
	skip_if(SANITIZED, "sanitizer");
	/* A new arena would count as a leak, whenever threads first happened to need one. */
	mallopt(M_ARENA_MAX, 1);
	cache = CREATE("c", .object_size = MIB, .limit = 1);
	for (int i = 0; i < 10; i++)
		cancel_in_each_kind_of_call();
	descriptors = count_descriptors(getpid());
	heap = mallinfo2().uordblks;
	for (int i = 0; i < rounds; i++)
		cancel_in_each_kind_of_call();
	assert_int_equal(count_descriptors(getpid()), descriptors);
	/*
	 * glibc keeps a little for each thread's stack. One leak a round would be 32 bytes or more.
	 */
	assert_true(mallinfo2().uordblks < heap + rounds * (size_t)32);
}

static void *acquire_with_the_rest(void *expected)
{
	finished++;
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == *(int *)expected);
	REQUIRE(!*(int *)expected || strstr(slabd_last_error(), "budget"));
	return NULL;
}

/* A thread that is still on its way to the wait may sleep a few times more. */
static void require_few_wake_ups(void)
{
	const int64_t started_ms = now_ms();
	const long before = sleeps_so_far();

	usleep(500000);
	REQUIRE(sleeps_so_far() - before < 10 * (now_ms() - started_ms) + 5L * THREADS);
}

/* The daemon is stopped until every thread has begun, so that they all wait at once. */
static void acquire_in_many_threads(void *expected)
{
	static pthread_t threads[THREADS];

	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, 32 }) == 0);
	peer_of(cache);
	kill(fixture.daemon, SIGSTOP);
	finished = 0;
	for (int i = 0; i < THREADS; i++)
		threads[i] = thread_start(acquire_with_the_rest, expected);
	while (finished < THREADS)
		usleep(1000);
	require_few_wake_ups();
	kill(fixture.daemon, SIGCONT);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

static void threads_that_wait_for_growth_share_one_request_and_its_refusal(void **state)
{
	cache = CREATE("c", .object_size = 4 * KIB);
	child_join(spawn(acquire_in_many_threads, &(int){ 0 }));
	configure("[daemon]\nmemory = 64M");
	cache = CREATE("huge", .object_size = GIB);
	child_join(spawn(acquire_in_many_threads, &(int){ -ENOMEM }));
}

static void *lead_the_wait_for_growth(void *unused)
{
	REQUIRE(slabd_acquire_wait(cache, -1, &(struct slabd_object){ 0 }) == 0);
	return NULL;
}

static long sleeps_in_a_wait(int timeout_ms)
{
	struct rusage before, after;

	getrusage(RUSAGE_THREAD, &before);
	assert_int_equal(slabd_acquire_wait(cache, timeout_ms, &(struct slabd_object){ 0 }),
			 -ETIMEDOUT);
	getrusage(RUSAGE_THREAD, &after);
	return after.ru_nvcsw - before.ru_nvcsw;
}

/* In a crowd of 200, a thread would look for a released object only twice a second. */
static void threads_that_have_stopped_waiting_for_growth_are_no_crowd(void **state)
{
	pthread_t leader;

	cache = CREATE("c", .object_size = MIB);
	/* The count would start again if the leader's request ran out. */
	OK(slabd_set_timeout(fixture.link, 2 * PATIENCE_MS));
	kill(fixture.daemon, SIGSTOP);
	leader = thread_start(lead_the_wait_for_growth, NULL);
	for (int i = 0; i < 300; i++)
		sleeps_in_a_wait(1);
	EVENTUALLY(sleeps_in_a_wait(200) >= 5);
	kill(fixture.daemon, SIGCONT);
	pthread_join(leader, NULL);
}

static void create_with_a_prototype_over_the_limit(void *unused)
{
	static char prototype[8 * KIB];

	REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ KIB, KIB }) == 0);
	REQUIRE(slabd_cache_create(fixture.link, "c",
				   OPTIONS_OF(.object_size = MIB, .prototype = prototype,
					      .prototype_size = sizeof(prototype)),
				   &cache) == -EFBIG);
	REQUIRE(strstr(slabd_last_error(), "ulimit -f"));
}

static void a_limit_on_file_size_does_not_kill_the_program(void **state)
{
	child_join(spawn(create_with_a_prototype_over_the_limit, NULL));
}

static void the_library_does_not_build_for_32_bits(void **state)
{
	assert_contains(
		shell(1,
		      "cc -U__SIZEOF_POINTER__ -D__SIZEOF_POINTER__=4 -D_GNU_SOURCE -I. -Iclient/include "
		      "-fsyntax-only client/lib/alloc/fast.c"),
		"for 64-bit programs only");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(cancellation_leaks_nothing_and_leaves_no_lock_held),
		TEST(threads_that_wait_for_growth_share_one_request_and_its_refusal),
		TEST(threads_that_have_stopped_waiting_for_growth_are_no_crowd),
		TEST(a_limit_on_file_size_does_not_kill_the_program),
		TEST(the_library_does_not_build_for_32_bits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
