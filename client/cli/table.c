#include "client/cli/table.h"

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "proto/error.h"
#include "proto/wire.h"

bool colour_is_wanted(void)
{
	const char *no_colour = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(no_colour && *no_colour) &&
	       !(terminal && strcmp(terminal, "dumb") == 0);
}

const char *style_bold(void)
{
	return colour_is_wanted() ? "\033[1m" : "";
}

const char *style_plain(void)
{
	return colour_is_wanted() ? "\033[0m" : "";
}

static const char *id_name(enum cell_kind kind, uint32_t id)
{
	const struct passwd *user = kind == CELL_USER ? getpwuid(id) : NULL;
	const struct group *group = kind == CELL_GROUP ? getgrgid(id) : NULL;

	return user ? user->pw_name : group ? group->gr_name : NULL;
}

struct label cell_label(const struct column *column, const json_t *row)
{
	const json_t *value = json_object_get(row, column->field);
	const uint64_t number = json_integer_value(value);
	const char *text = json_string_value(value) ?: id_name(column->kind, number);
	struct label label;

	if (!value)
		return (struct label){ "-" };
	if (column->kind == CELL_SIZE)
		return size_label(number);
	if (column->kind == CELL_DURATION)
		return duration_label(number);
	if (column->kind == CELL_SWITCH)
		text = json_is_true(value) ? "yes" : "no";

	if (text)
		text_escape(label.text, sizeof(label.text), *text ? text : "-");
	else
		snprintf(label.text, sizeof(label.text), "%" PRIu64, number);
	return label;
}

struct sort_entry {
	json_t *row;
	size_t position;
};

static int compare_entries(const void *left, const void *right, void *context)
{
	const struct sort_entry *a = left, *b = right;
	const struct column *column = context;
	const int64_t x = field_integer(a->row, column->field),
		      y = field_integer(b->row, column->field);
	int order = (x < y) - (x > y);

	if (column->kind == CELL_TEXT)
		order = strcmp(field_string(a->row, column->field) ?: "",
			       field_string(b->row, column->field) ?: "");
	return order ?: (a->position > b->position) - (a->position < b->position);
}

static int refuse_title(const struct column *columns, const char *title)
{
	error_set("there is no column \"%.40s\"; choose from", title);
	for (; columns->title; columns++)
		error_set("%s %s", error_last(), columns->title);
	return -EINVAL;
}

int table_sort(const struct column *columns, json_t *rows, const char *title)
{
	const size_t count = json_array_size(rows);
	const struct column *column = columns;
	struct sort_entry *entries;

	while (column->title && strcasecmp(column->title, title) != 0 &&
	       strcasecmp(column->field, title) != 0)
		column++;
	if (!column->title)
		return refuse_title(columns, title);
	entries = calloc(count + 1, sizeof(*entries));
	if (!entries)
		return fail_memory();

	for (size_t i = 0; i < count; i++)
		entries[i] = (struct sort_entry){ json_incref(json_array_get(rows, i)), i };
	qsort_r(entries, count, sizeof(*entries), compare_entries, (void *)column);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(rows, i, entries[i].row);
	free(entries);
	return 0;
}

/* A NULL row is the titles. */
static void print_row(const struct column *columns, const int *widths, const json_t *row)
{
	for (int i = 0; columns[i].title; i++) {
		const bool text = columns[i].kind == CELL_TEXT || columns[i].kind == CELL_USER;
		const int width = !text ? widths[i] : columns[i + 1].title ? -widths[i] : 0;

		printf("%s%*s", i ? "  " : "", width,
		       row ? cell_label(&columns[i], row).text : columns[i].title);
	}
}

void table_print(const struct column *columns, const json_t *rows)
{
	int widths[COLUMNS_MAX] = { 0 };
	const json_t *row;
	size_t position;

	for (int i = 0; columns[i].title; i++) {
		widths[i] = (int)strlen(columns[i].title);
		json_array_foreach(rows, position, row) {
			const int width = (int)strlen(cell_label(&columns[i], row).text);

			widths[i] = MAX(widths[i], width);
		}
	}
	fputs(style_bold(), stdout);
	print_row(columns, widths, NULL);
	puts(style_plain());
	json_array_foreach(rows, position, row) {
		print_row(columns, widths, row);
		putchar('\n');
	}
}
