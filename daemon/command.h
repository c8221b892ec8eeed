/* "slabd -- COMMAND": a private daemon that lives as long as one command. */
#pragma once

#include <stdbool.h>
#include <sys/resource.h>

/* Makes a directory that only this user can enter, and returns a socket path in it, or NULL. */
const char *command_socket_path(void);
/* `files` is the limit on descriptors that the daemon itself was started with. */
int command_start(char **argv, const char *socket_path, const struct rlimit *files);
/* Passes a signal on. Returns false if there is no command. */
bool command_signal(int number);
/* Removes the directory, and returns the exit status as a shell would give it. */
int command_finish(void);
