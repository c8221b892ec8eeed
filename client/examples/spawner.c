/* A game's units come from a cache, which grows for a battle and shrinks after it. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

#define WAVES 20
#define WAVE 5000
#define FRAME_US 50000

struct unit {
	float x, y;
	int health;
	char orders[244];
};

static struct slabd_object army[WAVES][WAVE];

static uint64_t show(slabd_cache *units, const char *scene)
{
	struct slabd_cache_stats stats = { .struct_size = sizeof(stats) };

	check(slabd_cache_get_stats(units, &stats));
	printf("  %-14s units (%" PRIu64 "/%" PRIu64 "), %.1f MiB resident        \r", scene,
	       stats.active_objects, stats.total_objects, (double)stats.resident_bytes / (1 << 20));
	fflush(stdout);
	usleep(FRAME_US);
	return stats.slabs;
}

int main(void)
{
	const struct unit recruit = { .health = 100, .orders = "hold the line" };
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = sizeof(struct unit),
		.prewarm = 10,
		.prototype = &recruit,
		.prototype_size = sizeof(recruit),
	};
	slabd_cache *units;
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "units", &options, &units));
	show(units, "prewarmed:");
	putchar('\n');

	for (int wave = 0; wave < WAVES; wave++) {
		check(slabd_acquire_bulk(units, army[wave], WAVE));
		show(units, "battle:");
	}
	putchar('\n');
	for (int wave = 0; wave < WAVES; wave++) {
		for (int i = 0; i < WAVE; i++)
			((struct unit *)army[wave][i].data)->health = 0;
		check(slabd_release_bulk(units, army[wave], WAVE));
		show(units, "retreat:");
	}
	putchar('\n');

	/* A scout at a time keeps one slab in use, and the daemon reaps the others. */
	for (uint64_t slabs = UINT64_MAX; slabs > 1;) {
		struct slabd_object scout;

		check(slabd_acquire(units, &scout));
		if (((struct unit *)scout.data)->health != recruit.health)
			errx(1, "a reused unit did not start like a new one");
		slabs = show(units, "one at a time:");
		check(slabd_release(units, scout.handle));
	}
	putchar('\n');

	slabd_cache_close(units);
	slabd_disconnect(daemon);
	return 0;
}
