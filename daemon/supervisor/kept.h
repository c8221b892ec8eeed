/* The descriptors that the supervisor keeps for the next daemon, each under a name. */
#pragma once

#include "proto/util/base.h"

/* Works out how many there is room for. */
void kept_init(void);
/* Takes the descriptor, even if it fails. */
int kept_add(int fd, const char *name);
void kept_remove(const char *name);

/*
 * In a forked child that is about to become the daemon: moves the descriptors to 3 and up, and
 * describes them in the environment, as sd_listen_fds(3) expects.
 */
int kept_pass_on(int notices_fd);
