#include "daemon/supervise.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "daemon/command.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/supervisor/kept.h"
#include "daemon/supervisor/notices.h"
#include "daemon/varlink/listener.h"

/* The pause before a restart doubles for as long as daemons end without having been ready. */
#define PAUSE_MIN_MS 10
#define PAUSE_MAX_MS 5000
/* A short watchdog must still leave time to restore every cache. */
#define START_TIMEOUT_MIN_MS 90000

enum phase {
	WAITING,
	STARTING,
	SERVING,
	STOPPING,
};

struct supervisor {
	const struct arguments *arguments;
	enum phase phase;
	int64_t deadline_ms;
	int64_t pause_ms;
	pid_t daemon; /* 0 while WAITING */
	bool has_served;
	bool reload_wanted; /* a SIGHUP came when no daemon was ready for it */
	bool exiting;	    /* once the daemon has ended */
	int exit_status;
};

static void phase_enter(struct supervisor *supervisor, enum phase phase, uint64_t timeout_ms)
{
	supervisor->phase = phase;
	supervisor->deadline_ms = now_ms() + (int64_t)timeout_ms;
}

/* In the child. Returns only if it fails. */
static int daemon_execute(const struct arguments *arguments, pid_t supervisor)
{
	/* Unlike /proc/self/exe, the path that we were run by leads to the binary now on disk. */
	const char *path =
		(const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
	const char *argv[8] = { path }, **next = argv + 1;
	char watchdog_us[24];
	sigset_t none;

	if (arguments->config_path) {
		*next++ = "--config";
		*next++ = arguments->config_path;
	}
	if (arguments->reap_interval) {
		*next++ = "--reap-interval";
		*next++ = arguments->reap_interval;
	}

	/* The daemon ends with us, and takes signals only from us and not from the terminal. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != supervisor || setsid() < 0)
		return fail_host("cannot tie the daemon to its supervisor");
	signal(SIGTERM, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	snprintf(watchdog_us, sizeof(watchdog_us), "%" PRIu64, arguments->watchdog_ms * 1000);
	if (setenv("WATCHDOG_USEC", watchdog_us, true) < 0 || unsetenv("WATCHDOG_PID") < 0 ||
	    (arguments->private && setenv(PRIVATE_VARIABLE, "1", true) < 0))
		return fail_memory();
	if (kept_pass_on(notices_path_fd()) < 0)
		return -EIO;
	execv(path, (char **)argv);
	return fail_host("cannot run %s", path);
}

static void restart_schedule(struct supervisor *supervisor)
{
	supervisor->daemon = 0;
	phase_enter(supervisor, WAITING, supervisor->pause_ms);
	supervisor->pause_ms = MIN(2 * supervisor->pause_ms, PAUSE_MAX_MS);
}

static void daemon_start(struct supervisor *supervisor)
{
	const pid_t self = getpid();

	supervisor->daemon = fork();
	if (supervisor->daemon == 0) {
		daemon_execute(supervisor->arguments, self);
		log_line(LOG_ERR, "%s", error_last());
		_exit(EXIT_FAILURE);
	}
	if (supervisor->daemon > 0) {
		phase_enter(supervisor, STARTING,
			    MAX(supervisor->arguments->watchdog_ms, START_TIMEOUT_MIN_MS));
		return;
	}
	log_line(LOG_ERR, "cannot start the daemon: %m");
	restart_schedule(supervisor);
	supervisor->exiting = !supervisor->has_served;
	supervisor->exit_status = supervisor->exiting ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void daemon_stop(struct supervisor *supervisor)
{
	if (!supervisor->daemon || supervisor->phase == STOPPING)
		return;
	kill(supervisor->daemon, SIGTERM);
	phase_enter(supervisor, STOPPING, supervisor->arguments->watchdog_ms);
}

static void supervisor_exit(struct supervisor *supervisor, int status)
{
	supervisor->exiting = true;
	supervisor->exit_status = status;
	daemon_stop(supervisor);
}

static void daemon_became_ready(struct supervisor *supervisor)
{
	char **command = supervisor->has_served ? NULL : supervisor->arguments->command;

	phase_enter(supervisor, SERVING, supervisor->arguments->watchdog_ms);
	supervisor->pause_ms = PAUSE_MIN_MS;
	supervisor->has_served = true;
	if (command && command_start(command) < 0) {
		log_line(LOG_ERR, "%s", error_last());
		supervisor_exit(supervisor, EXIT_FAILURE);
	}
}

static void notices_handle(struct supervisor *supervisor)
{
	const struct notices notices = notices_read(supervisor->daemon);

	if (notices.ready && supervisor->phase == STARTING)
		daemon_became_ready(supervisor);
	if (notices.alive && supervisor->phase == SERVING)
		phase_enter(supervisor, SERVING, supervisor->arguments->watchdog_ms);
}

static void daemon_ended(struct supervisor *supervisor, int status)
{
	/* Its last notices may have been sent after we last looked. */
	const struct notices notices = notices_read(supervisor->daemon);
	const bool was_asked = supervisor->phase == STOPPING;

	/*
	 * A first daemon that gives up has a bad config or a bad host, and there is nothing to
	 * keep.
	 */
	if (!supervisor->has_served && !notices.ready && !was_asked) {
		supervisor->exiting = true;
		supervisor->exit_status =
			WIFEXITED(status) ? WEXITSTATUS(status) ?: EXIT_FAILURE : EXIT_FAILURE;
	}
	if (WIFSIGNALED(status) && !was_asked)
		log_line(LOG_WARNING, "the daemon was ended by signal %d (%s)", WTERMSIG(status),
			 strsignal(WTERMSIG(status)));
	else if (WIFEXITED(status) && WEXITSTATUS(status) && !supervisor->exiting)
		log_line(LOG_WARNING, "the daemon exited with status %d", WEXITSTATUS(status));
	restart_schedule(supervisor);
}

/* As PID 1 of a container, we also inherit every orphan in it. */
static void children_reap(struct supervisor *supervisor)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (pid == supervisor->daemon)
			daemon_ended(supervisor, status);
		else if (command_has_ended(pid, status))
			supervisor_exit(supervisor, EXIT_SUCCESS);
	}
}

