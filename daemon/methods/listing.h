/*
 * A long reply, put together as text an item at a time. To encode thousands at once would stall the
 * loop.
 */
#pragma once

#include "daemon/varlink/request.h"

/* It starts as zeros. */
struct listing {
	struct evbuffer *text;
	bool out_of_memory;
};

/* Takes the item. NULL stands for a failed allocation, which the reply then reports. */
void listing_add(struct listing *listing, json_t *item);
/* `format` is a field of the reply, with "%.*s" where the items go. Takes `others`, an object or
 * NULL. */
void listing_reply(struct listing *listing, struct request *request, const char *format,
		   json_t *others);
void listing_free(struct listing *listing);

struct count_field {
	const char *name;
	uint64_t value;
};

int counts_add(json_t *object, const struct count_field *fields, size_t count);
