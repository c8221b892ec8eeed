/* A thousand clients, and a thousand caches. */
#include "tests/support/support.h"

#define MANY 1000

static void a_thousand_clients_share_one_cache(void **state)
{
	static struct child children[MANY];
	const int count = SANITIZED ? MANY / 10 : MANY;
	slabd_cache *cache = CREATE("c", .object_size = 256, .limit = MANY);

	allow_all_descriptors();
	for (int i = 0; i < count; i++)
		children[i] = spawn(hold_one, cache);
	for (int i = 0; i < count; i++)
		hear(children[i]);
	assert_int_equal(count_of("c", "active_objects"), count);
	assert_int_equal(count_of("c", "attachments"), count + 1);

	for (int i = 0; i < count; i += 2)
		child_kill(children[i]);
	assert_sound("c");
	assert_gives_out(cache, MANY - count / 2);
}

static void an_idle_daemon_is_small_and_does_not_wake(void **state)
{
	/* A few probes follow a detachment, so wait for a whole second without any. */
	const char *quiet =
		"switches() { cat /proc/%d/task/*/status | grep ctxt; }; "
		"for _ in {1..15}; do before=$(switches); sleep 1.2; [ \"$(switches)\" = \"$before\" ] && exit; done; exit 1";

	skip_if(SANITIZED, "sanitizer");
	/* As by default, it watches the host's memory. */
	daemon_stop();
	daemon_start("MEMORY_PRESSURE_WATCH=", "--reap-interval 1h");
	acquire(CREATE("c", .object_size = 256));
	cache_close(cache_open("c"));
	shell(0, quiet, fixture.daemon);
	assert_in_range(
		strtol(shell(0, "awk '/VmRSS/ { print $2 }' /proc/%d/status", fixture.daemon), NULL,
		       10),
		1, 6 * 1024);
}

static void a_thousand_caches_are_listed_and_reaped(void **state)
{
	for (int i = 0; i < MANY; i++) {
		slabd_cache *cache;
		char name[16];

		snprintf(name, sizeof(name), "c%d", i);
		cache = CREATE(name, .object_size = 64 * KIB, .limit = 4, .prewarm = 2);
		if (i % 2)
			acquire(cache);
	}
	EVENTUALLY(
		strcmp(shell(0,
			     "slabctl --json list | jq -c '.caches | [length, (map(.active_objects) | add), (map(.total_objects) | add)]'"),
		       "[1000,500,500]\n") == 0);
	assert_string_equal(
		shell(0,
		      "for name in c{0..%d}; do slabctl --json holders $name; done | jq -j .holders[0].held | sed s/01/./g | tr -cd . | wc -c",
		      (SANITIZED ? MANY / 10 : MANY) - 1),
		SANITIZED ? "50\n" : "500\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_thousand_clients_share_one_cache),
		TEST(an_idle_daemon_is_small_and_does_not_wake),
		TICKING_TEST(a_thousand_caches_are_listed_and_reaped, "200ms"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
