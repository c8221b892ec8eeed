/* slabd's objects, with their handles written to a pipe of the default size. */
#include "client/examples/check.h"
#include "tests/bench/messages.h"

static slabd_cache *cache;
static int pipes[CHANNELS][2];

static void peer_create(void)
{
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = MESSAGE_SIZE,
	};
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "bench", &options, &cache));
	for (int channel = 0; channel < CHANNELS; channel++)
		CHECK(pipe(pipes[channel]) == 0);
}

static void peer_enter(int worker)
{
	check(slabd_cache_peer(cache, &shared->addresses[worker]));
}

static inline void peer_produce(int channel, uint64_t first, size_t count)
{
	struct slabd_object objects[BATCH_MAX];
	slabd_handle handles[BATCH_MAX];

	check(count == 1 ? slabd_acquire(cache, objects)
			 : slabd_acquire_bulk(cache, objects, count));
	for (size_t i = 0; i < count; i++) {
		message_number(objects[i].data, first + i);
		handles[i] = objects[i].handle;
		check(slabd_offer(cache, handles[i], MESSAGE_SIZE,
				  workload.victim ? SLABD_ANYONE : shared->addresses[!channel]));
	}
	CHECK(write(pipes[channel][1], handles, count * sizeof(*handles)) > 0);
}

static inline size_t peer_consume(int channel, uint64_t first, size_t most)
{
	slabd_handle handles[BATCH_MAX];
	ssize_t bytes;

	if (workload.waiting == IN_EPOLL)
		await_in_epoll(pipes[channel][0]);
	bytes = read(pipes[channel][0], handles, most * sizeof(*handles));
	CHECK(bytes > 0);
	for (size_t i = 0; i < bytes / sizeof(*handles); i++) {
		struct slabd_object object;

		check(slabd_claim(cache, handles[i], &object));
		message_check(object.data, first + i);
		check(slabd_release(cache, object.handle));
	}
	return bytes / sizeof(*handles);
}
