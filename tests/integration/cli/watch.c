/* slabctl as a person at a terminal, or a monitoring system, uses it. */
#include <sys/socket.h>

#include "tests/support/support.h"

#define TMUX "tmux -S $TEST_DIRECTORY/tmux -f /dev/null "
#define SCREEN_SHOWS(text) EVENTUALLY(strstr(shell(0, TMUX "capture-pane -p | tr -s ' '"), text))
#define TYPE(keys) shell(0, TMUX "send-keys " keys)

/* The timeout ends it even if the test fails. An interactive shell would ignore SIGTERM. */
static void open_terminal(const char *command)
{
	shell(0,
	      TMUX
	      "new-session -d -x 100 -y 20 \"timeout --foreground -s KILL 100 %s\" >/dev/null 2>&1",
	      command);
}

static void put_get_and_rm_carry_a_file(void **state)
{
	shell(0, "slabctl create c --size 1000 --limit 2");
	shell(0,
	      "set -e; cd $TEST_DIRECTORY; head -c 1000 /dev/urandom >file; handle=$(slabctl put c file); "
	      "slabctl get c $handle | cmp - file; slabctl get c \" 0X${handle^^}\" | cmp - file; slabctl rm c $handle");
	assert_string_equal(shell(0, "handle=$(printf hi | slabctl --json put c | jq -r .handle); "
				     "slabctl --json get c $handle; slabctl --json rm c $handle"),
			    "{\"size\":2,\"hex\":\"6869\"}\n{}\n");
	assert_contains(shell(1, "slabctl put c <(head -c 5000 /dev/zero)"),
			"has 5000 bytes, but an object of cache \"c\" holds 1000");
	assert_contains(shell(1, "slabctl put c /dev/zero"), "has over");
	assert_contains(shell(1, "slabctl put c /dev/null >/dev/full"), "cannot write");
	assert_contains(shell(1, "slabctl put c /dev/null >&-"), "cannot write");
	assert_contains(shell(1, "slabctl get c 12"), "16 hex digits");
	assert_int_equal(count_of("c", "active_objects"), 0);
	assert_contains(shell(1, "slabctl put c; slabctl put c; slabctl put c"),
			"cache \"c\" is at its limit of 2");
}

static void show_maps_the_slabs_and_list_can_be_wide(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 16 * KIB, .limit = 16, .prewarm = 16);
	struct slabd_object objects[14];

	OK(slabd_acquire_bulk(cache, objects, 14));
	OK(slabd_release_bulk(cache, objects + 4, 8));
	assert_contains(shell(0, "slabctl show c"), " #..5\n");
	assert_contains(shell(0, "slabctl shrink; slabctl show c"), " #__5\n");
	assert_string_equal(
		shell(0, "slabctl list --wide | awk 'NR == 2 { print $11, $12, $13, $16, $17 }'"),
		"1 1 0 4 2\n");
}

static void colour_is_for_terminals_that_want_it(void **state)
{
	CREATE("c", .object_size = 1, .prewarm = 1);
	assert_null(strchr(shell(0, "slabctl list; slabctl show c"), '\033'));
	assert_contains(shell(0, "TERM=xterm NO_COLOR= script -qec 'slabctl show c' /dev/null"),
			"\033[32m.");
	assert_null(strchr(
		shell(0,
		      "TERM=xterm NO_COLOR=1 script -qec 'slabctl show c; slabctl list' /dev/null"),
		'\033'));
}

static void monitor_streams_every_kind_of_event(void **state)
{
	slabd_cache *cache;

	shell(0,
	      "cd $TEST_DIRECTORY; for flag in '' --json; do "
	      "(timeout 60 slabctl --timeout 2s monitor $flag >>events 2>&1 &) >/dev/null 2>&1; done; "
	      "until [ \"$(grep -sc listening events)\" = 2 ]; do sleep 0.01; done");
	cache = CREATE("c", .object_size = MIB, .offer_timeout_ms = 1);
	OK(slabd_offer(cache, acquire(cache).handle, 0, SLABD_ANYONE));
	shell(0, "coproc { exec holder c 2; }; read -r <&${COPROC[0]}; kill -9 $!");
	EVENTUALLY(count_of("c", "total_objects") == 0);
	OK(slabd_cache_destroy(fixture.link, "c"));

	EVENTUALLY(
		strcmp(shell(0,
			     "grep '^{' $TEST_DIRECTORY/events | jq -r .event | sort -u | xargs"),
		       "create destroy expiry grow listening reap reclaim\n") == 0);
	EVENTUALLY(strstr(shell(0, "cat $TEST_DIRECTORY/events"), "reclaim   c: 2 objects"));
	daemon_stop();
	daemon_start("", "");
	EVENTUALLY(strcmp(shell(0, "grep -c listening $TEST_DIRECTORY/events"), "4\n") == 0);
}

