/* Who has a cache's objects, and whether it is sound. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/table.h"
#include "client/cli/verbs.h"
#include "proto/shm/cache/debug.h"

const struct column holder_columns[] = {
	{ "PID", "pid", CELL_COUNT },
	{ "PROCESS", "process", CELL_TEXT },
	{ "USER", "uid", CELL_USER },
	{ "HELD", "held", CELL_COUNT },
	{ "BORROWED", "borrowed", CELL_COUNT },
	{ "UNTAKEN", "untaken", CELL_COUNT },
	{ "PUBLISHED", "published", CELL_COUNT },
	{ "OLDEST", "oldest_ms", CELL_AGE },
	{ "LEASED", "leased", CELL_COUNT },
	{ "DEADLINE", "deadline_ms", CELL_DURATION },
	{ 0 },
};

static const struct column object_columns[] = {
	{ "HANDLE", "handle", CELL_TEXT },
	{ "STATE", "state", CELL_TEXT },
	{ "AGE", "age_ms", CELL_AGE },
	{ "PID", "pid", CELL_COUNT },
	{ "PROCESS", "process", CELL_TEXT },
	{ "ACQUIRED BY", "acquired_by", CELL_TRACK },
	{ "LAST RELEASED BY", "released_by", CELL_TRACK },
	{ "QUEUE", "queue", CELL_TEXT },
	{ "SEQUENCE", "sequence", CELL_COUNT },
	{ 0 },
};

/* What waits in a queue is nobody's, so the table of holders leaves it out. */
static int print_queued(const struct invocation *invocation)
{
	json_auto_t *queues = NULL;
	int r = queues_ask(invocation, invocation->operands[0], &queues);

	if (r < 0)
		return r;
	putchar('\n');
	queues_print(queues);
	return 0;
}

int verb_holders(const struct invocation *invocation)
{
	json_t *parameters = cache_parameters(invocation);
	json_auto_t *reply = NULL;
	int r;

	json_object_set_new(parameters, "older_than_ms", count_to_json(invocation->older_than_ms));
	r = ask(invocation, "io.slabd.ListHolders", parameters, &reply);
	if (r == 0)
		r = table_sort(holder_columns, json_object_get(reply, "holders"),
			       invocation->sort ?: "held");
	if (r == 0)
		r = table_sort(object_columns, json_object_get(reply, "objects"), "age");
	if (r < 0)
		return r;
	if (invocation->json)
		return print_json(reply);

	table_print(holder_columns, json_object_get(reply, "holders"));
	if (json_array_size(json_object_get(reply, "objects"))) {
		putchar('\n');
		table_print(object_columns, json_object_get(reply, "objects"));
	}
	if (field_integer(reply, "omitted"))
		printf("and %" PRId64 " more\n", field_integer(reply, "omitted"));
	return field_integer(reply, "queued") ? print_queued(invocation) : 0;
}

static void print_problem(const char *cache, const json_t *problem)
{
	const struct column suspect = { "", "suspect", CELL_TRACK };
	const bool overrun =
		strcmp(field_string(problem, "kind"), misuse_name(MISUSE_OVERRUN)) == 0;
	const char *queue = field_string(problem, "queue");

	printf("cache \"%s\", %s %s: %s", cache, queue ? "queue" : "object",
	       queue ?: field_string(problem, "handle"), field_string(problem, "kind"));
	if (json_object_get(problem, "offset"))
		printf(" at offset %" PRId64 "; %s by %s; found %s ago",
		       field_integer(problem, "offset"),
		       misuse_suspect(overrun ? MISUSE_OVERRUN : MISUSE_WRITE_AFTER_RELEASE),
		       cell_label(&suspect, problem).text,
		       duration_label(field_integer(problem, "age_ms")).text);
	putchar('\n');
}

/* The daemon never reads an object's bytes, so we attach, and what we find is recorded for it. */
static int check_bytes(const struct invocation *invocation)
{
	slabd_cache *cache;
	int r = from_library(slabd_cache_open(invocation->daemon, invocation->operands[0], &cache));

	if (r < 0)
		return r;
	slabd_cache_verify(cache);
	slabd_cache_close(cache);
	return 0;
}

int verb_verify(const struct invocation *invocation)
{
	const char *name = invocation->operands[0];
	json_auto_t *reply = NULL;
	json_t *problems, *problem;
	size_t count;
	int r = check_bytes(invocation);

	if (r == 0)
		r = ask(invocation, "io.slabd.Verify",
			json_pack("{ss sb}", "name", name, "clear", invocation->clear), &reply);
	if (r < 0)
		return r;
	problems = json_object_get(reply, "problems");
	if (invocation->json)
		print_json(reply);
	else if (!json_array_size(problems))
		printf("cache \"%s\" is sound%s\n", name,
		       field_is_true(reply, "checks_bytes")
			       ? ""
			       : "; without --poison or --red-zone, that says nothing of its objects' bytes");
	else
		json_array_foreach(problems, count, problem)
			print_problem(name, problem);
	if (!invocation->json && field_integer(reply, "misuses") > MISUSES_KEPT)
		printf("%" PRId64 " misuses have been found in all; the last %d are kept\n",
		       field_integer(reply, "misuses"), MISUSES_KEPT);
	fflush(stdout);
	count = json_array_size(problems);
	return count ? fail(EUCLEAN, "cache \"%s\" has %zu problem%s", name, count,
			    count == 1 ? "" : "s")
		     : 0;
}
