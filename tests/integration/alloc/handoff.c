/* Offer, claim, revoke and expiry. */
#include "proto/shm/cache/hints.h"
#include "tests/support/support.h"

static slabd_handle offer(slabd_cache *cache, slabd_peer taker)
{
	struct slabd_object object = acquire(cache);

	memcpy(object.data, "hello", 5);
	OK(slabd_offer(cache, object.handle, 5, taker));
	return object.handle;
}

static void only_the_addressee_claims_and_only_once(void **state)
{
	slabd_cache *sender = CREATE("c", .object_size = 64), *taker = cache_open("c");
	const slabd_handle handle = offer(sender, peer_of(taker));
	struct slabd_object object, again;

	FAILS(slabd_release(sender, handle), ESTALE, "on offer");
	FAILS(slabd_claim(sender, handle, &object), ESTALE, "addressed to another");
	OK(slabd_claim(taker, handle, &object));
	assert_int_equal(object.size, 5);
	assert_memory_equal(object.data, "hello", 5);

	FAILS(slabd_claim(taker, handle, &again), ESTALE, "claimed");
	FAILS(slabd_revoke(sender, handle), ESTALE, "claimed");
	FAILS(slabd_release(taker, handle), ESTALE, "claimed");
	OK(slabd_release(taker, object.handle));
}

static void a_failed_offer_leaves_the_object_with_its_owner(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64), *gone = cache_open("c");
	const slabd_peer departed = peer_of(gone),
			 foreign = peer_of(CREATE("other", .object_size = 64));
	const slabd_handle handle = acquire(cache).handle;

	cache_close(gone);
	FAILS(slabd_offer(cache, handle, 1, departed), ESRCH, "not attached");
	EVENTUALLY(count_of("c", "attachments") == 1);
	cache_open("c");
	FAILS(slabd_offer(cache, handle, 1, departed), ESRCH, "not attached");
	FAILS(slabd_offer(cache, handle, 1, foreign), ESRCH, "not attached");
	FAILS(slabd_offer(cache, handle, 1, 0), ESRCH, "not attached");
	FAILS(slabd_offer(cache, handle, 65, SLABD_ANYONE), EINVAL, "length of 65");
	OK(slabd_release(cache, handle));
}

static void anybody_may_revoke_an_offer_which_frees_it(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1), *other = cache_open("c");
	const slabd_handle handle = offer(cache, SLABD_ANYONE);
	struct slabd_object object;

	FAILS(slabd_cache_destroy(fixture.link, "c"), EBUSY, "in use");
	OK(slabd_revoke(other, handle));
	FAILS(slabd_claim(other, handle, &object), ESTALE, "revoked");
	FAILS(slabd_revoke(other, acquire(cache).handle), ESTALE, "holds it");
}

static void closing_frees_what_was_held_or_addressed_but_not_what_was_offered(void **state)
{
	slabd_cache *stayer = CREATE("c", .object_size = 64, .limit = 3, .prewarm = 3),
		    *leaver = cache_open("c");
	const slabd_handle gift = offer(leaver, peer_of(stayer));
	struct slabd_object object;

	acquire(leaver);
	offer(stayer, peer_of(leaver));
	daemon_kill();
	cache_close(leaver);
	assert_gives_out(stayer, 2);
	OK(slabd_claim(stayer, gift, &object));
	assert_memory_equal(object.data, "hello", 5);
}

static void an_untaken_offer_expires_but_not_early(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .offer_timeout_ms = 300);
	slabd_cache *patient =
		CREATE("patient", .object_size = 64, .offer_timeout_ms = SLABD_NEVER);
	const int64_t started = now_ms();
	const slabd_handle kept = offer(patient, SLABD_ANYONE), handle = offer(cache, SLABD_ANYONE);
	struct slabd_object object;

	acquire(cache);
	EVENTUALLY(count_of("c", "expiries") == 1);
	assert_true(now_ms() - started >= 300);
	assert_int_equal(count_of("c", "active_objects"), 1);
	FAILS(slabd_claim(cache, handle, &object), ESTALE, "expired");
	OK(slabd_claim(patient, kept, &object));
	shell(0, "grep 'cache \"c\": .*expired' $TEST_DIRECTORY/log");
}

