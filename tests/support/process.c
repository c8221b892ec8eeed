#include <dirent.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/support/support.h"

struct child parent;
static struct child children[2048];
static size_t child_count;

void require_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: not true in process %d: %s (last error: %s; errno: %m)\n", file,
		line, getpid(), condition, slabd_last_error());
	_exit(EXIT_FAILURE);
}

struct child spawn(void (*body)(void *), void *argument)
{
	int ends[2];
	pid_t pid;

	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
	fflush(NULL);
	pid = fork();
	REQUIRE(pid >= 0);
	close(ends[!pid ? 0 : 1]);
	if (pid)
		return children[child_count++] = (struct child){ pid, ends[0] };

	/* cmocka's handlers would carry on with the next test in this process. */
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	child_count = 0;
	parent = (struct child){ getppid(), ends[1] };
	body(argument);
	_exit(EXIT_SUCCESS);
}

void tell(struct child other, uint64_t value)
{
	REQUIRE(send(other.channel, &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value));
}

uint64_t hear(struct child other)
{
	struct pollfd readable = { .fd = other.channel, .events = POLLIN };
	uint64_t value = 0;

	while (poll(&readable, 1, 6 * PATIENCE_MS) < 0)
		;
	if (recv(other.channel, &value, sizeof(value), MSG_DONTWAIT) == sizeof(value))
		return value;
	REQUIRE(!parent.pid);
	fail_msg("process %d said nothing", other.pid);
	return 0;
}

void hold_one(void *cache)
{
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == 0);
	tell(parent, 0);
	pause();
}

void churn_until_told(void *cache)
{
	uint64_t seed = test_seed() + getpid();

	for (char byte; recv(parent.channel, &byte, 1, MSG_DONTWAIT) < 0; usleep(1000)) {
		struct slabd_object objects[24];
		const size_t count = 1 + random_next(&seed) % ARRAY_SIZE(objects);

		REQUIRE(slabd_acquire_bulk(cache, objects, count) == 0);
		for (size_t i = 0; i < count; i++)
			*(slabd_handle *)objects[i].data = objects[i].handle;
		REQUIRE(slabd_cache_shrink(fixture.link, "c") == 0);
		for (size_t i = 0; i < count; i++)
			REQUIRE(*(slabd_handle *)objects[i].data == objects[i].handle);
		REQUIRE(slabd_release_bulk(cache, objects, count) == 0);
	}
}

static int child_wait(struct child child)
{
	int status;

	while (waitpid(child.pid, &status, 0) < 0 && errno == EINTR)
		;
	close(child.channel);
	for (size_t i = 0; i < child_count; i++)
		if (children[i].pid == child.pid)
			children[i] = children[--child_count];
	return status;
}

void child_kill(struct child child)
{
	kill(child.pid, SIGKILL);
	assert_int_equal(child_wait(child), SIGKILL);
}

void child_stop(struct child child)
{
	int status;

	kill(child.pid, SIGSTOP);
	waitpid(child.pid, &status, WUNTRACED);
	assert_true(WIFSTOPPED(status));
}

void child_join(struct child child)
{
	assert_int_equal(child_wait(child), 0);
}

void children_kill_all(void)
{
	while (child_count) {
		kill(children[0].pid, SIGKILL);
		child_wait(children[0]);
	}
}

static void filter_system_calls(int number, uint32_t verdict_on_it, uint32_t verdict_on_others)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, verdict_on_it),
		BPF_STMT(BPF_RET | BPF_K, verdict_on_others),
	};

	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ ARRAY_SIZE(filter), filter }) == 0);
}

void forbid_system_calls(void)
{
	filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

void refuse_system_call(int number)
{
	filter_system_calls(number, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
}

void skip_if(bool condition, const char *reason)
{
	const char *expected = getenv("EXPECTED_SKIPS");

	if (!condition)
		return;
	if (expected && !strstr(expected, reason))
		fail_msg("it would be skipped, for a reason that is not in $EXPECTED_SKIPS: %s",
			 reason);
	print_message("skipped: %s\n", reason);
	skip();
}

void need_root(void)
{
	skip_if(geteuid() != 0, "root");
}

void become(uid_t uid, gid_t supplementary_group)
{
	REQUIRE(setgroups(supplementary_group ? 1 : 0, &supplementary_group) == 0);
	REQUIRE(setgid(uid) == 0 && setuid(uid) == 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	REQUIRE(slabd_connect(NULL, &fixture.link) == 0);
}

const char *shell(int status, const char *format, ...)
{
	static char output[4 * MIB];
	char command[8192];
	va_list arguments;
	FILE *stream;
	int actual;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	setenv("TEST_COMMAND", command, true);
	stream = popen("bash -o pipefail -c \"$TEST_COMMAND\" 2>&1 </dev/null", "re");
	assert_non_null(stream);
	output[fread(output, 1, sizeof(output) - 1, stream)] = '\0';
	actual = pclose(stream);
	if (actual != status << 8) {
		fputs(output, stderr);
		fail_msg("status %#x, not %d, from: %s", actual, status, command);
	}
	return output;
}

uint64_t allow_all_descriptors(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	return files.rlim_max;
}

int count_descriptors(pid_t pid)
{
	char path[32];
	int count = 0;
	DIR *directory;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	directory = opendir(path);
	assert_non_null(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* An attachment's private part is the only memory that is wiped on fork. */
int count_cache_mappings(pid_t pid)
{
	char line[512];
	int count = 0;
	FILE *stream;

	snprintf(line, sizeof(line), "/proc/%d/smaps", pid);
	stream = fopen(line, "re");
	assert_non_null(stream);
	while (fgets(line, sizeof(line), stream))
		count += strstr(line, "memfd:slabd") ||
			 (strstr(line, "VmFlags:") && strstr(line, " wf"));
	fclose(stream);
	return count;
}

long sleeps_so_far(void)
{
	struct rusage usage;

	REQUIRE(getrusage(RUSAGE_SELF, &usage) == 0);
	return usage.ru_nvcsw;
}
