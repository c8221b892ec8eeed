/* slabctl show. */
#include <stdio.h>
#include <string.h>

#include "client/cli/table.h"
#include "client/cli/verbs.h"
#include "proto/varlink/options.h"

#define MAP_WIDTH 64

/* A title without a field begins a line. */
static const struct column lines[] = {
	{ "Objects" },
	{ "active", "active_objects", CELL_COUNT },
	{ "total", "total_objects", CELL_COUNT },
	{ "peak", "peak_objects", CELL_COUNT },
	{ "limit", "limit", CELL_COUNT },
	{ "reserve", "reserve", CELL_COUNT },
	{ "prewarm", "prewarm", CELL_COUNT },
	{ "Each" },
	{ "size", "object_size", CELL_SIZE },
	{ "smallest", "min_object_size", CELL_SIZE },
	{ "padded", "padded_size", CELL_SIZE },
	{ "align", "align", CELL_SIZE },
	{ "prototype", "prototype_size", CELL_SIZE },
	{ "zeroed", "zero", CELL_SWITCH },
	{ "Slabs" },
	{ "full", "full_slabs", CELL_COUNT },
	{ "partial", "partial_slabs", CELL_COUNT },
	{ "empty", "empty_slabs", CELL_COUNT },
	{ "size", "slab_size", CELL_SIZE },
	{ "objects each", "objects_per_slab", CELL_COUNT },
	{ "Memory" },
	{ "resident", "resident_bytes", CELL_SIZE },
	{ "wasted", "wasted_bytes", CELL_SIZE },
	{ "limit", "limit_bytes", CELL_SIZE },
	{ "next reap in", "next_reap_ms", CELL_DURATION },
	{ "never reaped", "no_reap", CELL_SWITCH },
	{ "Hand-off" },
	{ "readers at most", "max_readers", CELL_COUNT },
	{ "offers expire after", "offer_timeout_ms", CELL_DURATION },
	{ "Access" },
	{ "owner", "owner", CELL_USER },
	{ "group", "group", CELL_GROUP },
	{ "mode", "mode", CELL_TEXT },
	{ "attachments", "attachments", CELL_COUNT },
	{ "temporary", "temporary", CELL_SWITCH },
	{ "Debug" },
	{ "poison", "poison", CELL_SWITCH },
	{ "red zone", "red_zone", CELL_SWITCH },
	{ "tracking", "track", CELL_SWITCH },
	{ "misuses found", "misuses", CELL_COUNT },
	{ "So far" },
	{ "acquires", "acquires", CELL_COUNT },
	{ "failed", "failed_acquires", CELL_COUNT },
	{ "grows", "grows", CELL_COUNT },
	{ "reaps", "reaps", CELL_COUNT },
	{ "reclaims", "reclaims", CELL_COUNT },
	{ "expiries", "expiries", CELL_COUNT },
	{ "Slow" },
	{ "refills", "refills", CELL_COUNT },
	{ "scans", "scans", CELL_COUNT },
	{ "declined growths", "declined_growths", CELL_COUNT },
	{ "yields", "yields", CELL_COUNT },
	{ 0 },
};

static bool has_line(const struct option_spec *spec)
{
	for (const struct column *item = lines; item->title; item++)
		if (item->field && strcmp(item->field, spec->field) == 0)
			return true;
	return false;
}

/* An option needs no place in `lines` to be shown. */
static void print_other_options(const json_t *cache)
{
	struct options options;

	if (options_from_json(&options, cache) < 0)
		return;
	for_each_option(spec)
		if (option_is_given(&options, spec) && !has_line(spec))
			printf("  %-10s%s %s\n", "Option", spec->field,
			       option_label(spec, option_get(&options, spec)).text);
}

/* These two are 0 for a cache that does not have them. */
static bool is_left_out(const struct column *item, const json_t *cache)
{
	return (strcmp(item->field, "min_object_size") == 0 ||
		strcmp(item->field, "limit_bytes") == 0) &&
	       !field_integer(cache, item->field);
}

static const struct column class_columns[] = {
	{ "CLASS", "size", CELL_SIZE },
	{ "ACTIVE", "active_objects", CELL_COUNT },
	{ "TOTAL", "total_objects", CELL_COUNT },
	{ "PER-SLAB", "objects_per_slab", CELL_COUNT },
	{ "SLAB", "slab_size", CELL_SIZE },
	{ "SLABS", "slabs", CELL_COUNT },
	{ "USED", "used_bytes", CELL_SIZE },
	{ "WASTED", "wasted_bytes", CELL_SIZE },
	{ 0 },
};

static void print_classes(const json_t *classes)
{
	json_auto_t *in_use = json_array();
	size_t position;
	json_t *class;

	json_array_foreach(classes, position, class)
		if (field_integer(class, "slabs"))
			json_array_append(in_use, class);
	printf("  %-10s%zu, of which %zu have slabs\n", "Classes", json_array_size(classes),
	       json_array_size(in_use));
	if (json_array_size(in_use)) {
		putchar('\n');
		table_print(class_columns, in_use);
	}
}

static void print_lines(const json_t *cache)
{
	for (const struct column *item = lines; item->title; item++) {
		if (item->field && is_left_out(item, cache))
			continue;
		if (item->field)
			printf("%s%s %s", item[-1].field ? ", " : "", item->title,
			       cell_label(item, cache).text);
		else
			printf("\n  %-10s", item->title);
	}
	putchar('\n');
}

static int map_symbol(int percent)
{
	if (percent <= 0)
		return percent ? '_' : '.';
	return percent == 100 ? '#' : '0' + MAX(percent / 10, 1);
}

static void print_map(const json_t *cache)
{
	const json_t *cells = json_object_get(cache, "occupancy"), *cell;
	const int64_t slabs = field_integer(cache, "slabs_per_cell");
	size_t position;

	if (!json_array_size(cells))
		return;
	printf("  Map       %lld slab%s a cell: # full, 1-9 tenths in use, . empty, _ absent",
	       (long long)slabs, slabs == 1 ? "" : "s");
	json_array_foreach(cells, position, cell) {
		const int percent = (int)json_integer_value(cell);

		printf("%s%s%c%s", position % MAP_WIDTH ? "" : "\n            ",
		       style_for_use(percent), map_symbol(percent), style_plain());
	}
	putchar('\n');
}

int verb_show(const struct invocation *invocation)
{
	json_auto_t *reply = NULL;
	json_t *parameters = cache_parameters(invocation);
	int r;

	json_object_set_new(parameters, "map", json_true());
	r = ask(invocation, "io.slabd.GetCache", parameters, &reply);
	if (r < 0)
		return r;
	if (invocation->json)
		return print_json(reply);
	printf("%s%s%s", style_bold(), invocation->operands[0], style_plain());
	print_lines(json_object_get(reply, "cache"));
	print_other_options(json_object_get(reply, "cache"));
	print_map(json_object_get(reply, "cache"));
	if (json_object_get(json_object_get(reply, "cache"), "classes"))
		print_classes(json_object_get(json_object_get(reply, "cache"), "classes"));
	return 0;
}
