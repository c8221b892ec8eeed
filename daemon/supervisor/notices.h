/* The supervisor's end of sd_notify(3), by which the daemon reports to it just as to systemd. */
#pragma once

#include <sys/types.h>

#include "proto/util/base.h"

/* The socket for notices is made beside the daemon's own, with this after its name. */
#define NOTICES_SUFFIX ".notify"

struct notices {
	bool ready;
	bool alive; /* the daemon's loop has just run */
};

/* Returns the socket, or a negative errno. */
int notices_open(const char *daemon_socket_path);
/* The daemon reaches the socket through /proc/self/fd and a copy of this. */
int notices_path_fd(void);
/* Reads all that has come from this process, and keeps or drops descriptors as it asks. */
struct notices notices_read(pid_t daemon);
