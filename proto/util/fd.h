/*
 * A descriptor that the library keeps for a long time. A program that closes all its descriptors
 * may since have opened a file of its own under the same number, which we must not read or close.
 */
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "proto/util/base.h"

struct kept_fd {
	int fd;
	dev_t device;
	ino_t inode;
	int mark;
	bool is_safe; /* it needs no check */
};

static inline struct kept_fd kept_fd_make(int fd)
{
	struct stat status = { 0 };

	fstat(fd, &status);
	return (struct kept_fd){ fd, status.st_dev, status.st_ino, fcntl(fd, F_GETSIG) };
}

/*
 * Every eventfd, epoll and timerfd has the same inode. So ours are marked with a signal for
 * asynchronous input, which those files never send and no program has a reason to set.
 */
static inline int kept_fd_mark(int fd)
{
	static _Atomic unsigned marks;

	return fcntl(fd, F_SETSIG, 1 + marks++ % (NSIG - 1));
}

static inline bool kept_fd_is_ours(const struct kept_fd *kept)
{
	struct kept_fd now;

	if (kept->is_safe)
		return true;
	now = kept_fd_make(kept->fd);
	return now.inode && now.device == kept->device && now.inode == kept->inode &&
	       now.mark == kept->mark;
}

static inline void kept_fd_close(struct kept_fd *kept)
{
	if (kept->fd >= 0 && kept_fd_is_ours(kept))
		close(kept->fd);
	kept->fd = -1;
}
