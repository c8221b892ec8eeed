/* Stops an owner or a recall after each instruction, with the daemon stopped too, and looks at what
 * others can get. */
#include <slabd-inline.h>

#include "proto/shm/cache/magazine.h"
#include "tests/support/stepper.h"

/* A magazine holds a quarter of them. */
#define LIMIT 24

static slabd_cache *cache;
static const struct view *view;
static struct slabd_object objects[LIMIT];
static void (*prepare)(void), (*perform)(void), (*meanwhile)(void), (*afterwards)(void);
static size_t taken, most_in_the_call;

static void client(void *unused)
{
	view = cache_view(cache);
	prepare();
	tell(parent, 0);
	hear(parent);
	stepper_perform(perform);
}

static void nothing(void)
{
}

static void take_all(void)
{
	int r = 0;

	for (taken = 0; taken < LIMIT && (r = slabd_try_acquire(cache, &objects[taken])) == 0;)
		taken++;
	assert_true(r == 0 || r == -ENOSPC);
}

static void release_all(void)
{
	OK(slabd_release_bulk(cache, objects, taken));
	taken = 0;
}

static void keep_some(void)
{
	REQUIRE(slabd_acquire_bulk(cache, objects, 3) == 0 &&
		slabd_release_bulk(cache, objects, 3) == 0);
}

static void recall(void)
{
	REQUIRE(magazines_recall(view, 0, RECALL_STOCKED) >= 0);
}

static long trial(const struct plan *plan)
{
	const struct child child = spawn(client, NULL);
	long done;

	hear(child);
	if (prepare == nothing && perform == recall)
		keep_some();
	tell(child, 0);
	kill(fixture.daemon, SIGSTOP);
	done = stepper_advance(child, plan);
	meanwhile();
	if (done == plan->steps)
		stepper_finish_call(child);
	afterwards();
	kill(fixture.daemon, SIGCONT);
	stepper_dismiss(child);
	assert_sound("c");
	assert_gives_out(cache, LIMIT);
	return done;
}

static void race(const char *name)
{
	/* The sanitizers' own instructions would outnumber ours many times. */
	skip_if(SANITIZED, "sanitizer");
	cache = cache ?: CREATE("c", .object_size = 64, .limit = LIMIT, .reserve = LIMIT);
	assert_gives_out(cache, LIMIT);
	stepper_try_every_instruction(name, (struct coverage){ .is_quick = QUICKLY }, trial);
}

static void acquire_one(void)
{
	const int r = slabd_try_acquire(cache, objects);

	REQUIRE(r == 0 || r == -ENOSPC);
}

static void acquire_two(void)
{
	slabd_acquire_bulk(cache, objects, 2);
}

static void hold_one_and_keep_some(void)
{
	keep_some();
	REQUIRE(slabd_acquire(cache, objects) == 0);
}

static void release_one(void)
{
	REQUIRE(slabd_release_inline(cache, objects->handle) == 0);
}

static void take_all_but_those_in_the_call(void)
{
	take_all();
	assert_in_range(taken, LIMIT - most_in_the_call, LIMIT);
}

/* A release fails if the owner has since stored a word that was no longer its own. */
static void a_stopped_owner_hides_only_what_it_is_taking_or_releasing(void **state)
{
	static const struct {
		const char *name;
		void (*prepare)(void), (*perform)(void);
		size_t objects;
	} calls[] = {
		{ "acquire what is kept", keep_some, acquire_one, 1 },
		{ "acquire two", keep_some, acquire_two, 2 },
		{ "acquire with a refill", nothing, acquire_one, 1 },
		{ "release", hold_one_and_keep_some, release_one, 1 },
	};

	cache = NULL;
	meanwhile = take_all_but_those_in_the_call;
	afterwards = release_all;
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		prepare = calls[i].prepare;
		perform = calls[i].perform;
		most_in_the_call = calls[i].objects;
		race(calls[i].name);
	}
}

static void a_stopped_recall_hides_nothing(void **state)
{
	cache = NULL;
	prepare = keep_some;
	perform = recall;
	meanwhile = take_all_but_those_in_the_call;
	afterwards = release_all;
	most_in_the_call = 0;
	race("recall");
}

/* The refill keeps the same objects again, in the same generations. */
static void keep_them_again(void)
{
	const struct view *own = cache_view(cache);

	magazines_recall(own, 0, RECALL_ALL);
	OK(slabd_try_acquire(cache, objects));
	taken = 1;
}

static void what_is_listed_is_still_kept(void)
{
	struct slabd_magazine_3 *magazine = slabd_thread_of_3(cache)->plain.magazine;

	for (uint32_t i = 0; i < magazine->count && magazine->gate & GATE_OPEN; i++)
		assert_false(word_is_available(
			cache_view(cache)->words[handle_index(slabd_entries_3(magazine)[i])]));
	release_all();
}

static void a_stopped_recall_takes_nothing_from_a_later_opening(void **state)
{
	cache = NULL;
	prepare = nothing;
	perform = recall;
	meanwhile = keep_them_again;
	afterwards = what_is_listed_is_still_kept;
	race("recall");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_stopped_owner_hides_only_what_it_is_taking_or_releasing),
		TEST(a_stopped_recall_hides_nothing),
		TEST(a_stopped_recall_takes_nothing_from_a_later_opening),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
