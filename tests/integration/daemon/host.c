/*
 * The daemon on an awkward host: tight limits, slow files, a log that nobody reads, and as PID 1.
 */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/support/support.h"

static slabd_cache *unused;

static void restart_with(const char *prefix, const char *arguments)
{
	daemon_stop();
	daemon_start(prefix, arguments);
}

static void a_resource_limit_is_an_error_that_names_it(void **state)
{
	static const char *const cases[][2] = {
		{ "ulimit -f 1048576;", "(ulimit -f, LimitFSIZE=) is 1 GiB" },
		{ "ulimit -v 1048576;", "(ulimit -v, LimitAS=) is 1 GiB" },
	};

	/* A sanitizer needs terabytes of address space. */
	for (size_t i = 0; i < (SANITIZED ? 1 : ARRAY_SIZE(cases)); i++) {
		restart_with(cases[i][0], "");
		acquire(CREATE("small", .object_size = 4 * KIB, .limit = 10));
		FAILS(slabd_cache_create(fixture.link, "large", OPTIONS_OF(.object_size = 64),
					 &unused),
		      ENOMEM, cases[i][1]);
		assert_int_equal(count_of("small", "active_objects"), 1);
	}
	/* This is what the kernel sends at the soft limit on CPU time. */
	kill(fixture.daemon, SIGXCPU);
	assert_int_equal(count_caches(), 1);
	shell(128 + SIGXFSZ, "ulimit -c 0; slabd -- sh -c 'kill -XFSZ $$'");
}

static void a_config_that_is_slow_to_read_holds_up_no_client(void **state)
{
	AUTO_CLOSE int first = raw_connect(), second = raw_connect();
	const char *reload = "{\"method\":\"io.slabd.Reload\"}";
	char path[128];
	int lease;

	/* Whoever opens a leased file waits until the lease is given up. */
	snprintf(path, sizeof(path), "%s/slabd.conf", fixture.directory);
	lease = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	signal(SIGIO, SIG_IGN);
	skip_if(fcntl(lease, F_SETLEASE, F_WRLCK) < 0, "file-lease");
	raw_send(first, reload);
	EVENTUALLY(fcntl(lease, F_GETLEASE) != F_WRLCK);
	acquire(CREATE("c", .object_size = 1));

	/* A reload that is asked for meanwhile reads the files anew. */
	shell(0, "rm %s; printf '[cache later]\\nsize=1' >%s", path, path);
	raw_send(second, reload);
	close(lease);
	json_decref(raw_receive(first, NULL));
	json_decref(raw_receive(second, NULL));
	assert_int_equal(count_of("later", "object_size"), 1);

	shell(0,
	      "cd $TEST_DIRECTORY; mkdir conf.d; ln -s /dev/null conf.d/masked.conf; mkfifo conf.d/pipe.conf");
	assert_contains(shell(1, "slabctl reload"), "pipe.conf is a pipe");
	shell(0, "rm %s; mkfifo %s", path, path);
	assert_contains(shell(1, "slabctl reload"), "slabd.conf is a pipe");
	shell(0, "slabd --config <(printf '[cache once]\\nsize=1') -- slabctl show once");
}

static void a_system_error_is_not_taken_for_one_of_the_protocol(void **state)
{
	shell(0, ": >$TEST_DIRECTORY/given.conf");
	restart_with("", "--config $TEST_DIRECTORY/given.conf");
	shell(0, "rm $TEST_DIRECTORY/given.conf");
	FAILS(slabd_call(fixture.link, "io.slabd.Reload", NULL, NULL), EIO, "No such file");
}

