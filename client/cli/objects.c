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

static int refuse_oversized(const char *cache, FILE *input, uint64_t object_size)
{
	uint64_t size = object_size + 1;
	char discarded[BUFSIZ];
	struct stat status = { 0 };

	if (fstat(fileno(input), &status) == 0 && (uint64_t)status.st_size > object_size)
		size = status.st_size;
	else
		while (size - object_size < COUNTED_MAX && !feof(input) && !ferror(input))
			size += fread(discarded, 1, sizeof(discarded), input);
	return fail(EFBIG,
		    "the input has %s%" PRIu64
		    " bytes, but an object of cache \"%s\" holds %" PRIu64,
		    feof(input) || size == (uint64_t)status.st_size ? "" : "over ", size, cache,
		    object_size);
}

static int put(const struct invocation *invocation, slabd_cache *cache)
{
	const char *path = invocation->operand_count > 1 ? invocation->operands[1] : "-";
	struct slabd_object object;
	int r;

	if (strcmp(path, "-") != 0 && !freopen(path, "re", stdin))
		return fail_system("cannot open %s", path);
	r = input_to_object(cache, true, false, &object);
	if (r < 0 && ferror(stdin))
		return fail_system("cannot read %s", path);
	if (r < 0)
		return r;
	if (!feof(stdin) && getchar() != EOF)
		return refuse_oversized(invocation->operands[0], stdin, object.size);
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
	printf("{\"size\":%zu,\"hex\":\"", object.size);
	for (size_t i = 0; i < object.size; i++)
		printf("%02x", ((const unsigned char *)object.data)[i]);
	puts("\"}");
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
