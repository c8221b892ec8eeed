/* Each misuse is planted in a real client, and found with slabctl alone. */
#include <sys/prctl.h>

#include "tests/support/support.h"

#define DEBUG (SLABD_CACHE_POISON | SLABD_CACHE_RED_ZONE | SLABD_CACHE_TRACK)

static NEVER_INLINE struct slabd_object take_one(slabd_cache *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	return object;
}

static void leak_one_and_churn(void *cache)
{
	prctl(PR_SET_NAME, "leaky\033[2J\xff\"");
	tell(parent, take_one(cache).handle);
	for (;;)
		REQUIRE(slabd_release(cache, take_one(cache).handle) == 0);
}

static void a_leak_is_found_by_its_age_and_traced_to_its_call_site(void **state)
{
	const int64_t started = now_ms();
	struct child leaker = spawn(leak_one_and_churn,
				    CREATE("c", .object_size = 64, .flags = SLABD_CACHE_TRACK));
	char handle[17];

	snprintf(handle, sizeof(handle), "%016llx", (unsigned long long)hear(leaker));
	EVENTUALLY(strstr(shell(0, "slabctl holders c --older-than 400ms"), handle));
	assert_true(now_ms() - started >= 400);
	shell(0,
	      "slabctl --json holders c --older-than 400ms | jq -e '.holders | length == 1 and .[0].pid == %d and .[0].held == 1'",
	      leaker.pid);
	assert_contains(
		shell(0,
		      "site=$(slabctl --json holders c --older-than 400ms | jq -r '.objects[0].acquired_by.site'); "
		      "addr2line -f -e /proc/%d/exe ${site#diagnose+}",
		      getpid()),
		"take_one");
	assert_contains(shell(0, "slabctl holders c"), "leaky\\x1b[2J\\xff\"");
	shell(1,
	      "(slabctl holders c; slabctl --json holders c | jq -r '.. | strings') | LC_ALL=C grep '[^ -~]'");
}

static void an_age_is_never_overstated(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);

	/* As if taken just before the last tick. The next is an hour away. */
	cache_view(cache)->words[handle_index(acquire(cache).handle)] |= DETAIL_MASK;
	shell(0, "slabctl --json holders c --older-than 30min | jq -e '.objects == []'");
}

static void overrun(void *cache)
{
	struct slabd_object object = take_one(cache);

	((char *)object.data)[object.size + 2] = 1;
	tell(parent, object.handle);
	hear(parent);
	REQUIRE(slabd_offer(cache, object.handle, 0, SLABD_ANYONE) == -EUCLEAN);
	((char *)object.data)[object.size] = 1;
	REQUIRE(slabd_release(cache, object.handle) == -EUCLEAN);
	REQUIRE(strstr(slabd_last_error(), "overrun at offset 64"));
}

static void an_overrun_is_found_while_held_and_caught_at_release(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 4, .flags = DEBUG);
	struct child child;
	char expected[128];

	assert_gives_out(cache, 4);
	assert_contains(shell(0, "slabctl verify c"), "is sound");
	child = spawn(overrun, cache);
	snprintf(
		expected, sizeof(expected),
		"cache \"c\", object %016llx: overrun at offset 66; acquired by diagnose[%d] at diagnose+0x",
		(unsigned long long)hear(child), child.pid);
	assert_contains(shell(1, "slabctl verify c"), expected);
	tell(child, 0);
	child_join(child);
	assert_gives_out(cache, 4);
}

static void overrun_many_and_die(void *cache)
{
	for (int i = 0; i < 40; i++)
		((char *)take_one(cache).data)[64] = 1;
}

static void overruns_outlive_their_owner_are_counted_once_and_can_be_cleared(void **state)
{
	slabd_cache *cache =
		CREATE("c", .object_size = 64, .limit = 40, .flags = SLABD_CACHE_RED_ZONE);

	child_join(spawn(overrun_many_and_die, cache));
	EVENTUALLY(count_of("c", "active_objects") == 0);
	assert_contains(shell(1, "slabctl verify c; slabctl verify c --clear"), "40 misuses");
	FAILS(slabd_acquire(cache, &(struct slabd_object){ 0 }), EUCLEAN, "overrun at offset 64");
	assert_int_equal(count_of("c", "misuses"), 40);
	shell(0, "slabctl verify c");
}

static void the_oldest_object_is_listed_among_thousands(void **state)
{
	static struct slabd_object objects[3000];
	slabd_cache *cache = CREATE("c", .object_size = 64, .reserve = 3000, .limit = 3000,
				    .flags = SLABD_CACHE_TRACK);

	OK(slabd_acquire_bulk(cache, objects, 3000));
	EVENTUALLY(strstr(shell(0, "slabctl holders c --older-than 100ms"), "and 2000 more"));
	OK(slabd_release_bulk(cache, objects, 2999) ?: slabd_acquire_bulk(cache, objects, 2999));
	shell(0, "slabctl --json holders c | jq -e '.objects[0].handle == \"%016llx\"'",
	      (unsigned long long)objects[2999].handle);
}

static void write_after_release(void *cache)
{
	struct slabd_object object = take_one(cache);

	REQUIRE(slabd_release(cache, object.handle) == 0);
	((char *)object.data)[17] = 1;
}

