/* The protocol as a client without the library sees it, and the daemon as a program. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "tests/support/support.h"

/* Single quotes stand for double ones. Returns the reply's text, valid until the next call. */
static PRINTF_LIKE(2) const char *exchange(int socket, const char *format, ...)
{
	static char text[2 * REQUEST_SIZE_MAX];
	json_auto_t *reply = NULL;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	raw_send(socket, text);
	reply = raw_receive(socket, NULL);
	assert_non_null(reply);
	text[json_dumpb(reply, text, sizeof(text) - 1, JSON_COMPACT)] = '\0';
	return text;
}

static void the_protocol_pages_socat_session_works(void **state)
{
	const char *output =
		shell(0, "sed -n '/^```sh/,/^```$/{/^```/d;p}' docs/protocol.md | bash -e");

	assert_contains(output, "\"total_objects\"");
	assert_null(strstr(output, "\"error\""));
	assert_contains(shell(0, "cat $TEST_DIRECTORY/log"), "\"frames\": destroyed");
}

static void the_service_describes_itself(void **state)
{
	AUTO_CLOSE int socket = raw_connect();

	assert_contains(exchange(socket, "{'method':'org.varlink.service.GetInfo'}"),
			"\"io.slabd\"");
	assert_contains(exchange(socket, "{'method':'org.varlink.service.GetInterfaceDescription',"
					 "'parameters':{'interface':'io.slabd'}}"),
			"method CreateCache(");
}

static void bad_calls_are_answered_and_the_connection_lives(void **state)
{
	static const char *const cases[][3] = {
		{ "io.slabd.Nothing", "null", "MethodNotFound" },
		{ "ListCaches", "{}", "InterfaceNotFound" },
		{ "io.slabd.GetCache", "{}", "\"parameter\":\"name\"" },
		{ "io.slabd.GetCache", "{'name':1}", "must be a string" },
		{ "io.slabd.GetCache", "{'name':'c','id':'12'}", "16 hex digits" },
		{ "io.slabd.GetCache", "{'name':'c','id':null}", "NoSuchCache" },
		{ "io.slabd.CreateCache", "{'name':'c','size':1}", "\"parameter\":\"size\"" },
		{ "io.slabd.CreateCache", "{'name':'c','object_size':-1}", "not negative" },
		{ "io.slabd.CreateCache", "{'name':'c','object_size':1.5}", "whole number" },
		{ "io.slabd.CreateCache", "{'name':'c','object_size':1,'mode':600}",
		  "octal string" },
		{ "io.slabd.CreateCache", "{'name':'c','object_size':1,'prototype_size':1}",
		  "memfd" },
		{ "io.slabd.CreateCache", "{'name':'\\u001b','object_size':1}", "\\\\x1b" },
		{ "io.slabd.Grow", "{'name':'c','objects':-1}", "not negative" },
		{ "io.slabd.ListCaches", "{}", "\"caches\":[]" },
	};
	AUTO_CLOSE int socket = raw_connect();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_contains(exchange(socket, "{'method':'%s','parameters':%s}", cases[i][0],
					 cases[i][1]),
				cases[i][2]);
}

