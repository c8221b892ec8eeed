/* Elastic, as judged by the kernel's count of resident memory. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/support/support.h"

#define BURST 100000
#define TRICKLE 200

static void a_trickle_after_a_shuffled_burst_keeps_under_5_percent(void **state)
{
	static struct slabd_object objects[BURST];
	slabd_cache *cache = CREATE("c", .object_size = 256);
	uint64_t seed = test_seed();
	size_t oldest = 0;
	int64_t peak;

	OK(slabd_acquire_bulk(cache, objects, BURST));
	peak = resident_bytes("c");
	assert_true(peak >= BURST * 256L);
	for (size_t left = BURST; left > TRICKLE; left--) {
		struct slabd_object *chosen = &objects[random_next(&seed) % left];

		OK(slabd_release(cache, chosen->handle));
		*chosen = objects[left - 1];
	}

	/* The survivors are scattered over the slabs, and each is replaced in its turn. */
	for (int64_t end = now_ms() + PATIENCE_MS; resident_bytes("c") >= peak / 20;) {
		assert_true(now_ms() < end);
		OK(slabd_release(cache, objects[oldest].handle));
		objects[oldest] = acquire(cache);
		oldest = (oldest + 1) % TRICKLE;
	}
}

static void reaping_stops_at_the_reserve_and_spares_what_is_held(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .reserve = 3, .limit = 20);
	struct slabd_object objects[20];

	assert_int_equal(count_of("c", "total_objects"), 3);
	OK(slabd_acquire_bulk(cache, objects, 20));
	for (int i = 0; i < 20; i++)
		memset(objects[i].data, i, MIB);
	OK(slabd_release_bulk(cache, objects, 19));
	EVENTUALLY(resident_bytes("c") / MIB == 4);
	assert_int_equal(count_of("c", "total_objects"), 4);
	assert_int_equal(((char *)objects[19].data)[MIB - 1], 19);
}

static void a_slab_used_between_ticks_is_kept(void **state)
{
	slabd_cache *cache = CREATE("busy", .object_size = MIB, .limit = 1);

	OK(slabd_release(cache, acquire(cache).handle));
	CREATE("idle", .object_size = MIB, .prewarm = 1);
	while (count_of("idle", "total_objects"))
		OK(slabd_release(cache, acquire(cache).handle));
	OK(slabd_cache_shrink(fixture.link, "idle"));
	assert_int_equal(count_of("busy", "reaps"), 0);
}

static void shrink_replies_when_the_memory_is_back(void **state)
{
	CREATE("a", .object_size = 8, .prewarm = 1000000);
	CREATE("b", .object_size = MIB, .prewarm = 100, .reserve = 2);
	CREATE("pinned", .object_size = MIB, .prewarm = 3, .flags = SLABD_CACHE_NO_REAP);
	assert_in_range(resident_bytes("a"), 16000000, 17000000);

	OK(slabd_cache_shrink(fixture.link, NULL));
	assert_in_range(resident_bytes("a"), 0, 200000);
	assert_int_equal(resident_bytes("b") / MIB, 2);
	assert_int_equal(resident_bytes("pinned") / MIB, 3);
}

static void holes_that_a_client_filled_are_punched_again(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .limit = 16);
	const struct view *view = cache_view(cache);
	char *start = (char *)view->header - view->geometry.at[ARRAY_HEADER] +
		      view->geometry.at[ARRAY_OBJECTS];
	const size_t size = view->geometry.range_bytes;

	assert_int_equal(mprotect(start, size, PROT_READ | PROT_WRITE), 0);
	kill(fixture.daemon, SIGSTOP);
	memset(start, 1, size);
	assert_true(resident_bytes("c") >= (int64_t)(8 * MIB));
	kill(fixture.daemon, SIGCONT);
	EVENTUALLY(resident_bytes("c") < (int64_t)MIB);
}

static void destroy_gives_memory_back_though_clients_are_attached(void **state)
{
	int socket = raw_connect(), fds[2];
	struct stat status;

	CREATE("c", .object_size = MIB, .prewarm = 16);
	raw_send(socket, "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	json_decref(raw_receive(socket, fds));
	OK(slabd_cache_destroy(fixture.link, "c"));
	fstat(fds[0], &status);
	assert_in_range(status.st_blocks * 512, 0, page_size());
	close(fds[0]);
	close(fds[1]);
	close(socket);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TICKING_TEST(a_trickle_after_a_shuffled_burst_keeps_under_5_percent, "50ms"),
		TICKING_TEST(reaping_stops_at_the_reserve_and_spares_what_is_held, "20ms"),
		TICKING_TEST(a_slab_used_between_ticks_is_kept, "500ms"),
		TEST(shrink_replies_when_the_memory_is_back),
		TICKING_TEST(holes_that_a_client_filled_are_punched_again, "20ms"),
		TEST(destroy_gives_memory_back_though_clients_are_attached),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