static void a_log_that_nobody_reads_holds_up_no_client(void **state)
{
	char path[128], text[4 * KIB];
	AUTO_CLOSE int pipe = -1;

	daemon_stop();
	snprintf(path, sizeof(path), "%s/log", fixture.directory);
	shell(0, "rm %s; mkfifo %s", path, path);
	pipe = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	memset(text, '\n', sizeof(text));
	while (write(pipe, text, sizeof(text)) > 0)
		;
	daemon_start("", "");
	CREATE("unheard", .object_size = 1);

	while (read(pipe, text, sizeof(text)) > 0)
		;
	CREATE("heard", .object_size = 1);
	memset(text, 0, sizeof(text));
	assert_true(read(pipe, text, sizeof(text) - 1) > 0);
	assert_contains(text, "2 lines were left out");
	assert_contains(text, "\"heard\": created");
	daemon_stop();
}

static void a_monitor_gives_its_quota_back_when_it_hangs_up(void **state)
{
	const char *monitor = "{\"method\":\"io.slabd.Monitor\",\"more\":true}";
	AUTO_CLOSE int half_closed = raw_connect();
	json_auto_t *event = NULL;
	int descriptors;

	raw_send(half_closed, monitor);
	json_decref(raw_receive(half_closed, NULL));
	descriptors = count_descriptors(fixture.daemon);
	shutdown(half_closed, SHUT_WR);
	for (int i = 0; i < 10; i++) {
		AUTO_CLOSE int socket = raw_connect();

		raw_send(socket, monitor);
		json_decref(raw_receive(socket, NULL));
	}
	EVENTUALLY(count_descriptors(fixture.daemon) <= descriptors);

	/* socat, for one, stops sending as soon as its input ends, and still wants the events. */
	CREATE("c", .object_size = 1);
	event = raw_receive(half_closed, NULL);
	assert_string_equal(field_string(json_object_get(event, "parameters"), "event"), "create");
}

static void as_pid_1_it_leaves_no_zombies(void **state)
{
	const char *script =
		"orphan=$(sh -c \"true & echo \\$!\"); "
		"for _ in $(seq 2000); do [ -e /proc/$orphan ] || exit 0; sleep 0.01; done; exit 1";

	need_root();
	shell(0, "unshare --pid --fork --mount-proc slabd -- sh -c '%s'", script);
	shell(0, "unshare --pid --fork --mount-proc slabd --supervise -- sh -c '%s'", script);
}

static void a_command_runs_under_a_tmpdir_of_any_length(void **state)
{
	shell(0,
	      "export TMPDIR=$TEST_DIRECTORY/$(printf %%040d 0); for _ in {1..30}; do TMPDIR+=0; mkdir $TMPDIR; "
	      "slabd -- slabctl list && slabd --supervise -- slabctl list || exit; done");
	assert_contains(shell(0, "TMPDIR=$TEST_DIRECTORY slabd -- printenv SLABD_SOCKET"),
			fixture.directory);
}

static void run_daemon_without(void *system_call)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, *(int *)system_call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ ARRAY_SIZE(filter), filter }) == 0);
	execlp("sh", "sh", "-c", "! slabd -- true 2>$TEST_DIRECTORY/said", NULL);
}

static void a_missing_kernel_feature_is_named_at_start_up(void **state)
{
	child_join(spawn(run_daemon_without, &(int){ SYS_fallocate }));
	assert_contains(shell(0, "cat $TEST_DIRECTORY/said"), "lacks hole punching");
	child_join(spawn(run_daemon_without, &(int){ SYS_getsockopt }));
	assert_contains(shell(0, "cat $TEST_DIRECTORY/said"), "lacks SO_PEERGROUPS");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_resource_limit_is_an_error_that_names_it),
		TEST(a_config_that_is_slow_to_read_holds_up_no_client),
		TEST(a_system_error_is_not_taken_for_one_of_the_protocol),
		TEST(a_log_that_nobody_reads_holds_up_no_client),
		TEST(a_monitor_gives_its_quota_back_when_it_hangs_up),
		TEST(as_pid_1_it_leaves_no_zombies),
		TEST(a_command_runs_under_a_tmpdir_of_any_length),
		TEST(a_missing_kernel_feature_is_named_at_start_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