static void signal_handle(struct supervisor *supervisor, const struct signalfd_siginfo *received)
{
	const uint32_t number = received->ssi_signo;

	if (number == SIGCHLD) {
		children_reap(supervisor);
	} else if (number == SIGUSR2) {
		supervisor->pause_ms = PAUSE_MIN_MS;
		if (supervisor->phase == WAITING)
			phase_enter(supervisor, WAITING, 0);
		daemon_stop(supervisor);
	} else if (command_signal(received)) {
		return;
	} else if (number == SIGHUP) {
		supervisor->reload_wanted = true;
	} else {
		supervisor_exit(supervisor, EXIT_SUCCESS);
	}
}

static void deadline_handle(struct supervisor *supervisor)
{
	if (supervisor->phase == WAITING) {
		daemon_start(supervisor);
		return;
	}
	log_line(LOG_ERR, "the daemon has hung, so it is being killed");
	kill(supervisor->daemon, SIGKILL);
	phase_enter(supervisor, STOPPING, supervisor->arguments->watchdog_ms);
}

static void supervisor_run(struct supervisor *supervisor, int signals_fd, int notices_fd)
{
	struct pollfd sources[] = { { .fd = signals_fd, .events = POLLIN },
				    { .fd = notices_fd, .events = POLLIN } };

	while (!supervisor->exiting || supervisor->daemon) {
		const int64_t left_ms = supervisor->deadline_ms - now_ms();
		struct signalfd_siginfo received;

		if (poll(sources, ARRAY_SIZE(sources), (int)MAX(left_ms, 0)) == 0)
			deadline_handle(supervisor);
		notices_handle(supervisor);
		while (read(signals_fd, &received, sizeof(received)) > 0)
			signal_handle(supervisor, &received);
		if (supervisor->reload_wanted && supervisor->phase == SERVING) {
			supervisor->reload_wanted = false;
			kill(supervisor->daemon, SIGHUP);
		}
	}
}

int supervise(const struct arguments *arguments)
{
	struct supervisor supervisor = { .arguments = arguments, .pause_ms = PAUSE_MIN_MS };
	AUTO_CLOSE int signals_fd = signals_open(arguments);
	int r = signals_fd < 0 ? signals_fd : command_listen(arguments);

	if (r < 0)
		return r;
	kept_init();
	r = kept_add(listener_fd(), "varlink");
	if (r < 0)
		return r;
	r = notices_open(listener_path());
	if (r < 0)
		return r;
	supervisor_run(&supervisor, signals_fd, r);
	return supervisor.exit_status;
}
