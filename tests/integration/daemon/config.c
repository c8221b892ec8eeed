#include "tests/support/support.h"

static void write_file(const char *name, const char *printf_text)
{
	shell(0, "cd $TEST_DIRECTORY; mkdir -p conf.d; printf '%s' >%s", printf_text, name);
}

static void files_as_people_save_them_read_the_same(void **state)
{
	static const char *const spellings[] = {
		"[cache Frames]\\nsize = 4096\\nmax-readers = 3\\nno-reap = yes\\n",
		"\\xef\\xbb\\xbf[cache Frames]\\r\\nsize = 4k\\r\\nmax-readers = 3\\r\\nno-reap = on",
		"[cache Frames]\\rsize=4K\\rmax-readers=3\\rno-reap=1\\r",
		"  [ CACHE  \"Frames\" ]  # video\\n\\n\\tSize : \"4 KiB\" ; each\\n\\t  Max_Readers=3 # few\\n NoReap = TRUE \\n",
		"# %0300d\\n[daemon]\\n[cache Frames]\\nobject_size=4kb\\nmax readers=3\\nno-reap=yes\\nsize=4096\\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		write_file("slabd.conf", spellings[i]);
		assert_string_equal(
			shell(0,
			      "slabd --config $TEST_DIRECTORY/slabd.conf -- slabctl --json list | "
			      "jq -c '.caches[] | [.name, .object_size, .max_readers, .no_reap]'"),
			"[\"Frames\",4096,3,true]\n");
	}
}

static void an_error_gives_file_line_and_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "size = 1", ":1: \"size\" comes before" },
		{ "\\n[cash a]", ":2: unknown section" },
		{ "[cache a", ":1: a section's heading" },
		{ "[cache a b]", ":1: \"a b\" is not a cache name" },
		{ "[daemon]\\n[cache a]", ":2: cache \"a\" needs a size" },
		{ "[cache a]\\nsize", ":2: expected \"key = value\"" },
		{ "[cache a]\\nsize = 4,096", ":2: size: \"4,096\" is not a size" },
		{ "[cache a]\\nsize = 1\\nsize = 2", ":3: size is given twice" },
		{ "[cache a]\\nsise = 1", ":2: unknown cache option \"sise\"" },
		{ "[cache a]\\nsize=1\\nlimit=1\\nreserve=2",
		  ":1: cache \"a\": reserve (2) is above" },
		{ "[cache a]\\nsize=1\\n[cache a]", ":3: cache \"a\" is already declared at" },
		{ "[cache a]\\nsize=%0300d", ":2: the key and value are longer" },
		{ "#%05000d", ":1: the line is longer" },
		{ "[daemon]\\nreap-interval = 30", ":2: reap-interval: \"30\" is not a duration" },
		{ "[daemon]\\nmemory=1M\\n[cache a]\\nsize=1M\\nreserve=2",
		  ":3: the caches so far need" },
		{ "[daemon]\\nmemory=1M\\nmemory=2M", ":3: memory is given twice" },
		{ "[daemon]\\nmemroy = 1G", ":2: unknown daemon option" },
		{ "\\xff\\xfe[\\0d\\0", ":1: this is not plain text" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *output;

		write_file("conf.d/bad.conf", cases[i][0]);
		output = shell(1, "slabd --check");
		assert_contains(output, "conf.d/bad.conf:");
		assert_contains(output, cases[i][1]);
	}
	shell(2, "slabd --socket $TEST_DIRECTORY/other");
	assert_contains(shell(1, "slabd --check --config $TEST_DIRECTORY/missing"), "cannot read");
}

static void the_shipped_file_is_valid_with_and_without_its_comments(void **state)
{
	assert_contains(shell(0, "slabd --check --config systemd/slabd.conf"), "0 caches");
	assert_contains(
		shell(0,
		      "sed -E 's/^#([[a-z])/\\1/' systemd/slabd.conf >$TEST_DIRECTORY/slabd.conf; slabd --check"),
		"1 cache");
}

static void a_reload_changes_live_caches_and_drops_only_unused_ones(void **state)
{
	write_file(
		"conf.d/a.conf",
		"[cache kept]\\nsize=64k\\n[cache busy]\\nsize=1\\n[cache idle]\\nsize=1\\n[cache open]\\nsize=1");
	write_file("conf.d/a.conf.dpkg-old", "nonsense");
	shell(0, "slabctl reload");
	acquire(cache_open("busy"));
	cache_open("open");

	write_file("conf.d/a.conf", "[cache kept]\\nsize=64k\\nreserve=3\\nprewarm=5\\nmode=0666");
	kill(fixture.daemon, SIGHUP);
	EVENTUALLY(count_of("kept", "total_objects") == 5);
	EVENTUALLY(strcmp(shell(0, "slabctl --json list | jq -j '.caches[] | .name, .mode'"),
			  "busy0600kept0666open0600") == 0);
	assert_int_equal(count_of("busy", "active_objects"), 1);

	shell(0, "slabctl shrink");
	EVENTUALLY(count_of("kept", "total_objects") == 3);
	shell(0, "slabctl reload && slabctl set kept --mode 600");
	assert_int_equal(count_of("kept", "total_objects"), 3);
	shell(0, "slabctl set kept --reserve 0 && slabctl shrink");
	EVENTUALLY(count_of("kept", "total_objects") == 0);
	assert_contains(shell(2, "slabctl set kept --limit 9"), "does not take --limit");
}

static void the_reap_interval_can_be_reloaded(void **state)
{
	daemon_stop();
	daemon_start("", "");
	CREATE("c", .object_size = 1, .prewarm = 1);
	configure("[daemon]\nreap-interval = 5ms");
	EVENTUALLY(count_of("c", "total_objects") == 0);
}

static void a_bad_reload_changes_nothing(void **state)
{
	static const char *const cases[][2] = {
		{ "size=1M\\nreserve=2\\n[cache b]\\nsize=0", "object_size must be" },
		{ "size=2M\\nreserve=2", "cannot change" },
		{ "size=1M\\nreserve=2\\n[cache b]\\nsize=1\\n[cache c]\\nsize=1M\\nprewarm=99\\n[daemon]\\nmemory=9M",
		  "budget" },
		{ "size=1M\\nreserve=6\\n[cache b]\\nsize=1M\\nreserve=6\\n[daemon]\\nmemory=9M",
		  "budget" },
	};

	configure("[cache a]\nsize=1M");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		shell(0, "printf '[cache a]\\n%s' >$TEST_DIRECTORY/slabd.conf", cases[i][0]);
		assert_contains(shell(1, "slabctl reload"), cases[i][1]);
		EVENTUALLY(
			strcmp(shell(0,
				     "slabctl --json list | jq -j '.caches[] | .name, .reserve'"),
			       "a0") == 0);
	}
	shell(0, "slabctl set a --prewarm 20");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(files_as_people_save_them_read_the_same),
		TEST(an_error_gives_file_line_and_cause),
		TEST(the_shipped_file_is_valid_with_and_without_its_comments),
		TEST(a_reload_changes_live_caches_and_drops_only_unused_ones),
		TEST(the_reap_interval_can_be_reloaded),
		TEST(a_bad_reload_changes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
