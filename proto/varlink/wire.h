/* Varlink framing: a message is a JSON object and a NUL, with descriptors on its first byte. */
#pragma once

#include <jansson.h>
#include <sys/un.h>

#include "proto/util/base.h"
#include "proto/util/parse.h"

#define REQUEST_SIZE_MAX (16 * KIB)
#define REPLY_SIZE_MAX (64 * MIB)
#define SYSTEM_SOCKET "/run/slabd/socket"
#define SOCKET_PATH_SIZE sizeof(((struct sockaddr_un *)0)->sun_path)

/* The most that the kernel passes at once. */
#define WIRE_FDS_MAX 253

struct inbox {
	size_t message_size_max;
	char *bytes;
	size_t capacity;
	size_t length;
	size_t searched; /* no NUL comes before this */
	unsigned fd_count;
	int fds[WIRE_FDS_MAX + 1];
};

/* Reads once, without waiting. Returns 0, -EAGAIN, -ECONNRESET at the end, or another error. */
int inbox_fill(struct inbox *inbox, int socket);
/* Returns 1 and a message, 0 if none is whole yet, or an error after which nothing can be read. */
int inbox_take(struct inbox *inbox, json_t **ret);
/*
 * The descriptor whose position a field of the message gives, or NULL and an error. It may be
 * taken.
 */
int *inbox_fd_for(const char *role, const json_t *message, struct inbox *inbox);
void inbox_close_fds(struct inbox *inbox);
void inbox_free(struct inbox *inbox);

/* Returns a message's text, which its NUL ends, or NULL. */
char *wire_encode(const json_t *message);
/* Writes once, without waiting. Returns a count of bytes or a negative errno. */
ssize_t wire_send(int socket, const void *bytes, size_t size, const int *fds, unsigned fd_count);

int socket_address(struct sockaddr_un *address, const char *path);
/* Where a daemon that is not root's listens. */
int user_socket_address(struct sockaddr_un *address);

/* Handles, peers and cache IDs are 16 hex digits, since JSON's integers stop at 2^53. */
json_t *id_to_json(uint64_t id);

static inline json_t *count_to_json(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, (UINT64_C(1) << 53) - 1));
}

static inline const char *field_string(const json_t *object, const char *field)
{
	return json_string_value(json_object_get(object, field));
}

static inline int64_t field_integer(const json_t *object, const char *field)
{
	return json_integer_value(json_object_get(object, field));
}

static inline bool field_is_true(const json_t *object, const char *field)
{
	return json_is_true(json_object_get(object, field));
}

/* 0 if it is missing or malformed. */
static inline uint64_t field_id(const json_t *object, const char *field)
{
	uint64_t id;

	return id_parse(field_string(object, field), &id) ? id : 0;
}
