/* Values as people type and read them, on a command line or in a config file. */
#pragma once

#include <string.h>

#include "proto/util/base.h"

#define NEVER UINT64_MAX

enum value_kind {
	VALUE_SIZE,
	VALUE_COUNT,
	VALUE_DURATION, /* milliseconds, or NEVER */
	VALUE_USER,
	VALUE_GROUP,
	VALUE_MODE,
	VALUE_SWITCH,
};

/* Takes off space, and then a pair of quotes, in place. */
char *text_trim(char *text);
/* "reap-interval", "Reap_Interval" and "ReapInterval" are one key. */
bool key_matches(const char *typed, const char *known);

int value_parse(enum value_kind kind, const char *text, uint64_t *ret);

/* Returned by value, so that several can be arguments of one printf(). */
struct label {
	char text[160];
};

struct label size_label(uint64_t bytes);
struct label duration_label(uint64_t ms);

/* A handle, a peer or an ID: exactly 16 hex digits. */
static inline bool id_parse(const char *text, uint64_t *ret)
{
	if (!text || strspn(text, "0123456789abcdefABCDEF") != 16 || text[16])
		return false;
	*ret = strtoull(text, NULL, 16);
	return true;
}
