/* put, get and rm: a file in an object. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/input.h"
#include "client/cli/verbs.h"

/* How much of an oversized stream is counted for the message; it may have no end. */
#define COUNTED_MAX (256 * MIB)

typedef int action_fn(const struct invocation *invocation, slabd_cache *cache);

/* Closing lets go of whatever an action that failed still holds. */
static int with_cache(const struct invocation *invocation, action_fn *action)
{
	slabd_cache *cache;
	int r = from_library(slabd_cache_open(invocation->daemon, invocation->operands[0], &cache));

	if (r < 0)
		return r;
	r = action(invocation, cache);
	slabd_cache_close(cache);
	return r;
}

/* For input that has filled an object. */
static int refuse_if_more(const char *cache, uint64_t object_size)
{
	uint64_t size = object_size;
	char discarded[BUFSIZ];
	struct stat status = { 0 };
	size_t length = 0;

	fstat(STDIN_FILENO, &status);
	do {
		const int r = input_read(discarded, sizeof(discarded), false, &length);

		if (r < 0)
			return r;
		size += length;
	} while (length && size - object_size < COUNTED_MAX &&
		 (uint64_t)status.st_size <= object_size);
	if (size == object_size)
		return 0;
	return fail(EFBIG,
		    "the input has %s%" PRIu64
		    " bytes, but an object of cache \"%s\" holds %" PRIu64,
		    length && (uint64_t)status.st_size <= object_size ? "over " : "",
		    MAX(size, (uint64_t)status.st_size), cache, object_size);
}

static int put(const struct invocation *invocation, slabd_cache *cache)
{
	const char *path = invocation->operand_count > 1 ? invocation->operands[1] : "-";
	struct slabd_cache_options options = { .struct_size = sizeof(options) };
	struct slabd_object object;
	int r;

	slabd_cache_get_options(cache, &options);
	if (strcmp(path, "-") != 0 && !freopen(path, "re", stdin))
		return fail_system("cannot open %s", path);
	r = input_to_object(cache, true, false, &object);
	if (r == 0 && object.size == options.object_size)
		r = refuse_if_more(invocation->operands[0], object.size);
	if (r < 0)
		return r;
	r = from_library(slabd_publish(cache, object.handle, object.size, SLABD_PERSIST));
	if (r < 0)
		return r;

	/* A publication whose handle nobody has would only be a leak. */
	signal(SIGPIPE, SIG_IGN);
	printf(invocation->json ? "{\"handle\":\"%016" PRIx64 "\"}\n" : "%016" PRIx64 "\n",
	       object.handle);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return 0;
	r = fail_system("cannot write the handle");
	slabd_revoke(cache, object.handle);
	return r;
}

static int handle_operand(const struct invocation *invocation, slabd_handle *ret)
{
	const char *text = text_trim(invocation->operands[1]);

	if (id_parse(text + (strncasecmp(text, "0x", 2) == 0 ? 2 : 0), ret))
		return 0;
	return fail(EINVAL, "\"%.40s\" is not a handle, which is 16 hex digits", text);
}

static int get(const struct invocation *invocation, slabd_cache *cache)
{
	struct slabd_object object;
	slabd_handle handle;
	int r = handle_operand(invocation, &handle);

	if (r == 0)
		r = from_library(slabd_borrow(cache, handle, &object));
	if (r < 0)
		return r;
	if (!invocation->json) {
		fwrite(object.data, 1, object.size, stdout);
		return output_flush();
	}
	putchar('{');
	output_as_json(&object);
	return output_flush();
}

static int rm(const struct invocation *invocation, slabd_cache *cache)
{
	slabd_handle handle;
	int r = handle_operand(invocation, &handle) ?: from_library(slabd_revoke(cache, handle));

	if (r == 0 && invocation->json)
		puts("{}");
	return r;
}

int verb_put(const struct invocation *invocation)
{
	return with_cache(invocation, put);
}

int verb_get(const struct invocation *invocation)
{
	return with_cache(invocation, get);
}

int verb_rm(const struct invocation *invocation)
{
	return with_cache(invocation, rm);
}
