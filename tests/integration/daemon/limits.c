/* Each limit that docs/operations.md and slabd.conf(5) state, at its value and just past it. */
#include "tests/support/support.h"

#define TRY_CREATE(name, ...) \
	slabd_cache_create(fixture.link, name, OPTIONS_OF(__VA_ARGS__), &unused)

static slabd_cache *unused;

static void a_name_has_63_characters(void **state)
{
	char name[65] = "";

	memset(name, 'n', 63);
	acquire(CREATE(name, .object_size = 1));
	assert_int_equal(count_of(name, "active_objects"), 1);
	name[63] = 'n';
	FAILS(TRY_CREATE(name, .object_size = 1), EINVAL, "1 to 63");
}

/* This needs the memory itself, so only "make limits" runs it. */
static void an_object_has_16_gib(void **state)
{
	struct slabd_object object;
	slabd_cache *cache;

	FAILS(TRY_CREATE("c", .object_size = 16 * GIB + 1), EINVAL, "object_size must be");
	skip_if(!getenv("USE_16_GIB"), "16-GiB");
	configure("[daemon]\nmemory = 17G");
	OK(slabd_set_timeout(fixture.link, 20 * PATIENCE_MS));
	cache = CREATE("c", .object_size = 16 * GIB, .limit = 1);
	object = acquire(cache);
	((char *)object.data)[16 * GIB - 1] = 'z';
	OK(slabd_offer(cache, object.handle, object.size, SLABD_ANYONE));
	OK(slabd_claim(cache_open("c"), object.handle, &object));
	assert_int_equal(object.size, 16 * GIB);
	assert_int_equal(((char *)object.data)[16 * GIB - 1], 'z');
}

static void handles_have_2_to_the_32_positions(void **state)
{
	const size_t readers = 1024, limit = UINT32_MAX / (readers + 1);
	struct slabd_object object, last = { 0 };
	slabd_cache *cache;

	FAILS(TRY_CREATE("c", .object_size = 1, .max_readers = readers, .limit = limit + 1), EINVAL,
	      "below 2^32");
	skip_if(SANITIZED, "sanitizer");
	/* The tickets count against the budget, though only one object's are touched. */
	configure("[daemon]\nmemory = 1T");
	cache = CREATE("c", .object_size = 1, .max_readers = readers, .limit = limit,
		       .prewarm = limit);
	for (size_t i = 0; i < limit; i++) {
		REQUIRE(slabd_acquire(cache, &object) == 0);
		if (object.data > last.data)
			last = object;
	}
	OK(slabd_publish(cache, last.handle, 1, 0));
	for (size_t i = 0; i < readers; i++)
		OK(slabd_borrow(cache, last.handle, &object));
	assert_int_equal((uint32_t)object.handle, limit * (readers + 1));
	*(char *)last.data = 'x';
	assert_int_equal(*(char *)object.data, 'x');
	OK(slabd_release(cache, object.handle));
}

static void a_cache_spans_16_tib(void **state)
{
	slabd_cache *cache;
	size_t size;

	FAILS(TRY_CREATE("c", .object_size = MIB, .limit = 16 * MIB + 1), EINVAL, "16 TiB");
	skip_if(SANITIZED, "sanitizer");
	cache = CREATE("c", .object_size = MIB, .limit = 16 * MIB);
	OK(slabd_cache_range(cache, &(void *){ NULL }, &size));
	assert_int_equal(size, 16 * TIB);
	memset(acquire(cache).data, 1, MIB);
}

static void a_users_bookkeeping_spans_8_tib(void **state)
{
	/* With these options, it is a little over 32.2 GiB for each cache. */
	const char *create = "slabctl create c%s --size 1 --max-readers 1024 --limit 4190211";
	char each[128];

	skip_if(SANITIZED, "sanitizer");
	snprintf(each, sizeof(each), create, "$n");
	shell(0, "for n in {1..254}; do %s || exit; done", each);
	assert_contains(shell(1, create, "256"), "budget of 8 TiB of address space");
}

static void attach_until_refused(void *unused_argument)
{
	uint64_t count = 0;
	slabd_cache *cache;

	while (slabd_cache_open(fixture.link, "c", &cache) == 0) {
		REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == 0);
		count++;
	}
	REQUIRE(strstr(slabd_last_error(), "limit of 2047 attachments"));
	tell(parent, count);
	pause();
}

static void a_cache_has_2047_attachments(void **state)
{
	struct child child;

	configure("[daemon]\nuser-attachments = 9999\n[cache c]\nsize = 1\nlimit = 2047");
	child = spawn(attach_until_refused, NULL);
	assert_int_equal(hear(child), 2047);
	assert_int_equal(count_of("c", "active_objects"), 2047);
	child_kill(child);
	assert_sound("c");
	assert_int_equal(count_of("c", "active_objects"), 0);
}

static void a_request_has_16_kib(void **state)
{
	const char *call = "{\"method\":\"io.slabd.ListCaches\"}";
	char text[16 * KIB + 1];

	for (int over = 0; over < 2; over++) {
		AUTO_CLOSE int socket = raw_connect();
		json_auto_t *reply = NULL;

		snprintf(text, sizeof(text), "%*s", (int)(16 * KIB) - 1 + over, call);
		raw_send(socket, text);
		reply = raw_receive(socket, NULL);
		assert_string_equal(field_string(reply, "error") ?: "none",
				    over ? "io.slabd.BadMessage" : "none");
	}
}

static void a_request_waits_5_seconds(void **state)
{
	const int64_t started = now_ms();
	slabd *link;

	OK(slabd_connect(NULL, &link));
	kill(fixture.daemon, SIGSTOP);
	FAILS(slabd_call(link, "io.slabd.ListCaches", NULL, NULL), ETIMEDOUT, "in time");
	assert_in_range(now_ms() - started, 5000, PATIENCE_MS);
	slabd_disconnect(link);
}

static void clients_provoke_50_log_lines(void **state)
{
	create_small_caches(0, 60);
	assert_string_equal(
		shell(0,
		      "cd $TEST_DIRECTORY; grep -c created log; grep -c 'too many messages' log"),
		"50\n1\n");
}

static void a_config_has_16384_caches_and_lines_of_4094_bytes(void **state)
{
	static const struct {
		const char *at_the_limit, *one_more, *error;
	} cases[] = {
		{ "printf '[daemon]\\nmemory=1T\\n'; printf '[cache c%d]\\nsize=1\\n' {1..16384}",
		  "echo '[cache d]'", "more than 16384" },
		{ "printf '#%04093d' 0", "echo 0", "longer than 4094" },
		{ "printf '[cache c]\\nsize=%0194d' 1", "echo 0", "longer than 199" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		shell(0, "(%s; echo) >$TEST_DIRECTORY/slabd.conf; slabd --check",
		      cases[i].at_the_limit);
		assert_contains(shell(1, "(%s; %s) >$TEST_DIRECTORY/slabd.conf; slabd --check",
				      cases[i].at_the_limit, cases[i].one_more),
				cases[i].error);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_name_has_63_characters),
		TEST(an_object_has_16_gib),
		TEST(handles_have_2_to_the_32_positions),
		TEST(a_cache_spans_16_tib),
		TEST(a_users_bookkeeping_spans_8_tib),
		TEST(a_cache_has_2047_attachments),
		TEST(a_request_has_16_kib),
		TEST(a_request_waits_5_seconds),
		TEST(clients_provoke_50_log_lines),
		TEST(a_config_has_16384_caches_and_lines_of_4094_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
