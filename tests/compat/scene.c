/*
 * A program of an earlier release, built with its header and library. It leaves something of every
 * kind in its caches, prints the handles, and then obeys its standard input. upgrade.c looks for it
 * all afterwards. With an argument, it uses only the cache "c".
 */
#include <errno.h>
#include <inttypes.h>
#include <slabd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/compat/scene.h"

#define REQUIRE(condition) \
	((condition) ? (void)0 : (printf("%s: %s\n", #condition, slabd_last_error()), exit(1)))

static slabd *daemon_link;

static slabd_cache *create(const char *name, struct slabd_cache_options options)
{
	slabd_cache *cache;

	options.struct_size = sizeof(options);
	REQUIRE(slabd_cache_create(daemon_link, name, &options, &cache) == 0);
	return cache;
}

static slabd_handle filled(slabd_cache *cache, char byte)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	memset(object.data, byte, object.size);
	return object.handle;
}

static void print(uint64_t number)
{
	printf("%" PRIx64 "\n", number);
}

static void hand_objects_on(slabd_cache *cache)
{
	slabd_handle handle;
	slabd_peer self;

	REQUIRE(slabd_cache_peer(cache, &self) == 0);
	print(slabd_cache_id(cache));
	print(self);
	for (int i = 0; i < SCENE_HELD; i++)
		handle = filled(cache, 'h');
	print(handle);
	print(handle = filled(cache, 'o'));
	REQUIRE(slabd_offer(cache, handle, 100, SLABD_ANYONE) == 0);
	print(handle = filled(cache, 't'));
	REQUIRE(slabd_offer(cache, handle, 100, self) == 0);
	print(handle = filled(cache, 'p'));
	REQUIRE(slabd_publish(cache, handle, SCENE_OBJECT_SIZE, SLABD_PERSIST) == 0);
	REQUIRE(slabd_borrow(cache, handle, &(struct slabd_object){ 0 }) == 0);
	print(handle = filled(cache, 'n'));
	REQUIRE(slabd_publish(cache, handle, 100, 0) == 0);
}

static void leave_an_overrun(void)
{
	slabd_cache *cache =
		create("debugged", (struct slabd_cache_options){ .object_size = 100,
								 .limit = 9,
								 .prototype = "new",
								 .prototype_size = 4,
								 .max_readers = 3,
								 .flags = SLABD_CACHE_POISON |
									  SLABD_CACHE_RED_ZONE |
									  SLABD_CACHE_TRACK,
								 .offer_timeout_ms = SLABD_NEVER,
								 .align = 256 });
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	REQUIRE(slabd_offer(cache, object.handle, 4, SLABD_ANYONE) == 0);
	((char *)object.data)[100] = 0;
	print(object.handle);
}

#ifdef SLABD_QUEUE_BROADCAST
static slabd_queue *jobs;

static void fill_queues(slabd_cache *cache)
{
	struct slabd_queue_options work = { sizeof(work), .depth = 4, .max_deliveries = 3 };
	struct slabd_queue_options news = { sizeof(news), SLABD_QUEUE_BROADCAST, .retain = 2 };
	struct slabd_message message;
	slabd_queue *broadcast;

	REQUIRE(slabd_queue_create(cache, "jobs", &work, &jobs) == 0);
	for (int i = 0; i < SCENE_FIRST_SEQUENCE; i++) {
		REQUIRE(slabd_send(jobs, filled(cache, 0), 0, 0) == 0);
		REQUIRE(slabd_receive(jobs, 0, &message) == 0);
		REQUIRE(slabd_release(cache, message.object.handle) == 0);
	}
	for (int i = 0; i < 3; i++)
		REQUIRE(slabd_send(jobs, filled(cache, (char)('a' + i)), 10 + i, 0) == 0);
	REQUIRE(slabd_receive(jobs, 0, &message) == 0);

	REQUIRE(slabd_queue_create(cache, "news", &news, &broadcast) == 0);
	REQUIRE(slabd_queue_subscribe(broadcast, 0, 0) == 0);
	for (int i = 0; i < 3; i++)
		REQUIRE(slabd_send(broadcast, filled(cache, (char)('x' + i)), 20 + i, 0) == 0);
}

static void offer_each_size(void)
{
	slabd_cache *cache =
		create("classes", (struct slabd_cache_options){ .min_object_size = 8,
								.object_size = 1 << 20 });
	struct slabd_object object;

	for (size_t size = 9; size < 1 << 20; size *= 9) {
		REQUIRE(slabd_acquire_size(cache, size, &object) == 0);
		memset(object.data, (char)size, size);
		REQUIRE(slabd_offer(cache, object.handle, size, SLABD_ANYONE) == 0);
		print(object.handle);
	}
}
#endif

/* The waits are long enough for the library to ask whether its cache has been lost. */
static void go_on_without_the_daemon(slabd_cache *cache)
{
	struct slabd_object object;
	const slabd_handle kept = filled(cache, 'k');
	int r;

	while ((r = slabd_try_acquire(cache, &object)) == 0)
		;
	REQUIRE(r == -EAGAIN);
	REQUIRE(slabd_acquire_wait(cache, 700, &object) == -ETIMEDOUT);
#ifdef SLABD_QUEUE_BROADCAST
	REQUIRE(slabd_send(jobs, kept, 13, 0) == 0);
#else
	REQUIRE(slabd_release(cache, kept) == 0);
#endif
}

int main(int argc, char **argv)
{
	slabd_cache *cache;

	setlinebuf(stdout);
	REQUIRE(slabd_connect(NULL, &daemon_link) == 0);
	cache = create("c", (struct slabd_cache_options){ .object_size = SCENE_OBJECT_SIZE,
							  .limit = SCENE_LIMIT });
	hand_objects_on(cache);
	if (argc == 1)
		leave_an_overrun();
#ifdef SLABD_QUEUE_BROADCAST
	fill_queues(cache);
	if (argc == 1)
		offer_each_size();
#endif
	print(0);
	while (getchar() != EOF) {
		go_on_without_the_daemon(cache);
		print(0);
	}
}
