/* "slabd -- COMMAND": a private daemon that lives as long as one command. */
#pragma once

#include <sys/signalfd.h>
#include <sys/types.h>

#include "daemon/arguments.h"

/*
 * Opens the listener; for a command with no --socket, in a directory that only this user can enter.
 */
int command_listen(const struct arguments *arguments);
/* Runs it with SLABD_SOCKET set, and otherwise as slabd itself was started. */
int command_start(char **argv);
/* Passes a signal on, as an init does. Returns false if slabd itself must act on it. */
bool command_signal(const struct signalfd_siginfo *received);
/* For each child that waitpid() gives. Returns whether it was the command. */
bool command_has_ended(pid_t pid, int status);
/* Removes the directory, and returns the exit status as a shell would give it. */
int command_finish(void);

/* Blocks the signals that slabd acts on or passes on. Returns a signalfd, or a negative errno. */
int signals_open(const struct arguments *arguments);
