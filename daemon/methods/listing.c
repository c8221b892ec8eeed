#include "daemon/methods/listing.h"

#include <event2/buffer.h>

void listing_add(struct listing *listing, json_t *item)
{
	AUTO_FREE char *text = item ? wire_encode(item) : NULL;
	const char *comma = listing->text ? "," : "";

	json_decref(item);
	if (!listing->text)
		listing->text = evbuffer_new();
	if (!text || !listing->text || evbuffer_add_printf(listing->text, "%s%s", comma, text) < 0)
		listing->out_of_memory = true;
}

void listing_reply(struct listing *listing, struct request *request, const char *format,
		   json_t *others)
{
	const char *items = listing->text ? (char *)evbuffer_pullup(listing->text, -1) : "";
	const int length = listing->text ? (int)evbuffer_get_length(listing->text) : 0;
	AUTO_FREE char *other_fields =
		others ? json_dumps(others, JSON_COMPACT | JSON_EMBED) : NULL;
	char whole_format[64], *text;

	snprintf(whole_format, sizeof(whole_format), "{\"parameters\":{%s%s%%s}}", format,
		 others ? "," : "");
	if (listing->out_of_memory || !items || (others && !other_fields) ||
	    asprintf(&text, whole_format, length, items, other_fields ?: "") < 0)
		request_fail(request, FAILURE_OF(fail_memory()));
	else
		request_reply_text(request, text);
	json_decref(others);
}

void listing_free(struct listing *listing)
{
	if (listing->text)
		evbuffer_free(listing->text);
}

int counts_add(json_t *object, const struct count_field *fields, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (json_object_set_new(object, fields[i].name, count_to_json(fields[i].value)) < 0)
			return fail_memory();
	return 0;
}
