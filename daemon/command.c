#include "daemon/command.h"

#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "daemon/core/host.h"
#include "daemon/supervisor/notices.h"
#include "daemon/varlink/listener.h"
#include "proto/varlink/wire.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

#define DIRECTORY_NAME "/slabd-XXXXXX"
#define SOCKET_NAME "/socket"

static char directory[PATH_MAX + sizeof(DIRECTORY_NAME)];
static pid_t child;
static int exit_status;

static int directory_make_in(const char *parent)
{
	snprintf(directory, sizeof(directory), "%s" DIRECTORY_NAME, parent);
	if (mkdtemp(directory))
		return 0;
	directory[0] = '\0';
	return fail_host("cannot make a directory in %s", parent);
}

/*
 * A socket's path has room for 107 bytes, and batch jobs often have a TMPDIR that leaves too few.
 */
static int directory_make(void)
{
	const char *wanted = getenv("TMPDIR");
	char absolute[PATH_MAX];

	if (wanted && *wanted) {
		if (!realpath(wanted, absolute))
			return fail_host("cannot use TMPDIR, %s", wanted);
		if (strlen(absolute) + sizeof(DIRECTORY_NAME SOCKET_NAME NOTICES_SUFFIX) <=
		    SOCKET_PATH_SIZE)
			return directory_make_in(absolute);
	}
	return directory_make_in("/tmp") == 0 ? 0 : directory_make_in("/dev/shm");
}

int command_listen(const struct arguments *arguments)
{
	char path[sizeof(directory) + sizeof(SOCKET_NAME)];
	int r;

	if (!arguments->command || arguments->socket_path)
		return listener_open(arguments->socket_path);
	r = directory_make();
	if (r < 0)
		return r;
	snprintf(path, sizeof(path), "%s" SOCKET_NAME, directory);
	return listener_open(path);
}

/* Returns 0 or a positive errno. */
static int command_spawn(char **argv)
{
	posix_spawnattr_t attributes;
	struct rlimit raised;
	int error;

	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &host_inherited.newly_ignored);
	posix_spawnattr_setsigmask(&attributes, &host_inherited.blocked);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

	getrlimit(RLIMIT_NOFILE, &raised);
	setrlimit(RLIMIT_NOFILE, &host_inherited.files);
	error = posix_spawnp(&child, argv[0], NULL, &attributes, argv, environ);
	setrlimit(RLIMIT_NOFILE, &raised);
	posix_spawnattr_destroy(&attributes);
	return error;
}

int command_start(char **argv)
{
	const char *path = listener_path();
	char absolute[PATH_MAX];

	/* The command may change its directory. */
	if (realpath(path, absolute) && strlen(absolute) < SOCKET_PATH_SIZE)
		path = absolute;
	if (setenv("SLABD_SOCKET", path, true) < 0)
		return fail_memory();
	errno = command_spawn(argv);
	if (!errno)
		return 0;
	child = 0;
	exit_status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	return fail_host("cannot run %s", argv[0]);
}

bool command_signal(const struct signalfd_siginfo *received)
{
	const int number = (int)received->ssi_signo;

	if (!child)
		return number != SIGTERM && number != SIGINT && number != SIGHUP;
	/* The terminal has sent its keys and its size to the command as well, and once is enough.
	 */
	if (received->ssi_code == SI_KERNEL &&
	    (number == SIGINT || number == SIGQUIT || number == SIGWINCH))
		return true;
	return kill(child, number) == 0;
}

bool command_has_ended(pid_t pid, int status)
{
	if (pid != child)
		return false;
	child = 0;
	exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNALLED + WTERMSIG(status);
	return true;
}

int command_finish(void)
{
	if (directory[0])
		rmdir(directory);
	return exit_status;
}

/* One that slabd was started ignoring, as under nohup, stays ignored for the command's sake. */
static void signal_add_unless_ignored(sigset_t *set, int number)
{
	struct sigaction inherited;

	if (sigaction(number, NULL, &inherited) < 0 || inherited.sa_handler != SIG_IGN)
		sigaddset(set, number);
}

int signals_open(const struct arguments *arguments)
{
	static const int only_passed_on[] = { SIGHUP,  SIGQUIT,	 SIGUSR1, SIGUSR2,
					      SIGALRM, SIGWINCH, SIGPWR };
	sigset_t wanted;
	int fd;

	sigemptyset(&wanted);
	signal_add_unless_ignored(&wanted, SIGTERM);
	signal_add_unless_ignored(&wanted, SIGINT);
	for (size_t i = 0; i < ARRAY_SIZE(only_passed_on) && arguments->command; i++)
		signal_add_unless_ignored(&wanted, only_passed_on[i]);
	for (int number = SIGRTMIN; number <= SIGRTMAX && arguments->command; number++)
		signal_add_unless_ignored(&wanted, number);
	/* With no command, SIGHUP asks for a reload and has nothing to do with a terminal. */
	if (!arguments->command)
		sigaddset(&wanted, SIGHUP);
	if (arguments->supervise)
		sigaddset(&wanted, SIGUSR2);
	/* If it were ignored, the kernel would discard our children's exit statuses. */
	signal(SIGCHLD, SIG_DFL);
	sigaddset(&wanted, SIGCHLD);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	fd = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
	return fd < 0 ? fail_host("cannot watch for signals") : fd;
}
