/* A queue's options. table.h lists them. */
#pragma once

#include "proto/options/options.h"

struct queue_options {
	uint64_t given;
	QUEUE_OPTIONS(OPTION_MEMBER, OPTION_MEMBER)
};

#define QUEUE_OPTION_COUNT (sizeof(struct queue_options) / sizeof(uint64_t) - 1)
extern const struct option_table queue_option_table;

/* Fills in the defaults, and checks that the options fit together. */
int queue_options_complete(struct queue_options *options);

#define FAILED_SUFFIX "/failed"
/* With a queue's ID, it names that queue, which need have no other name. */
#define REPLY_PREFIX "reply/"

/* Gives the queue's own name, which is still to be checked. Returns whether it had FAILED_SUFFIX.
 */
bool queue_name_split(const char *name, char ret[NAME_SIZE + 1]);
/* The ID in a name that has REPLY_PREFIX, or 0. */
uint64_t queue_name_id(const char *name);
