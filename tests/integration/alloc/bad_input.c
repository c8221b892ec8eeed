/* Each bad input to the library gets an error that names its cause, and changes nothing. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "tests/support/support.h"

static slabd_cache *unused;

#define REFUSED(error, words, ...) \
	FAILS(slabd_cache_create(fixture.link, "c", OPTIONS_OF(__VA_ARGS__), &unused), error, words)

static void no_daemon_is_named_with_its_path(void **state)
{
	char path[200];
	slabd *link;

	daemon_kill();
	FAILS(slabd_connect(NULL, &link), ECONNREFUSED, fixture.socket);
	unlink(fixture.socket);
	FAILS(slabd_connect(NULL, &link), ENOENT, "start slabd");
	snprintf(path, sizeof(path), "/%0150d", 0);
	FAILS(slabd_connect(path, &link), ENAMETOOLONG, "longer than");
}

static void a_daemon_that_does_not_answer_times_out(void **state)
{
	CREATE("c", .object_size = 1);
	kill(fixture.daemon, SIGSTOP);
	OK(slabd_set_timeout(fixture.link, 50));
	FAILS(slabd_cache_open(fixture.link, "c", &unused), ETIMEDOUT, "did not answer");
	kill(fixture.daemon, SIGCONT);
	OK(slabd_set_timeout(fixture.link, PATIENCE_MS));
	EVENTUALLY(count_of("c", "attachments") == 1);
}

static void a_restart_and_a_chdir_do_not_confuse_a_connection(void **state)
{
	AUTO_CLOSE int here = open(".", O_PATH | O_CLOEXEC);
	slabd *link;

	assert_int_equal(chdir(fixture.directory), 0);
	OK(slabd_connect("socket", &link));
	assert_int_equal(fchdir(here), 0);
	daemon_stop();
	daemon_start("", "");
	FAILS(slabd_cache_destroy(link, "missing"), ENOENT, "no cache named");
	slabd_disconnect(link);
}

static void bad_names_are_told_the_rule(void **state)
{
	char longest[65] = "";
	const char *names[] = { NULL,	       "",	"a b",	      "a/b", "-a", ".a",
				"caf\xc3\xa9", longest, "\033[2J\xff" };

	memset(longest, 'n', 64);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		FAILS(slabd_cache_create(fixture.link, names[i], OPTIONS_OF(.object_size = 1),
					 &unused),
		      EINVAL, "1 to 63");
		FAILS(slabd_cache_destroy(fixture.link, names[i]), EINVAL, "1 to 63");
	}
	assert_contains(slabd_last_error(), "\\x1b[2J\\xff");
	FAILS(slabd_cache_open(fixture.link, "missing", &unused), ENOENT, "\"missing\"");
	FAILS(slabd_cache_destroy(fixture.link, "missing"), ENOENT, "\"missing\"");
	CREATE(longest + 1, .object_size = 1);
}

static void bad_options_make_no_cache(void **state)
{
	REFUSED(EINVAL, "object_size", .object_size = 0);
	REFUSED(EINVAL, "object_size", .object_size = SIZE_MAX);
	REFUSED(EINVAL, "object_size", .object_size = 16 * GIB + 1);
	REFUSED(EINVAL, "16 TiB", .object_size = 16 * GIB, .limit = 1 << 27);
	REFUSED(EINVAL, "limit", .object_size = 1, .limit = SIZE_MAX);
	REFUSED(EINVAL, "2^32", .object_size = 1, .limit = 1 << 28);
	REFUSED(EINVAL, "prewarm (5) is above limit (4)", .object_size = 1, .limit = 4,
		.prewarm = 5);
	REFUSED(EINVAL, "reserve (5) is above limit (4)", .object_size = 1, .limit = 4,
		.reserve = 5);
	REFUSED(EINVAL, "power of two", .object_size = 1, .align = 48);
	REFUSED(EINVAL, "align", .object_size = 1, .align = 4 * MIB);
	REFUSED(EINVAL, "flags", .object_size = 1, .flags = UINT64_C(1) << 40);
	REFUSED(EINVAL, "together", .object_size = 8, .prototype_size = 8);
	REFUSED(EINVAL, "prototype_size (2)", .object_size = 1, .prototype = "ab",
		.prototype_size = 2);
	REFUSED(ENOMEM, "budget", .object_size = 16 * GIB, .limit = 1000, .prewarm = 1000);
	assert_contains(shell(0, "slabctl --json list"), "{\"caches\":[]}");
}

static void the_options_struct_may_be_older_or_newer(void **state)
{
	struct {
		struct slabd_cache_options known;
		uint64_t future;
	} newer = { { .struct_size = sizeof(newer), .object_size = 24 }, 1 };
	struct slabd_cache_options older = { .struct_size = 16, .object_size = 24, .align = 3 };

	FAILS(slabd_cache_create(fixture.link, "c", &newer.known, &unused), E2BIG, "unknown");
	OK(slabd_cache_get_options(cache_create("c", &older), &newer.known));
	assert_int_equal(newer.future, 0);
	assert_int_equal(newer.known.align, 32);
	assert_int_equal(newer.known.limit, 1 << 24);
	assert_int_equal(newer.known.mode, 0600);
	cache_create("c", &newer.known);
	older.struct_size = 0;
	FAILS(slabd_cache_create(fixture.link, "c", &older, &unused), EINVAL, "struct_size");
}

static void create_opens_a_cache_that_agrees_and_names_a_difference(void **state)
{
	struct slabd_cache_stats stats = { .struct_size = sizeof(stats) };

	acquire(CREATE("c", .object_size = 100, .limit = 10));
	REFUSED(EEXIST, "object_size 100, not 101", .object_size = 101);
	REFUSED(EEXIST, "limit 10, not 11", .object_size = 100, .limit = 11);
	REFUSED(EEXIST, "zero off, not on", .object_size = 100, .flags = SLABD_CACHE_ZERO);
	OK(slabd_cache_get_stats(CREATE("c", .object_size = 100), &stats));
	assert_int_equal(stats.active_objects, 1);
	assert_int_equal(stats.attachments, 2);
	assert_int_equal(stats.padded_size, 128);
}

/* A mock daemon, which gives one reply and three descriptors. */
static struct {
	int listener;
	const char *reply;
} mock;