static void a_second_offer_of_an_object_gets_its_own_time(void **state)
{
	slabd_cache *cache =
		CREATE("c", .object_size = 64, .limit = 1, .reserve = 1, .offer_timeout_ms = 200);

	for (int expiries = 1; expiries <= 2; expiries++) {
		const int64_t started = now_ms();

		offer(cache, SLABD_ANYONE);
		EVENTUALLY(count_of("c", "expiries") == expiries);
		assert_true(now_ms() - started >= 200);
	}
}

static void a_scribbled_length_does_not_reach_past_the_object(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1);
	const slabd_handle handle = offer(cache, SLABD_ANYONE);
	struct slabd_object object;

	cache_view(cache)->lengths[0] = UINT64_MAX;
	OK(slabd_claim(cache, handle, &object));
	assert_int_equal(object.size, 64);
}

static void a_taker_does_not_hoard_what_its_sender_needs(void **state)
{
	slabd_cache *sender = CREATE("c", .object_size = 256), *taker = cache_open("c");
	const atomic_word *leaves = cache_view(sender)->hints[0];
	struct slabd_object objects[256];
	int in_plain_sight = 0;

	OK(slabd_acquire_bulk(sender, objects, ARRAY_SIZE(objects)));
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		OK(slabd_offer(sender, objects[i].handle, 0, SLABD_ANYONE));
		OK(slabd_claim(taker, objects[i].handle, &objects[i]));
	}
	OK(slabd_release_bulk(taker, objects, ARRAY_SIZE(objects)));
	for (size_t i = 0; i < ARRAY_SIZE(objects); i++) {
		const uint32_t index = handle_index(objects[i].handle);

		in_plain_sight += !!(leaves[index / LEAF_OBJECTS] & leaf_bit(index));
	}
	assert_in_range(in_plain_sight, ARRAY_SIZE(objects) - 2 * LEAF_OBJECTS,
			ARRAY_SIZE(objects));
}

static void an_object_from_before_a_tick_can_be_offered(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64);
	struct slabd_object object = acquire(cache);
	const struct header *header = cache_view(cache)->header;
	const uint32_t tick = header->tick;

	EVENTUALLY(header->tick != tick);
	acquire(cache);
	FAILS(slabd_offer(cache_open("c"), object.handle, 3, SLABD_ANYONE), ESTALE, "another");
	OK(slabd_offer(cache, object.handle, 3, SLABD_ANYONE));
	OK(slabd_claim(cache, object.handle, &object));
	assert_int_equal(object.size, 3);
}

static void the_examples_carry_a_file_through_a_small_cache(void **state)
{
	shell(0,
	      "cd $TEST_DIRECTORY; head -c 5000001 /dev/urandom >file; send <file | receive | cmp - file");
	assert_int_equal(count_of("chunks", "active_objects"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_addressee_claims_and_only_once),
		TEST(a_failed_offer_leaves_the_object_with_its_owner),
		TEST(anybody_may_revoke_an_offer_which_frees_it),
		TEST(closing_frees_what_was_held_or_addressed_but_not_what_was_offered),
		TICKING_TEST(an_untaken_offer_expires_but_not_early, "10ms"),
		TICKING_TEST(a_second_offer_of_an_object_gets_its_own_time, "5ms"),
		TEST(a_scribbled_length_does_not_reach_past_the_object),
		TEST(a_taker_does_not_hoard_what_its_sender_needs),
		TICKING_TEST(an_object_from_before_a_tick_can_be_offered, "10ms"),
		TEST(the_examples_carry_a_file_through_a_small_cache),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
