/* One run of slabctl: its parsed command line, and what every verb does with it. */
#pragma once

#include <slabd.h>

#include "proto/options/queue.h"
#include "proto/util/error.h"
#include "proto/varlink/wire.h"

struct invocation {
	slabd *daemon;
	const char *socket_path;
	uint64_t timeout_ms;
	char **operands;
	int operand_count;
	struct options options;
	struct queue_options queue_options;
	bool drop_oldest;
	bool json;
	bool force;
	bool wide;
	bool clear;
	const char *sort;
	const char *meta;
	uint64_t older_than_ms;
};

/* Turns the library's last error into ours. */
int from_library(int result);
/* Takes the parameters. `ret` may be NULL. */
int ask(const struct invocation *invocation, const char *method, json_t *parameters, json_t **ret);
/* {"name": the first operand}, checked; or NULL and an error. */
json_t *cache_parameters(const struct invocation *invocation);
int print_json(const json_t *value);
int output_flush(void);