static void mock_answer(void *argument)
{
	const int socket = accept(mock.listener, NULL, NULL), memory = memfd_create("mock", 0);
	const int fds[] = { socket, memory, memory };

	REQUIRE(ftruncate(memory, 4 * MIB) == 0);
	json_decref(raw_receive(socket, NULL));
	REQUIRE(wire_send(socket, mock.reply, strlen(mock.reply) + 1, fds, ARRAY_SIZE(fds)) > 0);
}

static struct child mock_start(const char *reply)
{
	struct sockaddr_un address;
	struct child child;

	if (fixture.daemon)
		daemon_stop();
	mock.listener = socket(AF_UNIX, SOCK_STREAM, 0);
	mock.reply = reply;
	unlink(fixture.socket);
	OK(socket_address(&address, fixture.socket));
	assert_int_equal(bind(mock.listener, (struct sockaddr *)&address, sizeof(address)), 0);
	listen(mock.listener, 1);
	child = spawn(mock_answer, NULL);
	close(mock.listener);
	return child;
}

/* A reply to Attach for a cache of two objects of 64 KiB, with the words at that offset. */
static const char *attached(uint64_t words_at, uint64_t size, int fd, int read_only_fd)
{
	static char reply[1024];
	int length = sprintf(
		reply,
		"{\"parameters\":{\"cache\":{\"object_size\":65536,\"limit\":2},\"size\":%lu,"
		"\"fd\":%d,\"read_only_fd\":%d,\"offsets\":{\"from_the_future\":8",
		size, fd, read_only_fd);

	for (int array = 0; array < ARRAYS; array++)
		length += sprintf(reply + length, ",\"%s\":%lu", array_names[array],
				  array == ARRAY_WORDS	   ? words_at
				  : array == ARRAY_RECORDS ? size
				  : array == ARRAY_OBJECTS ? 2 * MIB
							   : 64 * KIB * array);
	strcpy(reply + length, "}}}");
	return reply;
}

static void assert_refused(const char *reply, int error, const char *words)
{
	const struct child daemon = mock_start(reply);
	const int descriptors = count_descriptors(getpid());

	FAILS(slabd_cache_open(fixture.link, "c", &unused), error, words);
	assert_int_equal(count_descriptors(getpid()), descriptors);
	child_join(daemon);
}

static void a_reply_that_does_not_fit_this_library_is_refused(void **state)
{
	assert_refused(attached(0, 4 * MIB, 1, 2), EPROTO, "no array \"words\"");
	assert_refused(attached(5 * MIB, 4 * MIB, 1, 2), EPROTO, "\"words\" does not fit");
	assert_refused(attached(3 * MIB + 1, 4 * MIB, 1, 2), EPROTO, "\"words\" does not fit");
	assert_refused(attached(MIB, 2 * MIB, 1, 2), EPROTO, "\"objects\" does not fit");
	assert_refused(attached(3 * MIB, 4 * MIB, 1, 3), EBADMSG,
		       "no descriptor for \"read_only_fd\"");
}

static void arrays_and_descriptors_are_found_where_the_daemon_says(void **state)
{
	const struct child daemon = mock_start(attached(3 * MIB, 4 * MIB, 2, 1));
	const struct view *view = cache_view(cache_open("c"));

	assert_int_equal((char *)view->words - (char *)view->header,
			 3 * MIB - 64 * KIB * ARRAY_HEADER);
	child_join(daemon);
}

static void a_daemon_that_lacks_a_parameter_is_called_too_old(void **state)
{
	const struct child daemon = mock_start(
		"{\"error\":\"org.varlink.service.InvalidParameter\",\"parameters\":{\"parameter\":\"track\"}}");

	FAILS(slabd_cache_create(fixture.link, "c", OPTIONS_OF(.object_size = 1), &unused),
	      EOPNOTSUPP, "too old");
	child_join(daemon);
}

static void a_library_of_another_format_is_told_what_to_upgrade(void **state)
{
	char parameters[64];

	CREATE("c", .object_size = 1);
	sprintf(parameters, "{\"name\":\"c\",\"layout\":%d}", FORMAT + 1);
	FAILS(slabd_call(fixture.link, "io.slabd.Attach", parameters, NULL), EPROTO,
	      "upgrade the daemon");
	sprintf(parameters, "{\"name\":\"c\",\"layout\":%d}", FORMAT - 1);
	FAILS(slabd_call(fixture.link, "io.slabd.Attach", parameters, NULL), EPROTO,
	      "upgrade the library");
	assert_int_equal(count_of("c", "attachments"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_daemon_is_named_with_its_path),
		TEST(a_daemon_that_does_not_answer_times_out),
		TEST(a_restart_and_a_chdir_do_not_confuse_a_connection),
		TEST(bad_names_are_told_the_rule),
		TEST(bad_options_make_no_cache),
		TEST(the_options_struct_may_be_older_or_newer),
		TEST(create_opens_a_cache_that_agrees_and_names_a_difference),
		TEST(a_reply_that_does_not_fit_this_library_is_refused),
		TEST(arrays_and_descriptors_are_found_where_the_daemon_says),
		TEST(a_daemon_that_lacks_a_parameter_is_called_too_old),
		TEST(a_library_of_another_format_is_told_what_to_upgrade),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
