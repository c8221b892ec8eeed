#include "client/cli/input.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "client/cli/invocation.h"

/* One read of a file would otherwise fill the largest class. */
#define READ_SIZE_MAX MIB

/* Whoever started us may have left the descriptor non-blocking. */
static bool is_worth_another_try(int fd, short event)
{
	return errno == EAGAIN && poll(&(struct pollfd){ .fd = fd, .events = event }, 1, -1) >= 0;
}

int input_read(void *bytes, size_t room, bool whole, size_t *ret)
{
	for (*ret = 0; *ret < room;) {
		const ssize_t length = read(STDIN_FILENO, (char *)bytes + *ret, room - *ret);

		if (length < 0 && is_worth_another_try(STDIN_FILENO, POLLIN))
			continue;
		if (length < 0)
			return fail_system("cannot read the input");
		*ret += length;
		if (!length || !whole)
			break;
	}
	return 0;
}

int output_write(const void *bytes, size_t size)
{
	for (size_t written = 0; written < size;) {
		const ssize_t length =
			write(STDOUT_FILENO, (const char *)bytes + written, size - written);

		if (length < 0 && !is_worth_another_try(STDOUT_FILENO, POLLOUT))
			return fail_system("cannot write to standard output");
		written += MAX(length, 0);
	}
	return 0;
}

static int object_acquire(slabd_cache *cache, size_t size, bool wait, struct slabd_object *ret)
{
	return from_library(wait ? slabd_acquire_size_wait(cache, size, -1, ret)
				 : slabd_acquire_size(cache, size, ret));
}

/* The class is known only after the reading, so this takes a copy. */
static int input_to_class(slabd_cache *cache, size_t room, bool whole, bool wait,
			  struct slabd_object *ret)
{
	void *bytes = mmap(NULL, room, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	size_t length;
	int r;

	if (bytes == MAP_FAILED)
		return fail_memory();
	r = input_read(bytes, room, whole, &length);
	if (r == 0)
		r = object_acquire(cache, MAX(length, 1), wait, ret);
	if (r == 0) {
		memcpy(ret->data, bytes, length);
		ret->size = length;
	}
	munmap(bytes, room);
	return r;
}

int input_to_object(slabd_cache *cache, bool whole, bool wait, struct slabd_object *ret)
{
	struct slabd_cache_options options = { .struct_size = sizeof(options) };
	int r = from_library(slabd_cache_get_options(cache, &options));

	if (r < 0)
		return r;
	if (options.min_object_size)
		return input_to_class(cache,
				      whole ? options.object_size
					    : MIN(options.object_size, READ_SIZE_MAX),
				      whole, wait, ret);
	r = object_acquire(cache, options.object_size, wait, ret);
	return r ?: input_read(ret->data, ret->size, whole, &ret->size);
}

void output_as_hex(const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		printf("%02x", ((const unsigned char *)bytes)[i]);
}

void output_as_json(const struct slabd_object *object)
{
	printf("\"size\":%zu,\"hex\":\"", object->size);
	output_as_hex(object->data, object->size);
	puts("\"}");
}
