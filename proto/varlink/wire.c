#include "proto/varlink/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "proto/util/error.h"

#define INBOX_SIZE_MIN 1024

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(WIRE_FDS_MAX * sizeof(int))];
};

static int inbox_make_room(struct inbox *inbox)
{
	size_t capacity = MIN(MAX(inbox->capacity * 2, INBOX_SIZE_MIN), inbox->message_size_max);
	char *bytes;

	if (inbox->length < inbox->capacity)
		return 0;
	bytes = realloc(inbox->bytes, capacity);
	if (!bytes)
		return fail_memory();
	inbox->bytes = bytes;
	inbox->capacity = capacity;
	return 0;
}

static void inbox_keep_fds(struct inbox *inbox, struct msghdr *message)
{
	for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item;
	     item = CMSG_NXTHDR(message, item)) {
		size_t size = item->cmsg_len - CMSG_LEN(0);

		if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS)
			continue;
		memcpy(inbox->fds + inbox->fd_count, CMSG_DATA(item), size);
		inbox->fd_count += size / sizeof(int);
	}
}

int inbox_fill(struct inbox *inbox, int socket)
{
	size_t fd_room = MIN(ARRAY_SIZE(inbox->fds) - inbox->fd_count, WIRE_FDS_MAX);
	union control control;
	struct iovec room;
	struct msghdr message = {
		.msg_iov = &room,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(fd_room * sizeof(int)),
	};
	ssize_t size;
	int r = inbox_make_room(inbox);

	if (r < 0)
		return r;
	room = (struct iovec){ inbox->bytes + inbox->length, inbox->capacity - inbox->length };
	size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (size < 0)
		return errno == EAGAIN ? -EAGAIN : fail_system("cannot read from the socket");
	if (size == 0)
		return fail(ECONNRESET, "the connection was closed");

	inbox->length += size;
	inbox_keep_fds(inbox, &message);
	if (message.msg_flags & MSG_CTRUNC)
		return fail(EMFILE, "cannot receive a descriptor: too many open files");
	return 0;
}

static int decode(const char *text, size_t length, json_t **ret)
{
	json_error_t error;
	json_t *message;

	/* jansson reports some failed allocations as bad syntax, and overlooks others. */
	errno = 0;
	message = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
	if (errno == ENOMEM) {
		json_decref(message);
		return fail_memory();
	}
	if (!message)
		return fail(EBADMSG, "the message is not JSON: %s", error.text);
	if (!json_is_object(message)) {
		json_decref(message);
		return fail(EBADMSG, "the message is not a JSON object");
	}
	*ret = message;
	return 1;
}

int inbox_take(struct inbox *inbox, json_t **ret)
{
	size_t unsearched = inbox->length - inbox->searched;
	char *end = unsearched ? memchr(inbox->bytes + inbox->searched, '\0', unsearched) : NULL;
	int r;

	if (!end) {
		inbox->searched = inbox->length;
		if (inbox->length < inbox->message_size_max)
			return 0;
		return fail(EBADMSG, "the message is longer than the limit of %zu bytes",
			    inbox->message_size_max);
	}

	r = decode(inbox->bytes, end - inbox->bytes, ret);
	inbox->length -= end + 1 - inbox->bytes;
	inbox->searched = 0;
	memmove(inbox->bytes, end + 1, inbox->length);
	return r;
}

void inbox_close_fds(struct inbox *inbox)
{
	while (inbox->fd_count)
		close_fd(&inbox->fds[--inbox->fd_count]);
}

int *inbox_fd_for(const char *role, const json_t *message, struct inbox *inbox)
{
	const json_t *position = json_object_get(message, role);

	if (json_is_integer(position) && (uint64_t)json_integer_value(position) < inbox->fd_count)
		return &inbox->fds[json_integer_value(position)];
	error_set("the daemon sent no descriptor for \"%s\"", role);
	return NULL;
}

void inbox_free(struct inbox *inbox)
{
	inbox_close_fds(inbox);
	free(inbox->bytes);
	*inbox = (struct inbox){ .message_size_max = inbox->message_size_max };
}

char *wire_encode(const json_t *message)
{
	char *text;

	/* jansson leaves out a key that it has no memory for, and carries on. */
	errno = 0;
	text = json_dumps(message, JSON_COMPACT);
	if (errno != ENOMEM)
		return text;
	free(text);
	return NULL;
}

ssize_t wire_send(int socket, const void *bytes, size_t size, const int *fds, unsigned fd_count)
{
	union control control = { 0 };
	struct iovec data = { (void *)bytes, size };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };
	ssize_t sent;

	if (fd_count) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent < 0)
		return errno == EAGAIN ? -EAGAIN : fail_system("cannot write to the socket");
	return sent;
}

static int join_address(struct sockaddr_un *address, const char *path, const char *suffix)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!*path)
		return fail(EINVAL, "the socket path is empty");
	if ((size_t)snprintf(address->sun_path, SOCKET_PATH_SIZE, "%s%s", path, suffix) >=
	    SOCKET_PATH_SIZE)
		return fail(ENAMETOOLONG, "the socket path %.200s%s is longer than %zu bytes", path,
			    suffix, SOCKET_PATH_SIZE - 1);
	return 0;
}

int socket_address(struct sockaddr_un *address, const char *path)
{
	return join_address(address, path, "");
}

int user_socket_address(struct sockaddr_un *address)
{
	const char *directory = secure_getenv("XDG_RUNTIME_DIR");

	if (!directory || !*directory)
		return -ENOENT;
	return join_address(address, directory, "/slabd/socket");
}

json_t *id_to_json(uint64_t id)
{
	return json_sprintf("%016" PRIx64, id);
}
