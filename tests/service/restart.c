/*
 * Restartable: these run under a real systemd with the shipped units, and under "slabd
 * --supervise".
 */

#include <inttypes.h>
#include <stdatomic.h>

#include "daemon/store/ledger.h"
#include "tests/faults/faults.h"
#include "tests/support/manager.h"

static void two_hundred_restarts_and_kills_under_load_lose_nothing(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 16 * KIB, .limit = 128),
		    *taker = cache_open("c");
	const struct child workers[] = { spawn(churn_until_told, cache),
					 spawn(churn_until_told, cache) };
	struct slabd_object held = acquire(cache), offered = acquire(cache),
			    shared = acquire(cache);

	memset(held.data, 1, held.size);
	memset(offered.data, 1, offered.size);
	memset(shared.data, 1, shared.size);
	OK(slabd_offer(cache, offered.handle, offered.size, peer_of(taker)));
	assert_int_equal(
		slabd_share(cache, shared.handle, shared.size, (slabd_peer[]){ peer_of(taker) }, 1),
		1);

	for (int i = 0; i < (SANITIZED ? 10 : 100); i++) {
		manager_kill_daemon();
		manager_restart_daemon();
	}
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		tell(workers[i], 0);
		child_join(workers[i]);
	}
	assert_sound("c");
	OK(slabd_claim(taker, offered.handle, &offered));
	OK(slabd_borrow(taker, shared.handle, &shared));
	assert_null(memchr(held.data, 0, held.size));
	assert_memory_equal(offered.data, held.data, held.size);
	assert_memory_equal(shared.data, held.data, held.size);
	OK(slabd_release(cache, held.handle));
	assert_gives_out(cache, 126);
}

static void a_new_daemon_reclaims_the_dead_and_mends_a_half_closed_slab(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 8);
	struct child holder = spawn(hold_one, cache);
	atomic_word *words = cache_view(cache)->words;

	hear(holder);
	kill(fixture.daemon, SIGSTOP);
	child_kill(holder);
	words[6] = words[7] = 0;
	manager_kill_daemon();
	assert_sound("c");
	assert_gives_out(cache, 8);
}

static bool dies_during(struct faults *controls, long step, int operation)
{
	slabd_cache *cache;
	bool died;

	if (operation > 0)
		shell(0, "slabctl create c --size 64k --limit 3 --prewarm %d",
		      operation == 1 ? 1 : 3);
	controls->countdown = step;
	if (operation == 0)
		shell(0, "slabctl create c --size 64k --limit 3 --prewarm 3");
	else if (operation == 1)
		OK(slabd_call(fixture.link, "io.slabd.Grow", "{\"name\":\"c\",\"objects\":3}",
			      NULL));
	else if (operation == 2)
		OK(slabd_cache_shrink(fixture.link, "c"));
	else
		OK(slabd_cache_destroy(fixture.link, "c"));
	died = atomic_exchange(&controls->countdown, 0) <= 0;
	manager_find_daemon();

	if (operation < 3) {
		assert_int_equal(count_of("c", "total_objects"), operation == 2 ? 0 : 3);
		if (operation == 2)
			EVENTUALLY(resident_bytes("c") < (int64_t)(64 * KIB));
		assert_sound("c");
		cache = cache_open("c");
		assert_gives_out(cache, 3);
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
	FAILS(slabd_cache_open(fixture.link, "c", &cache), ENOENT, "no cache");
	EVENTUALLY(manager_stored_count() == 0);
	return died;
}

static void death_at_each_step_leaves_a_whole_cache_or_none(void **state)
{
	static const char *const names[] = { "create", "grow", "reap", "destroy" };
	struct faults *controls;

	skip_if(SANITIZED, "sanitizer");
	controls = faults_create();
	controls->fatal = true;
	manager_install(FAULTY_DAEMON);
	manager_restart_daemon();
	for (int operation = 0; operation < 4; operation++) {
		long step = 1;

		while (dies_during(controls, step, operation))
			step++;
		assert_true(step > 20);
		print_message("%s: %ld steps\n", names[operation], step - 1);
	}
}

/* The limit has room for the large object only if the small ones' slabs go. */
static void death_while_classes_trade_slabs_loses_nothing(void **state)
{
	struct faults *controls;
	struct slabd_object kept, object;
	slabd_cache *cache;
	long step = 0;
	bool died;

	skip_if(SANITIZED, "sanitizer");
	controls = faults_create();
	controls->fatal = true;
	manager_install(FAULTY_DAEMON);
	manager_restart_daemon();
	cache = CREATE("c", .object_size = MIB, .min_object_size = 64,
		       .limit_bytes = MIB + 100 * KIB);
	OK(slabd_acquire_size(cache, 5000, &kept));
	memset(kept.data, 7, kept.size);
	do {
		for (size_t size = 64; size < MIB; size *= 8) {
			OK(slabd_acquire_size(cache, size, &object));
			OK(slabd_release(cache, object.handle));
		}
		controls->countdown = ++step;
		object = acquire(cache);
		memset(object.data, 0, object.size);
		OK(slabd_release(cache, object.handle));
		died = atomic_exchange(&controls->countdown, 0) <= 0;
		manager_find_daemon();
		assert_sound("c");
		assert_null(memchr(kept.data, 0, kept.size));
	} while (died);
	assert_true(step > 20);
}

static void a_temporary_cache_goes_if_its_users_left_while_the_daemon_was_away(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .flags = SLABD_CACHE_TEMPORARY);

	manager_kill_daemon();
	acquire(cache);
	kill(fixture.daemon, SIGSTOP);
	cache_close(cache);
	manager_kill_daemon();
	EVENTUALLY(count_caches() == 0 && manager_stored_count() == 0);
}