static void a_listener_that_does_not_read_misses_events_and_holds_up_nothing(void **state)
{
	AUTO_CLOSE int socket = raw_connect();
	char text[65536];
	ssize_t size;

	raw_send(socket, "{\"method\":\"io.slabd.Monitor\",\"more\":true}");
	for (int i = 0; i < 400; i++) {
		OK(slabd_call(fixture.link, "io.slabd.CreateCache",
			      "{\"name\":\"c\",\"object_size\":1,\"limit\":1}", NULL));
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
	EVENTUALLY((size = recv(socket, text, sizeof(text), MSG_DONTWAIT)) > 0 &&
		   memmem(text, size, "dropped", 7));
}

static void prometheus_accepts_the_metrics_and_the_alert_fires(void **state)
{
	acquire(CREATE("a.b-c", .object_size = 1));
	assert_contains(shell(0, "slabctl metrics"), "\nslabd_active_objects{cache=\"a.b-c\"} 1\n");
	shell(0, "slabctl metrics --json | jq -e '.caches[0].acquires == 1'");
	skip_if(system("command -v promtool >/dev/null") != 0, "promtool");
	shell(0,
	      "slabctl metrics | promtool check metrics && promtool test rules tests/support/alerts-test.yml");
}

static void every_verb_has_help_and_a_closed_pipe_is_quiet(void **state)
{
	shell(0,
	      "slabctl --version | grep slabctl && for verb in $(slabctl --help | awk '/^  [a-z]/ { print $1 }'); do "
	      "slabctl $verb --help | grep \"Example: slabctl $verb\" && grep \"^\\*$verb\\*\" docs/man/slabctl.1.scd || exit; done");
	CREATE("c", .object_size = 1);
	assert_string_equal(
		shell(0,
		      "trap '' PIPE; slabctl top --json | head -n 1 | jq .caches[0].acquires_per_second"),
		"0\n");
}

static void churn(void *cache)
{
	struct slabd_object object;

	REQUIRE(slabd_acquire(cache, &object) == 0);
	for (;; usleep(1000))
		REQUIRE(slabd_acquire(cache, &object) == 0 &&
			slabd_release(cache, object.handle) == 0);
}

static void top_sorts_opens_holders_and_survives_a_resize_and_a_restart(void **state)
{
	struct slabd_object objects[2];

	OK(slabd_acquire_bulk(CREATE("apples", .object_size = 64 * KIB, .prewarm = 4), objects, 2));
	spawn(churn, CREATE("busy", .object_size = 64));
	open_terminal("slabctl top");
	SCREEN_SHOWS("HISTORY\napples 2 4 [||||| ]");
	TYPE("s");
	SCREEN_SHOWS("HISTORY\nbusy ");
	SCREEN_SHOWS("#");
	TYPE("Enter");
	SCREEN_SHOWS("Holders of apples");
	SCREEN_SHOWS(" watch ");
	TYPE("Left");
	shell(0, "echo waiting | slabctl send apples q");
	TYPE("Tab");
	SCREEN_SHOWS("\napples q 2 256 ");
	TYPE("Tab");

	shell(0, TMUX "resize-window -x 12 -y 3 && " TMUX "resize-window -x 90 -y 10");
	SCREEN_SHOWS("q quit");
	daemon_kill();
	SCREEN_SHOWS("waiting for the daemon");
	daemon_start("", "");
	CREATE("fresh", .object_size = 1);
	SCREEN_SHOWS("\nfresh ");
	TYPE("q");
	EVENTUALLY(system(TMUX "has-session 2>/dev/null") != 0);
}

static void both_shells_complete_verbs_options_and_cache_names(void **state)
{
	static const char *const shells[][2] = {
		{ "bash --norc", "source client/cli/completion.bash" },
		{ "zsh -f", "fpath+=($TEST_DIRECTORY); autoload compinit; compinit -D -u" },
	};

	CREATE("frames", .object_size = 1);
	shell(0, "cp client/cli/completion.zsh $TEST_DIRECTORY/_slabctl");
	for (size_t i = 0; i < ARRAY_SIZE(shells); i++) {
		open_terminal(shells[i][0]);
		shell(0, TMUX "send-keys 'unset HISTFILE; %s; echo rea\"\"dy' Enter", shells[i][1]);
		SCREEN_SHOWS("ready");
		TYPE("'slabctl --timeout 3s hol' Tab fr Tab --ol Tab");
		SCREEN_SHOWS("slabctl --timeout 3s holders frames --older-than");
		TYPE("C-u exit Enter");
		EVENTUALLY(system(TMUX "has-session 2>/dev/null") != 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(put_get_and_rm_carry_a_file),
		TEST(show_maps_the_slabs_and_list_can_be_wide),
		TEST(colour_is_for_terminals_that_want_it),
		TICKING_TEST(monitor_streams_every_kind_of_event, "20ms"),
		TICKING_TEST(a_listener_that_does_not_read_misses_events_and_holds_up_nothing,
			     "20ms"),
		TEST(prometheus_accepts_the_metrics_and_the_alert_fires),
		TEST(every_verb_has_help_and_a_closed_pipe_is_quiet),
		TEST(top_sorts_opens_holders_and_survives_a_resize_and_a_restart),
		TEST(both_shells_complete_verbs_options_and_cache_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
