/* What a full cache costs those who find nothing, wait, or only come and go, at three sizes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "client/examples/check.h"
#include "tests/bench/statistics.h"

#define SAMPLES 101
#define WAITERS 200
#define IDLE_SECONDS 3
#define CROWD 2042

static slabd *daemon_link;
static slabd_cache *cache;
static struct slabd_object held;
static volatile int64_t *taken_us;

static double failing_acquire(void)
{
	const int64_t started = now_us();

	for (int i = 0; i < 100; i++)
		if (slabd_try_acquire(cache, &(struct slabd_object){ 0 }) != -ENOSPC)
			errx(1, "the cache is not full");
	return (double)(now_us() - started) / 100;
}

static double timed_wait(void)
{
	const int64_t started = now_us();

	if (slabd_acquire_wait(cache, 1, &(struct slabd_object){ 0 }) != -ETIMEDOUT)
		errx(1, "the cache is not full");
	return (double)(now_us() - started);
}

static pid_t waiter_start(void)
{
	const pid_t pid = fork();

	if (pid < 0)
		err(1, "cannot start a waiter");
	if (pid == 0) {
		check(slabd_acquire_wait(cache, -1, &held));
		*taken_us = now_us();
		_exit(check(slabd_release(cache, held.handle)));
	}
	return pid;
}

static double release_to_waiter(void)
{
	int64_t released;
	pid_t waiter;

	/* This waits for the sweep after the last waiter, as the next one's attach would. */
	check(slabd_call(daemon_link, "io.slabd.GetQueue", "{\"name\":\"full\",\"queue\":\"q\"}",
			 NULL));
	waiter = waiter_start();
	usleep(10000);
	released = now_us();
	check(slabd_release(cache, held.handle));
	waitpid(waiter, NULL, 0);
	check(slabd_acquire(cache, &held));
	return (double)(*taken_us - released);
}

/* Until the daemon has swept up, which GetQueue waits for. */
static double come_and_go(void)
{
	struct slabd_object object;
	slabd_cache *visitor;
	int64_t started, ended;

	check(slabd_release(cache, held.handle));
	started = now_us();
	check(slabd_cache_open(daemon_link, "full", &visitor));
	check(slabd_acquire(visitor, &object));
	slabd_cache_close(visitor);
	check(slabd_call(daemon_link, "io.slabd.GetQueue", "{\"name\":\"full\",\"queue\":\"q\"}",
			 NULL));
	ended = now_us();
	check(slabd_acquire(cache, &held));
	return (double)(ended - started);
}

static double median_of(double (*measure)(void), int samples)
{
	double times[SAMPLES];

	for (int i = 0; i < samples; i++)
		times[i] = measure();
	return quantile(times, samples, 0.5);
}

static double cpu_seconds(pid_t pid)
{
	struct timespec used = { 0 };
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used) < 0)
		errx(1, "cannot read the CPU time of process %d", pid);
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* The daemon is our parent, and its time counts too. */
static double idle_waiters_percent(int seconds)
{
	pid_t pids[WAITERS + 1] = { getppid() };
	double used = 0;

	for (int i = 1; i <= WAITERS; i++)
		pids[i] = waiter_start();
	sleep(1);
	for (int i = 0; i <= WAITERS; i++)
		used -= cpu_seconds(pids[i]);
	sleep(seconds);
	for (int i = 0; i <= WAITERS; i++)
		used += cpu_seconds(pids[i]);
	for (int i = 1; i <= WAITERS; i++) {
		kill(pids[i], SIGKILL);
		waitpid(pids[i], NULL, 0);
	}
	return 100 * used / seconds;
}

static void cache_fill(size_t objects)
{
	const struct slabd_cache_options options = { sizeof(options), 8, .prewarm = objects,
						     .limit = objects, .max_readers = 1 };

	check(slabd_cache_create(daemon_link, "full", &options, &cache));
	check(slabd_call(daemon_link, "io.slabd.CreateQueue", "{\"name\":\"full\",\"queue\":\"q\"}",
			 NULL));
	for (size_t i = 0; i < objects; i++)
		check(slabd_acquire(cache, &held));
}

static void cache_end(void)
{
	slabd_cache_close(cache);
	check(slabd_cache_destroy(daemon_link, "full"));
}

static void measure(size_t objects, bool brief)
{
	const int samples = brief ? 3 : SAMPLES;
	const char *table = "a full cache";
	char row[40];

	cache_fill(objects);
	snprintf(row, sizeof(row), "%zu objects", objects);
	figure(table, row, "failing acquire, µs", median_of(failing_acquire, samples));
	figure(table, row, "1 ms wait, µs", median_of(timed_wait, samples));
	figure(table, row, "release to waiter, µs", median_of(release_to_waiter, samples));
	figure(table, row, "come and go, µs", median_of(come_and_go, samples));
	figure(table, row, "200 waiters, % of a core",
	       idle_waiters_percent(brief ? 1 : IDLE_SECONDS));
	cache_end();
}

/* The daemon looks again for over a second after an attachment has ended. */
static void measure_crowd(int count)
{
	static slabd_cache *crowd[CROWD];
	double used;

	cache_fill(1);
	for (int i = 0; i < count; i++)
		check(slabd_cache_open(daemon_link, "full", &crowd[i]));
	used = cpu_seconds(getppid());
	slabd_cache_close(crowd[0]);
	check(slabd_cache_open(daemon_link, "full", &crowd[0]));
	sleep(2);
	figure("a cache with every slot taken", "one comes and goes", "ms of the daemon's time",
	       1000 * (cpu_seconds(getppid()) - used));
	for (int i = 0; i < count; i++)
		slabd_cache_close(crowd[i]);
	cache_end();
}

int main(int argc, char **argv)
{
	const bool brief = is_brief(argc, argv);

	taken_us = mmap(NULL, sizeof(*taken_us), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	check(slabd_connect(NULL, &daemon_link));
	measure(100000, brief);
	if (!brief) {
		measure(1000000, brief);
		measure(16000000, brief);
		measure_crowd(CROWD);
	}
	slabd_disconnect(daemon_link);
	return 0;
}
