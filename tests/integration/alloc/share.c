/* One writer and many readers. */
#include "tests/support/support.h"

static slabd_handle written(slabd_cache *cache)
{
	struct slabd_object object = acquire(cache);

	memcpy(object.data, "frame", 6);
	return object.handle;
}

static struct slabd_object borrow(slabd_cache *cache, slabd_handle handle)
{
	struct slabd_object object;

	REQUIRE(slabd_borrow(cache, handle, &object) == 0);
	REQUIRE(object.size == 6 && strcmp(object.data, "frame") == 0);
	return object;
}

static void each_reader_borrows_once_and_the_last_frees(void **state)
{
	slabd_cache *writer = CREATE("c", .object_size = 64), *a = cache_open("c"),
		    *b = cache_open("c");
	const slabd_peer readers[] = { peer_of(a), 12345, peer_of(b) };
	const slabd_handle handle = written(writer);
	struct slabd_object first, unused;

	assert_int_equal(slabd_share(writer, handle, 6, readers, 3), 2);
	FAILS(slabd_borrow(writer, handle, &unused), ESTALE, "addressed to another");
	FAILS(slabd_claim(a, handle, &unused), ESTALE, "can only be borrowed");
	first = borrow(a, handle);
	FAILS(slabd_borrow(a, handle, &unused), ESTALE, "already borrowed");
	FAILS(slabd_release(b, first.handle), ESTALE, "borrow");
	FAILS(slabd_offer(a, first.handle, 0, SLABD_ANYONE), ESTALE, "cannot be offered");
	OK(slabd_release(a, first.handle));
	FAILS(slabd_release(a, first.handle), ESTALE, "is over");
	assert_int_equal(count_of("c", "active_objects"), 1);
	assert_sound("c");

	OK(slabd_release(b, borrow(b, handle).handle));
	assert_int_equal(count_of("c", "active_objects"), 0);
}

static void a_bad_list_of_readers_leaves_the_object_with_its_owner(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .max_readers = 2);
	const slabd_peer self = peer_of(cache);
	const slabd_handle handle = written(cache);

	FAILS(slabd_share(cache, handle, 6, (slabd_peer[]){ self, self }, 2), EINVAL, "twice");
	FAILS(slabd_share(cache, handle, 6, (slabd_peer[]){ SLABD_ANYONE }, 1), EINVAL,
	      "SLABD_ANYONE");
	FAILS(slabd_share(cache, handle, 6, (slabd_peer[]){ 1, 2, 3 }, 3), EUSERS, "max_readers");
	FAILS(slabd_share(cache, handle, 65, &self, 1), EINVAL, "length");
	FAILS(slabd_publish(cache, handle, 6, 2), EINVAL, "flags");
	assert_int_equal(slabd_share(cache, handle, 6, NULL, 0), 0);
	assert_int_equal(count_of("c", "active_objects"), 0);
}

static void a_borrowers_bytes_survive_revoke_reap_and_destroy(void **state)
{
	slabd_cache *writer = CREATE("c", .object_size = MIB, .limit = 2, .max_readers = 2);
	slabd_cache *reader = cache_open("c");
	const slabd_handle handle = written(writer);
	struct slabd_object kept, other;

	OK(slabd_publish(writer, handle, 6, 0));
	kept = borrow(reader, handle);
	other = borrow(reader, handle);
	FAILS(slabd_borrow(reader, handle, &other), EUSERS, "max_readers");
	OK(slabd_release(reader, other.handle));
	OK(slabd_revoke(writer, handle));
	FAILS(slabd_borrow(reader, handle, &other), ESTALE, "revoked");
	FAILS(slabd_revoke(writer, handle), ESTALE, "revoked");

	assert_gives_out(writer, 1);
	OK(slabd_cache_shrink(fixture.link, "c"));
	assert_contains(shell(1, "slabctl destroy --force c"), "processes are attached");
	assert_string_equal(kept.data, "frame");
	OK(slabd_release(reader, kept.handle));
	OK(slabd_cache_destroy(fixture.link, "c"));
}

