#include "daemon/supervisor/notices.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/supervisor/kept.h"
#include "proto/varlink/wire.h"

static int notices_fd = -1;
/* Leads to the socket, which has no name that anybody could remove or connect to. */
static int path_fd = -1;

struct notice {
	char text[PIPE_BUF];
	pid_t sender;
	int fd; /* the daemon sends one at most */
};

int notices_open(const char *daemon_socket_path)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	char path[2 * SOCKET_PATH_SIZE];
	struct sockaddr_un address;
	struct stat status;
	mode_t mask;
	int r;

	if (fd < 0)
		return fail_host("cannot make the supervisor's socket");
	snprintf(path, sizeof(path), "%s" NOTICES_SUFFIX, daemon_socket_path);
	r = socket_address(&address, path);
	if (r < 0)
		return r;
	if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
		return fail(EEXIST, "%s" NOTICES_SUFFIX " exists and is not a socket",
			    daemon_socket_path);

	/* We already listen on the daemon's socket, so no living supervisor has this one. */
	unlink(path);
	mask = umask(0177);
	r = bind(fd, (struct sockaddr *)&address, sizeof(address));
	umask(mask);
	if (r < 0 || setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ true }, sizeof(int)) < 0)
		return fail_host("cannot listen on %s", path);
	path_fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (path_fd < 0 || unlink(path) < 0)
		return fail_host("cannot take the name away from %s", path);
	notices_fd = take_fd(&fd);
	return notices_fd;
}

int notices_path_fd(void)
{
	return path_fd;
}

/* Returns whether there was one. */
static bool notice_receive(struct notice *ret)
{
	/* The length leaves no room for a second descriptor, so the kernel would close that. */
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
	} control;
	struct iovec room = { .iov_base = ret->text, .iov_len = sizeof(ret->text) - 1 };
	struct msghdr message = {
		.msg_iov = &room,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(sizeof(struct ucred)) + CMSG_LEN(sizeof(int)),
	};
	const ssize_t size = recvmsg(notices_fd, &message, MSG_CMSG_CLOEXEC);

	if (size < 0)
		return false;
	ret->text[size] = '\0';
	ret->sender = 0;
	ret->fd = -1;
	for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item;
	     item = CMSG_NXTHDR(&message, item)) {
		struct ucred credentials;

		if (item->cmsg_type == SCM_RIGHTS) {
			memcpy(&ret->fd, CMSG_DATA(item), sizeof(ret->fd));
		} else if (item->cmsg_type == SCM_CREDENTIALS) {
			memcpy(&credentials, CMSG_DATA(item), sizeof(credentials));
			ret->sender = credentials.pid;
		}
	}
	return true;
}

/* A notice is lines of KEY=VALUE. */
static void notice_obey(struct notice *notice, struct notices *summary)
{
	bool add = false, remove = false;
	const char *name = "stored";
	char *rest = notice->text;

	while (rest) {
		const char *line = strsep(&rest, "\n");

		summary->ready |= strcmp(line, "READY=1") == 0;
		summary->alive |= strcmp(line, "WATCHDOG=1") == 0;
		add |= strcmp(line, "FDSTORE=1") == 0;
		remove |= strcmp(line, "FDSTOREREMOVE=1") == 0;
		if (strncmp(line, "FDNAME=", strlen("FDNAME=")) == 0)
			name = line + strlen("FDNAME=");
	}
	if (remove)
		kept_remove(name);
	if (add && (notice->fd < 0 || kept_add(take_fd(&notice->fd), name) < 0))
		log_line(
			LOG_ERR,
			"the supervisor has no room for descriptor \"%s\", so a restart will lose its cache",
			name);
}

struct notices notices_read(pid_t daemon)
{
	struct notices summary = { 0 };
	struct notice notice;

	while (notice_receive(&notice)) {
		if (daemon && notice.sender == daemon)
			notice_obey(&notice, &summary);
		/*
		 * This also answers a barrier, whose sender waits for its descriptor to be closed.
		 */
		close_fd(&notice.fd);
	}
	return summary;
}
