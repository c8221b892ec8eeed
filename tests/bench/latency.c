/* The distribution of one acquire's time, including one reading of the clock. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "client/examples/check.h"
#include "tests/bench/statistics.h"

#define SAMPLES_MAX 2000000
#define SMALL_RESERVE 256

static double times[SAMPLES_MAX];

static double timed_acquire(slabd_cache *cache, bool keep)
{
	struct timespec before, after;
	struct slabd_object object;

	clock_gettime(CLOCK_MONOTONIC, &before);
	check(slabd_acquire(cache, &object));
	clock_gettime(CLOCK_MONOTONIC, &after);
	*(volatile char *)object.data = 1;
	if (!keep)
		check(slabd_release(cache, object.handle));
	return (double)(after.tv_sec - before.tv_sec) * 1e9 +
	       (double)(after.tv_nsec - before.tv_nsec);
}

static void report(const char *label, size_t count)
{
	const char *table = "ns for one acquire";

	figure(table, label, "median", quantile(times, count, 0.5));
	figure(table, label, "99%", quantile(times, count, 0.99));
	figure(table, label, "99.99%", quantile(times, count, 0.9999));
}

/* It asks for more than is free, so that it recalls every magazine each time. */
static void revoke_for_ever(slabd_cache *cache, size_t reserve)
{
	AUTO_FREE struct slabd_object *objects = malloc(reserve * sizeof(*objects));

	for (;;)
		if (slabd_acquire_bulk(cache, objects, reserve) == 0)
			errx(1, "the cache had room");
}

static void measure_real_time(slabd *daemon, size_t samples)
{
	const struct slabd_cache_options options = { sizeof(options), 256, .reserve = samples };
	const struct slabd_cache_options small = { sizeof(small), 256, .reserve = SMALL_RESERVE,
						   .limit = SMALL_RESERVE };
	struct slabd_object held[SMALL_RESERVE / 2];
	slabd_cache *cache;
	pid_t revoker;

	check(slabd_cache_create(daemon, "real-time", &options, &cache));
	check(slabd_cache_prefault(cache));
	for (size_t i = 0; i < samples; i++)
		times[i] = timed_acquire(cache, true);
	report("prefaulted", samples);
	slabd_cache_close(cache);

	check(slabd_cache_create(daemon, "revoked", &small, &cache));
	check(slabd_cache_prefault(cache));
	check(slabd_acquire_bulk(cache, held, ARRAY_SIZE(held)));
	revoker = fork();
	if (revoker < 0)
		err(1, "cannot start a process");
	if (revoker == 0)
		revoke_for_ever(cache, SMALL_RESERVE);
	usleep(10000);
	for (size_t i = 0; i < samples; i++)
		times[i] = timed_acquire(cache, false);
	report("prefaulted, beside a process that keeps failing", samples);
	kill(revoker, SIGKILL);
	waitpid(revoker, NULL, 0);
	slabd_cache_close(cache);
}

int main(int argc, char **argv)
{
	const struct slabd_cache_options options = { sizeof(options), 256 };
	const size_t samples = is_brief(argc, argv) ? SAMPLES_MAX / 100 : SAMPLES_MAX;
	slabd_cache *cache;
	size_t count = 0;
	slabd *daemon;
	pid_t shrinker;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "latency", &options, &cache));
	for (size_t i = 0; i < samples; i++)
		times[i] = timed_acquire(cache, false);
	report("warm", samples);
	for (size_t i = 0; i < samples; i++)
		times[i] = timed_acquire(cache, true);
	report("growing", samples);

	slabd_cache_close(cache);
	check(slabd_cache_open(daemon, "latency", &cache));
	shrinker = fork();
	if (shrinker == 0)
		_exit(check(slabd_cache_shrink(daemon, "latency")));
	do
		times[count++] = timed_acquire(cache, false);
	while (count < samples && (count % 1000 || waitpid(shrinker, NULL, WNOHANG) == 0));
	report("being reaped", count);
	waitpid(shrinker, NULL, 0);
	slabd_cache_close(cache);
	measure_real_time(daemon, samples);
	slabd_disconnect(daemon);
	return 0;
}
