/* The command line, and the help that describes it. */
#pragma once

#include "client/cli/invocation.h"

enum {
	TAKES_OPTIONS = 1 << 0,
	TAKES_FORCE = 1 << 1,
	TAKES_SORT = 1 << 2,
	TAKES_CHANGES = 1 << 3,
	TAKES_AGE = 1 << 4,
	TAKES_WIDE = 1 << 5,
	TAKES_CLEAR = 1 << 6,
	TAKES_QUEUE_OPTIONS = 1 << 7,
	TAKES_DROP = 1 << 8,
	TAKES_META = 1 << 9,
};

struct verb {
	const char *name;
	const char *operands;
	int operands_min, operands_max;
	unsigned takes;
	int (*run)(const struct invocation *invocation);
	const char *summary;
	const char *example;
};

/* `verbs` ends with an empty entry. Exits on a usage error, and after --help or --version. */
const struct verb *parse_arguments(const struct verb *verbs, int argc, char **argv,
				   struct invocation *ret);
