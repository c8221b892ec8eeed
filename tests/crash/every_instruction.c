/*
 * Single-steps a real client through each library call, and kills or stops it after instruction N.
 * The calls that talk to the daemon are long. They are cut short on both sides of each system call,
 * and unless $EXHAUSTIVE is set, at only a seeded sample of instructions.
 */
#include <slabd-inline.h>

#include "tests/support/stepper.h"

#define LIMIT 4
#define SAMPLES 3

static slabd_cache *cache, *second;
static slabd_peer tester, leaver;
static slabd_handle republished[LIMIT];
/* Made ready in the client. The tester learns the handle, to take what is left for it. */
static struct slabd_object object, objects[2];

static void nothing(void)
{
}

static void hold(void)
{
	REQUIRE(slabd_acquire(cache, &object) == 0);
	memcpy(object.data, "whole", 6);
}

static void release(void)
{
	REQUIRE(slabd_release(cache, object.handle) == 0);
}

static void warm(void)
{
	hold();
	release();
}

static void hold_inline(void)
{
	REQUIRE(slabd_acquire_inline(cache, &object) == 0);
}

static void release_inline(void)
{
	REQUIRE(slabd_release_inline(cache, object.handle) == 0);
}

static void hold_two(void)
{
	REQUIRE(slabd_acquire_bulk(cache, objects, 2) == 0);
}

static void release_two(void)
{
	REQUIRE(slabd_release_bulk(cache, objects, 2) == 0);
}

static void offer(void)
{
	REQUIRE(slabd_offer(cache, object.handle, 6, tester) == 0);
}

static void offer_to_self(void)
{
	hold();
	REQUIRE(slabd_offer(cache, object.handle, 6, peer_of(cache)) == 0);
}

static void claim(void)
{
	REQUIRE(slabd_claim(cache, object.handle, objects) == 0);
}

static void share(void)
{
	REQUIRE(slabd_share(cache, object.handle, 6, (slabd_peer[]){ peer_of(cache), tester }, 2) ==
		2);
}

static void share_with_self(void)
{
	hold();
	REQUIRE(slabd_share(cache, object.handle, 6, (slabd_peer[]){ peer_of(cache) }, 1) == 1);
}

static void publish(void)
{
	REQUIRE(slabd_publish(cache, object.handle, 6, SLABD_PERSIST) == 0);
}

static void hold_and_publish(void)
{
	hold();
	publish();
}

static void borrow(void)
{
	REQUIRE(slabd_borrow(cache, object.handle, objects) == 0);
	REQUIRE(strcmp(objects->data, "whole") == 0);
}

static void share_and_borrow(void)
{
	share_with_self();
	borrow();
}

static void give_back(void)
{
	REQUIRE(slabd_release(cache, objects->handle) == 0);
}

static void revoke_it(void)
{
	REQUIRE(slabd_revoke(cache, object.handle) == 0);
}

static void shrink(void)
{
	REQUIRE(slabd_cache_shrink(fixture.link, "c") == 0);
}

static void wait_for_one(void)
{
	REQUIRE(slabd_acquire_wait(cache, -1, &object) == 0);
}

static void open_another(void)
{
	REQUIRE(slabd_cache_open(fixture.link, "c", &second) == 0);
}

static void close_it(void)
{
	slabd_cache_close(cache);
}

static void close_second(void)
{
	const int64_t attachments = count_of("c", "attachments");

	cache_close(second);
	second = NULL;
	EVENTUALLY(count_of("c", "attachments") < attachments);
	OK(slabd_cache_shrink(fixture.link, "c"));
}

static void offer_to_leaver(void)
{
	int r = slabd_offer(cache, object.handle, 6, leaver);

	REQUIRE(r == 0 || r == -ESRCH);
}

static void share_with_leaver(void)
{
	REQUIRE(slabd_share(cache, object.handle, 6, &leaver, 1) >= 0);
}

static void borrow_if_it_is_there(void)
{
	int r = slabd_borrow(cache, object.handle, objects);

	REQUIRE(r == -ESTALE || (r == 0 && strcmp(objects->data, "whole") == 0));
}

/* Whatever the stopped client has read so far now belongs to an earlier use. */
static void revoke_and_republish(void)
{
	struct slabd_object mine[LIMIT];
	size_t count = 0;

	OK(slabd_revoke(cache, object.handle));
	for (; count < LIMIT && slabd_acquire(cache, &mine[count]) == 0; count++) {
		memcpy(mine[count].data, "other", 6);
		OK(slabd_publish(cache, mine[count].handle, 6, 0));
		republished[count] = mine[count].handle;
	}
}