static void a_borrowers_handle_stays_stale_after_a_reap(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 1);
	slabd_handle stale = 0;

	for (int round = 0; round < 2; round++) {
		const slabd_handle handle = written(cache);
		slabd_handle ticket;

		assert_int_equal(slabd_share(cache, handle, 6, (slabd_peer[]){ peer_of(cache) }, 1),
				 1);
		ticket = borrow(cache, handle).handle;
		FAILS(slabd_release(cache, stale), ESTALE, "refuses");
		OK(slabd_release(cache, stale = ticket));
		FAILS(slabd_revoke(cache, handle), ESTALE, "every share has been taken");
		OK(slabd_cache_shrink(fixture.link, "c"));
	}
}

static void publish_two_and_borrow_one(void *cache)
{
	for (unsigned flags = 0; flags <= SLABD_PERSIST; flags++) {
		const slabd_handle handle = written(cache);

		REQUIRE(slabd_publish(cache, handle, 6, flags) == 0);
		tell(parent, handle);
	}
	tell(parent, peer_of(cache));
	borrow(cache, hear(parent));
	tell(parent, 0);
	pause();
}

static void death_ends_borrows_unread_shares_and_publications_that_do_not_persist(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 64, .limit = 4);
	struct child child = spawn(publish_two_and_borrow_one, cache);
	const slabd_handle fleeting = hear(child), persistent = hear(child);
	const slabd_peer peer = hear(child);
	const slabd_handle read = written(cache), unread = written(cache);

	assert_int_equal(slabd_share(cache, read, 6, &peer, 1), 1);
	assert_int_equal(slabd_share(cache, unread, 6, &peer, 1), 1);
	tell(child, read);
	hear(child);
	child_kill(child);
	assert_sound("c");
	FAILS(slabd_borrow(cache, fleeting, &(struct slabd_object){ 0 }), ESTALE, "is gone");
	assert_gives_out(cache, 3);
	borrow(cache, persistent);

	cache_close(cache);
	shell(1, "slabctl destroy c");
	shell(0, "slabctl destroy --force c");
}

static void unread_shares_expire_but_borrows_and_publications_do_not(void **state)
{
	slabd_cache *writer = CREATE("c", .object_size = 64, .offer_timeout_ms = 200),
		    *idle = cache_open("c");
	const slabd_handle published = written(writer), shared = written(writer);
	struct slabd_object object;

	OK(slabd_publish(writer, published, 6, 0));
	assert_int_equal(
		slabd_share(writer, shared, 6, (slabd_peer[]){ peer_of(writer), peer_of(idle) }, 2),
		2);
	object = borrow(writer, shared);
	EVENTUALLY(count_of("c", "expiries") == 1);
	FAILS(slabd_borrow(idle, shared, &(struct slabd_object){ 0 }), ESTALE, "expired");
	OK(slabd_release(writer, object.handle));
	borrow(idle, published);
	assert_int_equal(count_of("c", "active_objects"), 1);
}

static void the_integrity_checker_notices_damage(void **state)
{
	static const struct {
		enum state state;
		uint32_t slot;
		const char *words;
	} cases[] = { { HELD, 9, "dead peer" },
		      { SHARED, 0, "no ticket" },
		      { ABSENT, 0, "absent" },
		      { PUBLISHED, 0, "ticket" } };
	atomic_word *words =
		cache_view(CREATE("c", .object_size = 64, .limit = 1, .prewarm = 1))->words;

	assert_null(integrity_problem("c"));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		words[0] = word_make(1, cases[i].state, tag_make(cases[i].slot, 0));
		assert_contains(integrity_problem("c"), cases[i].words);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_reader_borrows_once_and_the_last_frees),
		TEST(a_bad_list_of_readers_leaves_the_object_with_its_owner),
		TICKING_TEST(a_borrowers_bytes_survive_revoke_reap_and_destroy, "5ms"),
		TEST(a_borrowers_handle_stays_stale_after_a_reap),
		TEST(death_ends_borrows_unread_shares_and_publications_that_do_not_persist),
		TICKING_TEST(unread_shares_expire_but_borrows_and_publications_do_not, "5ms"),
		TEST(the_integrity_checker_notices_damage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
