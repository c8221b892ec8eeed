/*
 * A daemon that a service manager starts again, with its caches, whenever it ends. The manager is
 * systemd in a test that user-manager runs, and otherwise "slabd --supervise".
 */
#pragma once

#include "tests/support/support.h"

/* The manager runs $TEST_DIRECTORY/slabd, whose config is $CONFIG and whose log is $LOG. */
int manager_setup(void **state);
int manager_teardown(void **state);
#define MANAGED_TEST(function) \
	cmocka_unit_test_setup_teardown(function, manager_setup, manager_teardown)

/* Replaces the daemon's file with a script that runs this command. The running daemon stays. */
void manager_install(const char *command);
#define TODAYS_DAEMON "$(realpath $BUILD/slabd)"
/* After faults_create(). */
#define FAULTY_DAEMON                                                                          \
	"env FAULTS=$TEST_DIRECTORY/faults LD_PRELOAD=$(realpath $BUILD/tests/faults/shim.so)" \
	" " TODAYS_DAEMON

/* Waits for whichever daemon is next to answer, and sets fixture.daemon. */
void manager_find_daemon(void);
/* Each of these returns when the next daemon answers. */
void manager_kill_daemon(void);
void manager_restart_daemon(void);
/* Stops the service, which loses its caches, and starts it again. */
void manager_start_afresh(void);
/* How many descriptors the manager is keeping for the daemon. */
long manager_stored_count(void);

extern pid_t supervisor;
void supervisor_start(const char *arguments);
void supervisor_start_as(const char *program, const char *arguments);
/* Checks that it exits cleanly. */
void supervisor_stop(void);

/* Adds lines to the unit's [Service] section, and restarts it. */
void systemd_override(const char *lines);

#define SYSTEMCTL "systemctl --user "