static void a_write_after_release_is_caught_at_the_next_acquire(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1,
				    .flags = SLABD_CACHE_POISON | SLABD_CACHE_ZERO);
	struct child child = spawn(write_after_release, cache);
	struct slabd_object object;

	child_join(child);
	FAILS(slabd_acquire(cache, &object), EUCLEAN, "write after release at offset 17");
	assert_int_equal(((char *)acquire(cache).data)[17], 0);
	shell(0,
	      "{ slabctl --json verify c 2>/dev/null; [ $? = 1 ]; } | jq -e '.problems | length == 1 and "
	      "(.[0] | .kind == \"write after release\" and .offset == 17 and .suspect.pid == %d)'",
	      child.pid);
}

static void verify_finds_a_write_to_a_free_object_and_damaged_bookkeeping(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 3, .flags = DEBUG);
	const char *output;

	child_join(spawn(write_after_release, cache));
	EVENTUALLY(count_of("c", "attachments") == 1);
	cache_view(cache)->words[2] = UINT64_C(7) << STATE_SHIFT;
	output = shell(1, "slabctl verify c");
	assert_contains(output, "write after release at offset 17");
	assert_contains(output, "in a queue that does not exist");
}

/* Not with slabctl, whose own detaching starts a sweep that frees the object. */
static void verify_finds_an_owner_that_does_not_exist(void **state)
{
	char *reply;

	cache_view(CREATE("c", .object_size = 64, .prewarm = 1))->words[0] =
		word_make(1, HELD, tag_make(9, 0));
	OK(slabd_call(fixture.link, "io.slabd.Verify", "{\"name\":\"c\"}", &reply));
	assert_contains(reply, "a peer that does not exist");
	free(reply);
}

static void use_correctly(void *cache)
{
	for (;;) {
		struct slabd_object object = take_one(cache);

		memset(object.data, 1, object.size);
		REQUIRE(slabd_offer(cache, object.handle, 1, SLABD_ANYONE) == 0 &&
			slabd_claim(cache, object.handle, &object) == 0);
		REQUIRE(slabd_release(cache, object.handle) == 0);
	}
}

static void verify_raises_no_false_alarm_on_a_busy_cache(void **state)
{
	struct child child = spawn(use_correctly, CREATE("c", .object_size = 4000, .flags = DEBUG));

	shell(0, "for _ in {1..40}; do slabctl verify c || exit; done");
	child_kill(child);
}

static void holders_tells_held_from_borrowed_untaken_and_published(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64), *reader = cache_open("c");
	const slabd_peer peer = peer_of(reader);
	struct slabd_object objects[6];

	OK(slabd_acquire_bulk(cache, objects, 6));
	OK(slabd_offer(cache, objects[0].handle, 0, peer));
	OK(slabd_offer(cache, objects[1].handle, 0, SLABD_ANYONE));
	assert_int_equal(slabd_share(cache, objects[2].handle, 0, &peer, 1), 1);
	OK(slabd_publish(cache, objects[3].handle, 0, 0));
	OK(slabd_borrow(reader, objects[3].handle, &objects[3]));

	assert_string_equal(
		shell(0,
		      "slabctl --json holders c | jq -c '[.holders[] | [.held, .borrowed, .untaken, .published]], ([.objects[].state] | sort)'"),
		"[[2,0,0,1],[0,1,2,0],[0,0,1,0]]\n[\"published\",\"untaken\",\"untaken\",\"untaken\"]\n");
	EVENTUALLY(strstr(shell(0, "slabctl holders c --older-than 100ms"), "untaken"));
	shell(0,
	      "slabctl holders c | awk '$2 == \"untaken\" { print $1 }' | xargs -n 1 slabctl rm c");
	assert_int_equal(count_of("c", "active_objects"), 3);
}

static void counts_stay_right_with_a_million_objects(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 8);

	for (int i = 0; i < 1000000; i++)
		acquire(cache);
	assert_contains(shell(0, "slabctl list | tr -s ' '"), "\nc 1000000 ");
	EVENTUALLY(
		strcmp(shell(0,
			     "slabctl --json holders c --older-than 1ms | jq -c '[.holders[0].held, (.objects | length), .omitted]'"),
		       "[1000000,1000,999000]\n") == 0);
	assert_int_equal(count_of("c", "acquires"), 1000000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TICKING_TEST(a_leak_is_found_by_its_age_and_traced_to_its_call_site, "50ms"),
		TEST(an_age_is_never_overstated),
		TEST(an_overrun_is_found_while_held_and_caught_at_release),
		TEST(overruns_outlive_their_owner_are_counted_once_and_can_be_cleared),
		TICKING_TEST(the_oldest_object_is_listed_among_thousands, "20ms"),
		TEST(a_write_after_release_is_caught_at_the_next_acquire),
		TEST(verify_finds_a_write_to_a_free_object_and_damaged_bookkeeping),
		TEST(verify_finds_an_owner_that_does_not_exist),
		TICKING_TEST(verify_raises_no_false_alarm_on_a_busy_cache, "5ms"),
		TICKING_TEST(holders_tells_held_from_borrowed_untaken_and_published, "10ms"),
		TICKING_TEST(counts_stay_right_with_a_million_objects, "100ms"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