static void set_format(int readable_ledger, int version)
{
	shell(0, "printf '\\%o' | dd of=/proc/%d/fd/%d bs=1 seek=%zu conv=notrunc", version,
	      getpid(), readable_ledger, offsetof(struct ledger_header, format));
}

static void acquire_one(void *cache)
{
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == 0);
}

static void an_unknown_format_is_left_for_a_daemon_that_knows_it(void **state)
{
	const slabd_handle handle = acquire(CREATE("c", .object_size = 64)).handle;
	AUTO_CLOSE int readable = daemon_file("slabd-ledger", "c");

	/* As after a downgrade, the config is from the future too. */
	shell(0, "echo future >$CONFIG");
	set_format(readable, 63);
	manager_kill_daemon();
	shell(0, "grep 'untouched: .*format 63' $LOG");
	shell(1, "slabctl show c");

	set_format(readable, FORMAT);
	manager_kill_daemon();
	FAILS(slabd_release(cache_open("c"), handle), ESTALE, "another attachment holds it");
}

static void of_two_caches_with_one_name_the_newer_keeps_it_and_both_work(void **state)
{
	slabd_cache *older = CREATE("c", .object_size = 64 * KIB, .limit = 3), *newer;
	AUTO_CLOSE int ledger = daemon_file("slabd-ledger", "c");
	char displaced[NAME_SIZE];

	set_format(ledger, 63);
	manager_kill_daemon();
	newer = CREATE("c", .object_size = MIB, .limit = 5);
	set_format(ledger, FORMAT);
	manager_kill_daemon();

	snprintf(displaced, sizeof(displaced), "c.%016" PRIx64, slabd_cache_id(older));
	assert_int_equal(count_of("c", "limit"), 5);
	assert_int_equal(count_of(displaced, "limit"), 3);
	assert_gives_out(older, 3);
	assert_gives_out(newer, 5);
	child_join(spawn(acquire_one, older));

	/* The older cache does not get the name back, or it would change under its new users. */
	cache_close(newer);
	OK(slabd_cache_destroy(fixture.link, "c"));
	manager_kill_daemon();
	shell(1, "slabctl show c");
	cache_close(older);
	OK(slabd_cache_destroy(fixture.link, displaced));
	EVENTUALLY(manager_stored_count() == 0);
}

static void a_declared_namesake_that_nobody_used_gives_way_and_goes(void **state)
{
	AUTO_CLOSE int ledger = -1;

	shell(0,
	      "printf '[cache c]\\nsize=8\\n[queue c q]' >$CONFIG; slabctl reload; echo kept | slabctl send c q");
	ledger = daemon_file("slabd-ledger", "c");
	set_format(ledger, 63);
	manager_kill_daemon();
	assert_int_equal(count_of("c", "active_objects"), 0);
	set_format(ledger, FORMAT);
	manager_kill_daemon();
	assert_string_equal(shell(0, "slabctl receive c q"), "kept\n");
	EVENTUALLY(manager_stored_count() == 4);
}

static void one_conflict_at_a_restart_leaves_the_rest_of_the_config_in_force(void **state)
{
	CREATE("c", .object_size = 64);
	CREATE("big", .object_size = MIB, .reserve = 40);
	shell(0,
	      "printf '[daemon]\\nmemory=64M\\n[cache c]\\nsize=1\\n[cache d]\\nsize=1' >$CONFIG");
	manager_kill_daemon();
	assert_int_equal(count_of("c", "object_size"), 64);
	assert_int_equal(count_of("d", "object_size"), 1);
	assert_contains(shell(1, "slabctl set c --reserve 9000000"), "budget of 64 MiB");
	assert_contains(shell(1, "slabctl create e --size 1M --reserve 40"), "budget of 64 MiB");
}

static void after_a_stop_a_client_finds_its_way_back(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64 * KIB);
	struct slabd_object kept = acquire(cache), object;

	manager_start_afresh();
	FAILS(slabd_acquire(cache, &object), EIDRM, "close it, then create or open it again");
	OK(slabd_release(cache, kept.handle));
	cache_close(cache);
	acquire(CREATE("c", .object_size = 64 * KIB));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MANAGED_TEST(two_hundred_restarts_and_kills_under_load_lose_nothing),
		MANAGED_TEST(a_new_daemon_reclaims_the_dead_and_mends_a_half_closed_slab),
		MANAGED_TEST(death_at_each_step_leaves_a_whole_cache_or_none),
		MANAGED_TEST(death_while_classes_trade_slabs_loses_nothing),
		MANAGED_TEST(a_temporary_cache_goes_if_its_users_left_while_the_daemon_was_away),
		MANAGED_TEST(an_unknown_format_is_left_for_a_daemon_that_knows_it),
		MANAGED_TEST(of_two_caches_with_one_name_the_newer_keeps_it_and_both_work),
		MANAGED_TEST(a_declared_namesake_that_nobody_used_gives_way_and_goes),
		MANAGED_TEST(one_conflict_at_a_restart_leaves_the_rest_of_the_config_in_force),
		MANAGED_TEST(after_a_stop_a_client_finds_its_way_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
