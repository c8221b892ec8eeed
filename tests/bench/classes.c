/* Size classes under pressure: refusals, resident memory, a tight limit, and a reserve. */
#include <errno.h>
#include <math.h>

#include "client/examples/check.h"
#include "tests/bench/statistics.h"

#define SAMPLES 31
#define LIVE_BYTES (64 * MIB)
#define IN_FLIGHT_MAX 1024
#define FRAME_4K (3840 * 2160 * 3 / 2)
#define TABLE "size classes"

static slabd *daemon_link;
static slabd_cache *cache;

static void cache_begin(size_t largest, uint64_t limit_bytes)
{
	const struct slabd_cache_options options = { sizeof(options), largest,
						     .min_object_size = 64,
						     .limit_bytes = limit_bytes };

	check(slabd_cache_create(daemon_link, "classes", &options, &cache));
}

static void cache_end(void)
{
	slabd_cache_close(cache);
	check(slabd_cache_destroy(daemon_link, "classes"));
}

static void compare(const char *row, double ours, double against, double target)
{
	figure(TABLE, row, "this", ours);
	figure(TABLE, row, "against", against);
	figure(TABLE, row, "ratio", ours / against);
	figure(TABLE, row, "target", target);
}

/* Every other object is free, so that no slab is wholly free and none is wholly in use. */
static double failing_acquire_us(uint64_t limit_bytes)
{
	AUTO_FREE slabd_handle *handles = malloc(limit_bytes / 4096 * sizeof(*handles));
	struct slabd_object object;
	double times[SAMPLES];
	size_t count = 0;

	cache_begin(MIB, limit_bytes);
	while (slabd_acquire_size(cache, 4096, &object) == 0)
		handles[count++] = object.handle;
	for (size_t i = 0; i < count; i += 2)
		check(slabd_release(cache, handles[i]));
	for (int sample = 0; sample < SAMPLES; sample++) {
		const int64_t started = now_us();

		for (int i = 0; i < 100; i++)
			if (slabd_acquire_size(cache, MIB, &object) != -ENOSPC)
				errx(1, "the cache is not full");
		times[sample] = (double)(now_us() - started) / 100;
	}
	cache_end();
	return quantile(times, SAMPLES, 0.5);
}

struct stream {
	double acquires_a_second, live_mib, resident_mib;
};

/* Sizes from 100 KiB to 8 MiB, first in and first out. With a rate, it also samples the memory. */
static struct stream stream_run(uint64_t limit_bytes, int count, int a_second)
{
	static struct slabd_object ring[IN_FLIGHT_MAX];
	struct slabd_cache_stats stats = { sizeof(stats) };
	struct stream result = { 0 };
	int64_t started = now_us();
	uint64_t live = 0;
	int oldest = 0, samples = 0;

	srand48(1);
	cache_begin(8 * MIB, limit_bytes);
	for (int next = 0; next < count; next++) {
		const size_t size = (size_t)(100 * KIB * pow(8.0 * MIB / (100 * KIB), drand48()));

		for (; live + size > LIVE_BYTES; oldest++) {
			live -= ring[oldest % IN_FLIGHT_MAX].size;
			check(slabd_release(cache, ring[oldest % IN_FLIGHT_MAX].handle));
		}
		check(slabd_acquire_size(cache, size, &ring[next % IN_FLIGHT_MAX]));
		live += size;
		if (!a_second)
			continue;
		usleep(MAX(started + next * INT64_C(1000000) / a_second - now_us(), 0));
		if (next > count / 4 && next % 50 == 0) {
			check(slabd_cache_get_stats(cache, &stats));
			result.resident_mib += (double)stats.resident_bytes / MIB;
			result.live_mib += (double)live / MIB;
			samples++;
		}
	}
	result.acquires_a_second = count * 1e6 / (double)(now_us() - started);
	result.resident_mib /= MAX(samples, 1);
	result.live_mib /= MAX(samples, 1);
	cache_end();
	return result;
}

static double fill_us(bool after_shrink, int samples)
{
	double times[SAMPLES];

	for (int sample = 0; sample < samples; sample++) {
		struct slabd_object frame;
		int64_t started;

		/* Without one, the request takes as long and leaves the CPU's caches the same. */
		check(after_shrink ? slabd_cache_shrink(daemon_link, "classes")
				   : slabd_call(daemon_link, "io.slabd.GetMemory", NULL, NULL));
		started = now_us();
		check(slabd_acquire_size(cache, FRAME_4K, &frame));
		memset(frame.data, sample, frame.size);
		times[sample] = (double)(now_us() - started);
		check(slabd_release(cache, frame.handle));
	}
	return quantile(times, samples, 0.5);
}

/* The daemon's ticks are 500 ms apart, so the paced stream has 1,000 objects to a tick. */
int main(int argc, char **argv)
{
	const int divisor = is_brief(argc, argv) ? 30 : 1;
	struct stream steady;
	double warm_us;

	check(slabd_connect(NULL, &daemon_link));
	compare("a failing acquire at ten times the size, µs",
		failing_acquire_us(640 * MIB / divisor), failing_acquire_us(64 * MIB / divisor),
		1.5);
	steady = stream_run(0, 12000 / divisor, 2000);
	compare("resident over live in a steady stream, MiB", steady.resident_mib, steady.live_mib,
		1.75);
	compare("acquires a second under a limit of twice that, against none",
		stream_run(2 * LIVE_BYTES, 30000 / divisor, 0).acquires_a_second,
		stream_run(0, 30000 / divisor, 0).acquires_a_second, 0.1);

	cache_begin(16 * MIB, 0);
	warm_us = fill_us(false, SAMPLES / divisor);
	figure(TABLE, "filling a 4K frame after a shrink, µs", "this",
	       fill_us(true, SAMPLES / divisor));
	check(slabd_cache_reserve(cache, FRAME_4K, 1));
	compare("the same with a reserve, against a warm one", fill_us(true, SAMPLES / divisor),
		warm_us, 1.2);
	cache_end();
	slabd_disconnect(daemon_link);
	return 0;
}
