#include "tests/support/support.h"

static void sizes_are_read_as_people_type_them(void **state)
{
	shell(0,
	      "for size in 4096 4k 4K 4KiB '4 KiB' ' 4 kb '; do slabctl create c --size \"$size\" || exit; done");
	assert_int_equal(count_of("c", "object_size"), 4096);
}

static void every_verb_speaks_json(void **state)
{
	shell(0,
	      "slabctl create c --size 64k --prewarm 3 --mode 660 --offer-timeout never --zero --json | "
	      "jq -e '.cache | .total_objects == 3 and .mode == \"0660\" and .offer_timeout_ms == -1 and .zero'");
	acquire(cache_open("c"));
	shell(0,
	      "slabctl --json list | jq -e '.caches[0] | .name == \"c\" and .object_size == 65536 and "
	      ".active_objects == 1 and .total_objects == 3 and .slabs == 3 and .resident_bytes == %lld'",
	      (long long)resident_bytes("c"));
	shell(0, "slabctl --json set c --mode 600 | jq -e '.cache.mode == \"0600\"'");
	assert_string_equal(shell(0, "slabctl --json reload"), "{}\n");
	assert_string_equal(shell(0, "slabctl --json shrink c"), "{}\n");
	shell(0, "slabctl --json show c | jq -e '.cache.total_objects == 1'");
	assert_string_equal(shell(0, "slabctl create d --size 1; slabctl --json destroy d"),
			    "{}\n");
}

static void tables_are_for_people(void **state)
{
	CREATE("a", .object_size = 100);
	acquire(CREATE("b", .object_size = 3 * MIB / 2, .prewarm = 2));
	assert_contains(shell(0, "slabctl list | tr -s ' '"), "\nb 1 2 1 2730 1.5 MiB 2 3.0 MiB\n");
	assert_string_equal(shell(0, "slabctl list --sort Resident | cut -c1"), "N\nb\na\n");
	assert_contains(shell(0, "slabctl show b"), "active 1, total 2");
}

static void mistakes_are_explained(void **state)
{
	static const struct {
		int status;
		const char *arguments, *words;
	} cases[] = {
		{ 2, "", "a verb is needed" },
		{ 2, "lsit", "did you mean \"list\"" },
		{ 2, "create c", "needs CACHE --size SIZE" },
		{ 2, "create c --size", "needs a value" },
		{ 2, "create c --size 0", "from 1 to" },
		{ 2, "create c --size 4 KiB", "quote a value" },
		{ 2, "create c --size 99999999999999999999", "too large" },
		{ 2, "create c --size 1 --size 2", "twice" },
		{ 2, "create c --size 1 --limit 4k", "digits only" },
		{ 2, "list --size 1", "does not take --size" },
		{ 2, "list --colour", "is unknown" },
		{ 1, "list --sort weight", "choose from NAME" },
		{ 1, "create c --size 1 --limit 1 --prewarm 2", "above limit" },
		{ 1, "show $'\\e[31m'", "\"\\x1b[31m\" is not a cache name" },
		{ 1, "destroy c", "no cache named \"c\"" },
		{ 1, "--socket $TEST_DIRECTORY/none list", "cannot reach" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_contains(shell(cases[i].status, "slabctl %s", cases[i].arguments),
				cases[i].words);
	assert_contains(shell(1, "slabctl list >/dev/full"), "cannot write");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sizes_are_read_as_people_type_them),
		TEST(every_verb_speaks_json),
		TEST(tables_are_for_people),
		TEST(mistakes_are_explained),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