static void a_malformed_message_is_explained_and_ends_the_connection(void **state)
{
	static const char *const cases[][2] = {
		{ "{'method':", "not JSON" },
		{ "[]", "not a JSON object" },
		{ "{}", "needs a" },
		{ "{'method':'a','method':'b'}", "duplicate" },
		{ "%020000d", "limit of 16384" },
		{ "{'method':'\xff'}", "not JSON" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_CLOSE int socket = raw_connect();

		assert_contains(exchange(socket, cases[i][0], 0), cases[i][1]);
		assert_null(raw_receive(socket, NULL));
	}
}

static void a_newline_for_a_nul_is_explained(void **state)
{
	assert_contains(shell(0, "echo '{}' | socat -t 20 - UNIX-CONNECT:$SLABD_SOCKET"),
			"NUL byte");
}

static void ctrl_c_is_not_repeated_and_nohup_is_obeyed(void **state)
{
	/* The command leaves the terminal's foreground group, so a SIGINT could come only from
	 * slabd. */
	shell(0,
	      "cd $TEST_DIRECTORY; (until [ -e ready ]; do sleep 0.01; done; printf '\\003'; sleep 0.3; : >pressed) | "
	      "env --default-signal script -qec \"exec slabd -- setsid -w sh -c ': >ready; until [ -e pressed ]; do sleep 0.01; done'\" /dev/null");
	daemon_stop();
	daemon_start("trap '' HUP;", "");
	kill(fixture.daemon, SIGHUP);
	shell(0, "slabctl list; slabctl list");
}

static void replies_keep_their_order_and_oneway_calls_get_none(void **state)
{
	assert_string_equal(
		shell(0,
		      "printf '%%s\\0' "
		      "'{\"method\":\"io.slabd.CreateCache\",\"oneway\":true,\"parameters\":{\"name\":\"a\",\"object_size\":1}}' "
		      "'{\"method\":\"io.slabd.CreateCache\",\"parameters\":{\"name\":\"b\",\"object_size\":4096,\"prewarm\":9999}}' "
		      "'{\"method\":\"io.slabd.GetCache\",\"parameters\":{\"name\":\"a\"}}' | "
		      "socat -t 20 - UNIX-CONNECT:$SLABD_SOCKET | tr '\\0' '\\n' | jq -j .parameters.cache.name"),
		"ba");
}

static void a_client_without_the_library_acquires_under_its_mapping(void **state)
{
	static const char call[] =
		"{'method':'io.slabd.%s','parameters':{'name':'c','peer':'%s'%s%.16s%s}}";
	json_auto_t *attached = NULL, *acquired = NULL;
	AUTO_CLOSE int socket = raw_connect();
	const char *peer, *handle;
	size_t size;
	char *file;
	int fds[2];

	shell(0, "slabctl create c --size 100 --limit 2");
	raw_send(socket, "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	attached = raw_receive(socket, fds);
	peer = field_string(json_object_get(attached, "parameters"), "peer");
	size = field_integer(json_object_get(attached, "parameters"), "size");
	file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
	close(fds[0]);
	close(fds[1]);

	acquired = json_loads(exchange(socket, call, "Acquire", peer, "", "", ""), 0, NULL);
	handle = field_string(json_object_get(acquired, "parameters"), "handle");
	memcpy(file + field_integer(json_object_get(acquired, "parameters"), "offset"), "raw", 4);
	assert_contains(exchange(socket, call, "Acquire", peer, "", "", ""), "offset");
	assert_contains(exchange(socket, call, "Acquire", peer, "", "", ""), "CacheFull");
	assert_contains(exchange(socket, call, "Release", peer, ",'handle':'", handle, "'"),
			"{\"parameters\":{}}");
	assert_contains(exchange(socket, call, "Release", peer, ",'handle':'", handle, "'"),
			"StaleHandle");
	assert_string_equal(acquire(cache_open("c")).data, "raw");

	munmap(file, size);
	EVENTUALLY(count_of("c", "active_objects") == 1);
	assert_contains(exchange(socket, call, "Acquire", peer, "", "", ""), "NoSuchPeer");
}

static void acquire_refuses_a_cache_that_resets_its_objects(void **state)
{
	const slabd_peer peer = peer_of(CREATE("c", .object_size = 8, .flags = SLABD_CACHE_ZERO));
	AUTO_CLOSE int socket = raw_connect();

	assert_contains(
		exchange(socket,
			 "{'method':'io.slabd.Acquire','parameters':{'name':'c','peer':'%016llx'}}",
			 (unsigned long long)peer),
		"only libslabd");
}

static void a_stale_socket_is_replaced_and_a_live_one_is_not(void **state)
{
	assert_contains(shell(1, "slabd --socket $SLABD_SOCKET"), "another daemon");
	shell(0, "slabctl list");
	daemon_kill();
	daemon_start("", "");
	daemon_stop();
	assert_int_equal(access(fixture.socket, F_OK), -1);
	assert_contains(shell(1, "echo precious >$SLABD_SOCKET; slabd --socket $SLABD_SOCKET"),
			"not a socket");
}

static void a_command_gets_a_private_daemon_and_gives_its_status(void **state)
{
	CREATE("outer", .object_size = 1);
	assert_string_equal(shell(0, "slabd -- slabctl --json list"), "{\"caches\":[]}\n");
	shell(7, "slabd -- sh -c 'exit 7'");
	shell(128 + SIGTERM, "slabd -- sh -c 'kill $PPID; exec sleep 20'");
	assert_contains(shell(127, "slabd -- no-such-program"), "no-such-program");
	shell(0, "test ! -e \"$(slabd -- sh -c 'dirname $SLABD_SOCKET')\"");
	assert_contains(shell(2, "slabd --reap-interval 30"), "with a unit");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_protocol_pages_socat_session_works),
		TEST(the_service_describes_itself),
		TEST(bad_calls_are_answered_and_the_connection_lives),
		TEST(a_malformed_message_is_explained_and_ends_the_connection),
		TEST(a_newline_for_a_nul_is_explained),
		TEST(ctrl_c_is_not_repeated_and_nohup_is_obeyed),
		TEST(replies_keep_their_order_and_oneway_calls_get_none),
		TEST(a_client_without_the_library_acquires_under_its_mapping),
		TEST(acquire_refuses_a_cache_that_resets_its_objects),
		TEST(a_stale_socket_is_replaced_and_a_live_one_is_not),
		TEST(a_command_gets_a_private_daemon_and_gives_its_status),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
