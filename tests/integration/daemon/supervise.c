/* What is particular to "slabd --supervise". service/restart.c runs under it too. */
#include "daemon/systemd/store.h"
#include "tests/support/manager.h"

static void a_hung_daemon_is_replaced_and_an_idle_one_is_not(void **state)
{
	pid_t hung;

	supervisor_stop();
	supervisor_start("--watchdog 1s");
	CREATE("c", .object_size = 1);
	hung = fixture.daemon;
	usleep(1500000);
	manager_find_daemon();
	assert_int_equal(fixture.daemon, hung);

	kill(hung, SIGSTOP);
	assert_int_equal(count_of("c", "attachments"), 1);
	assert_contains(shell(0, "cat $LOG"), "has hung");
}

static void sighup_reloads_even_while_no_daemon_is_ready(void **state)
{
	shell(0, "printf '[cache a]\\nsize=1' >$CONFIG");
	kill(supervisor, SIGHUP);
	EVENTUALLY(count_caches() == 1);

	kill(fixture.daemon, SIGKILL);
	kill(supervisor, SIGHUP);
	kill(supervisor, SIGHUP);
	EVENTUALLY(kill(fixture.daemon, 0) < 0);
	assert_int_equal(count_caches(), 1);
	assert_null(strstr(shell(0, "cat $LOG"), "Hangup"));
}

static void the_caches_outlast_an_upgrade_to_a_binary_that_does_not_run(void **state)
{
	acquire(CREATE("c", .object_size = 1));
	shell(0, "rm $TEST_DIRECTORY/slabd");
	kill(supervisor, SIGUSR2);
	EVENTUALLY(strstr(shell(0, "cat $LOG"), "cannot run"));
	manager_install("false");
	EVENTUALLY(strcmp(shell(0, "grep -c 'exited with status 1' $LOG"), "3\n") >= 0);
	manager_install(TODAYS_DAEMON);
	assert_int_equal(count_of("c", "active_objects"), 1);
}

static void neither_process_outlives_the_other_and_nothing_is_left(void **state)
{
	assert_contains(shell(1, "slabd --supervise --socket $SLABD_SOCKET"), "another daemon");
	CREATE("kept", .object_size = 1);
	assert_int_equal(manager_stored_count(), 2);
	supervisor_stop();
	assert_int_equal(kill(fixture.daemon, 0), -1);
	shell(0, "! ls $SLABD_SOCKET*");

	supervisor_start("");
	kill(supervisor, SIGKILL);
	waitpid(supervisor, NULL, 0);
	EVENTUALLY(strstr(shell(0, "slabctl --timeout 50ms list || true"), "refused"));
	supervisor_start("");
}

static void a_first_daemon_that_fails_ends_the_supervisor(void **state)
{
	assert_contains(
		shell(2,
		      "echo nonsense >$CONFIG; slabd --supervise --socket $TEST_DIRECTORY/other"),
		"slabd.conf:1");
	assert_contains(shell(2, "slabd --watchdog 1s"), "needs --supervise");
}

static void a_command_runs_once_and_keeps_its_caches(void **state)
{
	assert_contains(
		shell(7,
		      "slabd --supervise -- sh -c 'slabctl create mine --size 1; kill -9 $(pgrep -P $PPID -x slabd); "
		      "slabctl list; exit 7'"),
		"\nmine ");
	shell(0,
	      "[[ $(slabd --supervise -- grep SigBlk /proc/self/status) == $(grep SigBlk /proc/self/status) ]]");
	shell(128 + SIGTERM, "slabd --supervise -- sh -c 'kill $PPID; exec sleep 20'");
	assert_contains(shell(127, "slabd --supervise -- no-such-program"), "no-such-program");
	shell(0, "test ! -e \"$(slabd --supervise -- sh -c 'dirname $SLABD_SOCKET')\"");
}

static void what_would_lose_caches_or_files_is_refused(void **state)
{
	assert_contains(shell(2, "slabd --supervise --config <(echo) -- true"), "must be a file");
	assert_contains(
		shell(1,
		      "cd $TEST_DIRECTORY; echo precious >s.notify; slabd --supervise --socket s -- true"),
		"not a socket");
	shell(0,
	      "deep=$TEST_DIRECTORY/$(printf %%0200d 0); mkdir $deep; cd $deep; slabd --supervise --socket s -- slabctl list");
}

