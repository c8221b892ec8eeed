/* What broadcast.c and its viewers agree on. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "check.h"

#define FRAME_CACHE "broadcast"

struct announcement {
	uint64_t number;
	slabd_handle handle;
};

static inline struct sockaddr_un address_of(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) >=
	    sizeof(address.sun_path))
		errx(2, "the path %s is too long for a socket", path);
	return address;
}
