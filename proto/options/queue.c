#include "proto/options/queue.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/options/rows.h"
#include "proto/util/error.h"
#include "proto/util/parse.h"

#define ROWS_OF struct queue_options

static const struct option_spec specs[] = { QUEUE_OPTIONS(NUMBER_SPEC, SWITCH_SPEC) };

const struct option_table queue_option_table = { .subject = "queue",
						 .specs = specs,
						 .count = ARRAY_SIZE(specs) };

int queue_options_complete(struct queue_options *options)
{
	for_each_option_in(spec, &queue_option_table)
		option_default(options, spec, spec->default_value);

	if (options->broadcast && options->max_deliveries > 1)
		return fail(
			EINVAL,
			"max_deliveries is for a work queue; on a broadcast queue, use retain to serve a subscriber that restarts");
	if (options->broadcast && options->keep_failed)
		return fail(EINVAL,
			    "keep_failed is for a work queue; a broadcast's messages cannot fail");
	if (options->retain && !options->broadcast)
		return fail(
			EINVAL,
			"retain is for a broadcast queue; a work queue keeps every message until it is received");
	if (options->retain > options->depth)
		return fail(EINVAL, "retain (%" PRIu64 ") is above depth (%" PRIu64 ")",
			    options->retain, options->depth);
	return 0;
}

bool queue_name_split(const char *name, char ret[NAME_SIZE + 1])
{
	const char *slash = name ? strrchr(name, '/') : NULL;
	const bool is_failed = slash && strcmp(slash, FAILED_SUFFIX) == 0;

	snprintf(ret, NAME_SIZE + 1, "%.*s",
		 is_failed ? (int)MIN(slash - name, NAME_SIZE) : NAME_SIZE, name ?: "");
	return is_failed;
}

uint64_t queue_name_id(const char *name)
{
	uint64_t id;

	return strncmp(name, REPLY_PREFIX, strlen(REPLY_PREFIX)) == 0 &&
			       id_parse(name + strlen(REPLY_PREFIX), &id)
		       ? id
		       : 0;
}
