#include "tests/support/manager.h"

#include <sys/prctl.h>

pid_t supervisor;

static long number_from(const char *output)
{
	return strtol(output, NULL, 10);
}

static long systemd_property(const char *name)
{
	return number_from(shell(0, SYSTEMCTL "show -P %s slabd", name));
}

static bool manager_is_systemd(void)
{
	return getenv("UNITS");
}

void manager_install(const char *command)
{
	shell(0,
	      "script=$TEST_DIRECTORY/slabd; printf '#!/bin/sh\\nexec %%s \"$@\"\\n' \"%s\" >$script.new && "
	      "chmod +x $script.new && mv $script.new $script",
	      command);
}

static pid_t manager_main_pid(void)
{
	if (manager_is_systemd())
		return (pid_t)systemd_property("MainPID");
	return (pid_t)number_from(shell(0, "pgrep -P %d || true", supervisor));
}

void manager_find_daemon(void)
{
	OK(slabd_call(fixture.link, "org.varlink.service.GetInfo", NULL, NULL));
	EVENTUALLY((fixture.daemon = manager_main_pid()) > 0);
}

static void manager_find_next_daemon(void)
{
	const pid_t old = fixture.daemon;

	EVENTUALLY(kill(old, 0) < 0);
	manager_find_daemon();
}

void manager_kill_daemon(void)
{
	kill(fixture.daemon, SIGKILL);
	manager_find_next_daemon();
}

void manager_restart_daemon(void)
{
	if (manager_is_systemd())
		shell(0, SYSTEMCTL "restart slabd");
	else
		kill(supervisor, SIGUSR2);
	manager_find_next_daemon();
}

void supervisor_start_as(const char *program, const char *arguments)
{
	char command[256];

	/* The supervisor will start whatever is at this path, so it must be run through a link. */
	shell(0, "ln -sf %s $TEST_DIRECTORY/slabd", program);
	snprintf(command, sizeof(command),
		 "exec $TEST_DIRECTORY/slabd --supervise --socket $SLABD_SOCKET %s 2>>$LOG",
		 arguments);
	supervisor = fork();
	if (!supervisor) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execlp("bash", "bash", "-c", command, NULL);
		_exit(127);
	}
	if (!fixture.link)
		EVENTUALLY(slabd_connect(NULL, &fixture.link) == 0);
	OK(slabd_set_timeout(fixture.link, PATIENCE_MS));
	manager_find_daemon();
}

void supervisor_start(const char *arguments)
{
	supervisor_start_as(TODAYS_DAEMON, arguments);
}

void supervisor_stop(void)
{
	int status;

	kill(supervisor, SIGTERM);
	waitpid(supervisor, &status, 0);
	supervisor = 0;
	assert_int_equal(status, 0);
}

void manager_start_afresh(void)
{
	if (manager_is_systemd()) {
		shell(0, SYSTEMCTL "stop slabd.service");
		manager_find_daemon();
	} else {
		supervisor_stop();
		supervisor_start("");
	}
}

long manager_stored_count(void)
{
	if (manager_is_systemd())
		return systemd_property("NFileDescriptorStore");
	return number_from(shell(
		0,
		"(find /proc/%d/fd -lname '/memfd:*' -o -lname '*eventfd*' 2>/dev/null || true) | wc -l",
		supervisor));
}

void systemd_override(const char *lines)
{
	shell(0,
	      "printf '[Service]\\n%s\\n' >$UNITS/slabd.service.d/test.conf; " SYSTEMCTL
	      "daemon-reload",
	      lines);
	manager_restart_daemon();
}

static void systemd_setup(void)
{
	fixture_prepare("/run/user/0/slabd/socket");
	unsetenv("SLABD_SOCKET");
	setenv("CONFIG", "/run/config/slabd/slabd.conf", true);
	setenv("LOG", "/run/slabd.log", true);
	manager_install(TODAYS_DAEMON);
	shell(0,
	      "cd $UNITS/slabd.service.d; rm -rf test.conf $XDG_CONFIG_HOME/slabd $LOG; "
	      "printf '[Service]\\nExecStart=\\nExecStart=%%s\\n' $TEST_DIRECTORY/slabd >start.conf; " SYSTEMCTL
	      "daemon-reload; " SYSTEMCTL "start slabd.socket");
	/* It is the first connection that starts the daemon. */
	assert_int_equal(systemd_property("MainPID"), 0);
	OK(slabd_connect(NULL, &fixture.link));
	OK(slabd_set_timeout(fixture.link, PATIENCE_MS));
	manager_find_daemon();
}

static void supervisor_setup(void)
{
	char path[128];

	fixture_prepare(NULL);
	snprintf(path, sizeof(path), "%s/slabd.conf", fixture.directory);
	setenv("CONFIG", path, true);
	snprintf(path, sizeof(path), "%s/log", fixture.directory);
	setenv("LOG", path, true);
	fixture.link = NULL;
	supervisor_start("");
}

int manager_setup(void **state)
{
	if (manager_is_systemd())
		systemd_setup();
	else
		supervisor_setup();
	return 0;
}

int manager_teardown(void **state)
{
	if (manager_is_systemd())
		shell(0, SYSTEMCTL "stop slabd.socket slabd.service");
	else if (supervisor)
		supervisor_stop();
	shell(0, "! grep -A 30 Sanitizer $LOG");
	fixture.daemon = 0;
	return fixture_teardown(state);
}