/* Inherited descriptors leave the supervisor less room than a restarted daemon has. */
static void every_cache_that_was_created_is_kept(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	shell(0,
	      "printf '[daemon]\\nuser-caches = 999' >$CONFIG; ulimit -n 128; for fd in {10..49}; do eval \"exec $fd</dev/null\"; done; "
	      "slabd --supervise --config $CONFIG -- bash -c 'made=0; for _ in 1 2 3; do "
	      "while slabctl create c$made --size 1; do ((++made)); done; "
	      "old=$(pgrep -P $PPID -x slabd); kill $old; tail --pid=$old -s 0.01 -f /dev/null; done; "
	      "((made > 20 && $(slabctl list | wc -l) == made + 1))'");
}

/* The limit itself, or as near as this machine's limit on descriptors allows. */
static void ten_thousand_caches_restart(void **state)
{
	const uint64_t fitting = (allow_all_descriptors() - 64) / 2;
	const long count = (long)MIN(SANITIZED ? 500 : STORED_CACHES_MAX, fitting);

	configure("[daemon]\nuser-caches = 20000\nmemory = 4G");
	create_small_caches(0, count);
	if (count == STORED_CACHES_MAX)
		assert_contains(shell(1, "slabctl create more --size 1"), "limit of 10000 caches");
	manager_kill_daemon();
	assert_int_equal(count_caches(), count);
	acquire(cache_open("c0"));
	print_message("%ld caches\n", count);
}

static void the_socket_for_notices_has_no_name_to_remove(void **state)
{
	assert_string_equal(
		shell(0,
		      "slabd --supervise -- sh -c 'slabctl create c --size 1 && ls $(dirname $SLABD_SOCKET)'"),
		"socket\n");
}

static void signals_reach_the_command(void **state)
{
	shell(0,
	      "cd $TEST_DIRECTORY; set -m; for mode in '' --supervise; do for signal in INT QUIT USR1 HUP RTMIN; do rm -f ready; "
	      "slabd $mode -- bash -c \"trap 'exit 7' $signal; >ready; for _ in {1..999}; do sleep 0.01; done\" & "
	      "until [ -e ready ]; do sleep 0.01; done; kill -$signal $!; wait $!; [ $? = 7 ] || exit; done; done");
}

static void a_destroy_at_the_limit_on_descriptors_leaks_none(void **state)
{
	shell(0,
	      "ulimit -n 400; printf '[daemon]\\nuser-queues=999' >$TEST_DIRECTORY/many; slabd --supervise --config $TEST_DIRECTORY/many -- bash -c 'count() { find /proc/$PPID/fd -lname \"/memfd:*\" -o -lname \"*eventfd*\" | wc -l; }; "
	      "slabctl create c --size 1k --limit 16; n=0; while slabctl create-queue c q$n; do ((++n)); done; "
	      "((n > 100)) && slabctl destroy c && for _ in {1..999}; do (($(count))) || exit 0; sleep 0.01; done; exit 1'");
}

static void only_the_daemon_is_obeyed(void **state)
{
	CREATE("c", .object_size = 1);
	shell(0,
	      "printf 'FDSTOREREMOVE=1\\nFDNAME=l1' | socat -u - UNIX-SENDTO:$(find /proc/%d/fd -lname '*.notify*')",
	      supervisor);
	manager_kill_daemon();
	assert_int_equal(count_of("c", "attachments"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MANAGED_TEST(a_hung_daemon_is_replaced_and_an_idle_one_is_not),
		MANAGED_TEST(sighup_reloads_even_while_no_daemon_is_ready),
		MANAGED_TEST(the_caches_outlast_an_upgrade_to_a_binary_that_does_not_run),
		MANAGED_TEST(neither_process_outlives_the_other_and_nothing_is_left),
		MANAGED_TEST(a_first_daemon_that_fails_ends_the_supervisor),
		MANAGED_TEST(a_command_runs_once_and_keeps_its_caches),
		MANAGED_TEST(what_would_lose_caches_or_files_is_refused),
		MANAGED_TEST(every_cache_that_was_created_is_kept),
		MANAGED_TEST(ten_thousand_caches_restart),
		TEST(the_socket_for_notices_has_no_name_to_remove),
		TEST(signals_reach_the_command),
		TEST(a_destroy_at_the_limit_on_descriptors_leaks_none),
		MANAGED_TEST(only_the_daemon_is_obeyed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