static const struct operation {
	const char *name;
	void (*prepare)(void), (*perform)(void);
	void (*meddle)(void); /* the tester, while the client is stopped */
	bool is_long;
	bool differs_with_classes;
} operations[] = {
	{ "acquire", warm, hold, .differs_with_classes = true },
	{ "acquire with a refill", hold, hold, .differs_with_classes = true },
	{ "release", hold, release, .differs_with_classes = true },
	{ "inline acquire", warm, hold_inline },
	{ "inline release", hold, release_inline },
	{ "bulk acquire", warm, hold_two },
	{ "bulk release with a flush", hold_two, release_two },
	{ "offer", hold, offer },
	{ "claim", offer_to_self, claim, .differs_with_classes = true },
	{ "revoke an offer", offer_to_self, revoke_it },
	{ "share", hold, share },
	{ "borrow a share", share_with_self, borrow },
	{ "release the last borrow", share_and_borrow, give_back, .differs_with_classes = true },
	{ "revoke a share", share_with_self, revoke_it },
	{ "publish", hold, publish },
	{ "borrow a publication", hold_and_publish, borrow },
	{ "revoke a publication", hold_and_publish, revoke_it },
	{ "offer to one who leaves", hold, offer_to_leaver, close_second },
	{ "share with one who leaves", hold, share_with_leaver, close_second },
	{ "borrow what is revoked", hold_and_publish, borrow_if_it_is_there, revoke_and_republish },
	{ "close", share_and_borrow, close_it },
	{ "acquire with growth", shrink, wait_for_one, .is_long = true,
	  .differs_with_classes = true },
	{ "open", nothing, open_another, .is_long = true },
};

static const struct operation *operation;
static bool stopping; /* and not killing */

static void client(void *unused)
{
	peer_of(cache);
	operation->prepare();
	tell(parent, object.handle);
	stepper_perform(operation->perform);
}

/* What the client left for us is there whole, or not at all. */
static void collect(slabd_handle handle)
{
	struct slabd_object taken;

	if (slabd_claim(cache, handle, &taken) == 0 || slabd_borrow(cache, handle, &taken) == 0) {
		assert_int_equal(taken.size, 6);
		assert_string_equal(taken.data, "whole");
		OK(slabd_release(cache, taken.handle));
	}
	slabd_revoke(cache, handle);
}

/* Tickets that a dead sender left must not keep a later share alive. */
static void share_each_object_once(void)
{
	struct slabd_object all[LIMIT];

	OK(slabd_acquire_bulk(cache, all, LIMIT));
	for (int i = 0; i < LIMIT; i++) {
		assert_int_equal(slabd_share(cache, all[i].handle, 0, &tester, 1), 1);
		OK(slabd_borrow(cache, all[i].handle, &all[i]));
	}
	OK(slabd_release_bulk(cache, all, LIMIT));
}

static void work_beside_a_stopped_client(void)
{
	struct slabd_object mine[2];

	OK(slabd_cache_shrink(fixture.link, "c"));
	OK(slabd_acquire_bulk(cache, mine, 2));
	memset(mine[0].data, 0, 6);
	memset(mine[1].data, 0, 6);
	OK(slabd_release_bulk(cache, mine, 2));
}

static long trial(const struct plan *plan)
{
	struct child child;
	long done;

	if (!second) {
		second = cache_open("c");
		leaver = peer_of(second);
	}
	child = spawn(client, NULL);
	object.handle = hear(child);
	done = stepper_advance(child, plan);

	if (stopping) {
		(operation->meddle ?: work_beside_a_stopped_client)();
		if (done == plan->steps)
			stepper_finish_call(child);
		/* Now, before the sweep that its exit brings could cover for it. */
		assert_sound("c");
		stepper_dismiss(child);
	} else {
		child_kill(child);
	}

	assert_sound("c");
	collect(object.handle);
	for (int i = 0; i < LIMIT; i++)
		slabd_revoke(cache, republished[i]);
	share_each_object_once();
	assert_gives_out(cache, LIMIT);
	return done;
}

static void try_every_operation(bool stop, bool with_classes)
{
	/* The sanitizers' own instructions would outnumber ours many times. */
	skip_if(SANITIZED, "sanitizer");
	cache = CREATE_EITHER("c", with_classes, 64 * KIB, LIMIT, .max_readers = 2);
	tester = peer_of(cache);
	second = NULL;
	assert_gives_out(cache, LIMIT);

	stopping = stop;
	for (operation = operations; operation < operations + ARRAY_SIZE(operations); operation++) {
		if (with_classes && !operation->differs_with_classes && !getenv("EXHAUSTIVE"))
			continue;
		stepper_try_every_instruction(
			operation->name,
			(struct coverage){ .samples = operation->is_long && !getenv("EXHAUSTIVE")
							      ? SAMPLES
							      : 0,
					   .is_quick = QUICKLY },
			trial);
		if (operation->is_long)
			stepper_try_every_system_call(trial);
	}
}

static void a_client_may_die_at_any_instruction(void **state)
{
	try_every_operation(false, false);
}

static void a_client_may_stop_at_any_instruction(void **state)
{
	try_every_operation(true, false);
}

static void it_may_die_in_a_cache_with_size_classes(void **state)
{
	try_every_operation(false, true);
}

static void it_may_stop_in_a_cache_with_size_classes(void **state)
{
	try_every_operation(true, true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_client_may_die_at_any_instruction),
		TEST(a_client_may_stop_at_any_instruction),
		TEST(it_may_die_in_a_cache_with_size_classes),
		TEST(it_may_stop_in_a_cache_with_size_classes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
