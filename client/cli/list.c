#include "client/cli/slabctl.h"
#include "client/cli/table.h"

static const struct column columns[] = {
	{ "NAME", "name", CELL_TEXT },
	{ "ACTIVE", "active_objects", CELL_COUNT },
	{ "TOTAL", "total_objects", CELL_COUNT },
	{ "PEAK", "peak_objects", CELL_COUNT },
	{ "LIMIT", "limit", CELL_COUNT },
	{ "SIZE", "object_size", CELL_SIZE },
	{ "SLABS", "slabs", CELL_COUNT },
	{ "RESIDENT", "resident_bytes", CELL_SIZE },
	{ 0 },
};

int verb_list(const struct invocation *invocation)
{
	json_auto_t *reply = NULL;
	int r = ask(invocation, "io.slabd.ListCaches", json_object(), &reply);
	json_t *caches = json_object_get(reply, "caches");

	r = r ?: table_sort(columns, caches, invocation->sort ?: "name");
	if (r < 0)
		return r;
	if (invocation->json)
		return print_json(reply);
	table_print(columns, caches);
	return 0;
}
