/* slabctl list. */
#include <string.h>

#include "client/cli/table.h"
#include "client/cli/verbs.h"

#define NARROW_COLUMNS 8

static const struct column columns[] = {
	{ "NAME", "name", CELL_TEXT },
	{ "ACTIVE", "active_objects", CELL_COUNT },
	{ "TOTAL", "total_objects", CELL_COUNT },
	{ "PEAK", "peak_objects", CELL_COUNT },
	{ "LIMIT", "limit", CELL_LIMIT },
	{ "SIZE", "object_size", CELL_SIZE },
	{ "SLABS", "slabs", CELL_COUNT },
	{ "RESIDENT", "resident_bytes", CELL_SIZE },
	{ "FULL", "full_slabs", CELL_COUNT },
	{ "PARTIAL", "partial_slabs", CELL_COUNT },
	{ "EMPTY", "empty_slabs", CELL_COUNT },
	{ "WASTED", "wasted_bytes", CELL_SIZE },
	{ "GROWS", "grows", CELL_COUNT },
	{ "REAPS", "reaps", CELL_COUNT },
	{ "RECLAIMS", "reclaims", CELL_COUNT },
	{ "EXPIRIES", "expiries", CELL_COUNT },
	{ "FAILED", "failed_acquires", CELL_COUNT },
	{ "NEXT-REAP", "next_reap_ms", CELL_DURATION },
	{ 0 },
};

int verb_list(const struct invocation *invocation)
{
	struct column narrow[NARROW_COLUMNS + 1] = { 0 };
	json_auto_t *reply = NULL;
	int r = ask(invocation, "io.slabd.ListCaches", json_object(), &reply);
	json_t *caches = json_object_get(reply, "caches"), *upgrade;
	size_t position;

	if (r == 0)
		r = table_sort(columns, caches, invocation->sort ?: "name");
	if (r < 0)
		return r;
	if (invocation->json)
		return print_json(reply);
	memcpy(narrow, columns, NARROW_COLUMNS * sizeof(*columns));
	table_print(invocation->wide ? columns : narrow, caches);
	r = output_flush();
	json_array_foreach(json_object_get(reply, "upgrades"), position, upgrade)
		fprintf(stderr, "slabctl: %s\n", field_string(upgrade, "message"));
	return r;
}
