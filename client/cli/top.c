/* A live view of the caches, and of one cache's holders. */
#include <ncurses.h>
#include <string.h>

#include "client/cli/sampler.h"
#include "client/cli/verbs.h"

#define INTERVAL_MS 1000
#define TIMEOUT_MS 1000
#define BAR_CELLS 10
#define FIRST_ROW 3
#define ESCAPE 27

static const struct column columns[] = {
	{ "NAME", "name", CELL_TEXT },
	{ "ACTIVE", "active_objects", CELL_COUNT },
	{ "TOTAL", "total_objects", CELL_COUNT },
	{ "USE", "bar", CELL_TEXT },
	{ "RESIDENT", "resident_bytes", CELL_SIZE },
	{ "ACQ/S", "acquires_per_second", CELL_COUNT },
	{ "HISTORY", "sparkline", CELL_TEXT },
	{ 0 },
};

/* The key that sorts by each column. */
static const char sort_keys[] = "nat ms";

struct top {
	const struct invocation *invocation;
	struct sampler sampler;
	const struct column *sort;
	char selected[NAME_SIZE]; /* by name, so that it stays put when rows move */
	bool showing_holders;
	json_t *holders;
	int first_holder;
	bool showing_queues;
	int first_queue;
	char trouble[ERROR_SIZE];
};

static void add_pictures(json_t *cache)
{
	static const char levels[] = "_.:-=+*#";
	const uint64_t total = field_integer(cache, "total_objects");
	const int filled =
		total ? (int)divide_up(field_integer(cache, "active_objects") * BAR_CELLS, total)
		      : 0;
	const json_t *history = json_object_get(cache, "history"), *rate;
	char sparkline[HISTORY_SAMPLES + 1] = "";
	uint64_t highest = 1;
	size_t i;

	json_array_foreach(history, i, rate)
		highest = MAX(highest, (uint64_t)json_integer_value(rate));
	json_array_foreach(history, i, rate)
		sparkline[i] =
			levels[divide_up(json_integer_value(rate) * (strlen(levels) - 1), highest)];
	json_object_set_new(cache, "sparkline", json_string(sparkline));
	json_object_set_new(cache, "bar",
			    json_sprintf("[%-*.*s]", BAR_CELLS, filled, "||||||||||"));
}

static void load_holders(struct top *top)
{
	json_auto_t *reply = NULL;

	if (ask(top->invocation, "io.slabd.ListHolders", json_pack("{ss}", "name", top->selected),
		&reply) < 0)
		snprintf(top->trouble, sizeof(top->trouble), "%s", error_last());
	json_decref(top->holders);
	top->holders = json_incref(json_object_get(reply, "holders"));
	table_sort(holder_columns, top->holders, "held");
}

static void load(struct top *top)
{
	const int r = sampler_update(&top->sampler, top->invocation);
	json_t *cache;
	size_t position;

	snprintf(top->trouble, sizeof(top->trouble), "%s%s",
		 r < 0 ? "waiting for the daemon: " : "", r < 0 ? error_last() : "");
	json_array_foreach(top->sampler.caches, position, cache)
		add_pictures(cache);
	if (r == 0 && top->showing_holders)
		load_holders(top);
}

/* Moves the selection by so many rows, and returns its row. */
static int select_by(struct top *top, int rows)
{
	const json_t *caches = top->sampler.caches, *cache;
	size_t position;
	int row = 0;

	json_array_foreach(caches, position, cache)
		if (strcmp(field_string(cache, "name"), top->selected) == 0)
			row = (int)position;
	row = MAX(0, MIN(row + rows, (int)json_array_size(caches) - 1));
	if (json_array_size(caches))
		snprintf(top->selected, NAME_SIZE, "%s",
			 field_string(json_array_get(caches, row), "name"));
	return row;
}

static void draw_line(int line, attr_t attributes, const char *text)
{
	attrset(attributes);
	mvaddnstr(line, 0, text, COLS);
}

static void draw_table(const struct column *table, const json_t *rows, int first, int selected)
{
	struct table_layout layout = table_measure(table, rows);

	draw_line(FIRST_ROW - 1, A_BOLD, table_row(&layout, NULL));
	for (int row = first;
	     row < (int)json_array_size(rows) && FIRST_ROW + row - first < LINES - 1; row++)
		draw_line(FIRST_ROW + row - first, row == selected ? A_REVERSE : A_NORMAL,
			  table_row(&layout, json_array_get(rows, row)));
}

static void draw(struct top *top)
{
	char title[128];
	int selected;

	erase();
	if (top->showing_queues) {
		snprintf(title, sizeof(title), "Queues: %zu, the fullest first",
			 json_array_size(top->sampler.queues));
		table_sort(queue_columns, top->sampler.queues, "waiting");
		top->first_queue = MAX(
			0, MIN(top->first_queue, (int)json_array_size(top->sampler.queues) - 1));
		draw_table(queue_columns, top->sampler.queues, top->first_queue, -1);
	} else if (top->showing_holders) {
		snprintf(title, sizeof(title), "Holders of %s", top->selected);
		top->first_holder =
			MAX(0, MIN(top->first_holder, (int)json_array_size(top->holders) - 1));
		draw_table(holder_columns, top->holders, top->first_holder, -1);
	} else {
		snprintf(title, sizeof(title), "Caches: %zu, sorted by %s",
			 json_array_size(top->sampler.caches), top->sort->title);
		table_sort(columns, top->sampler.caches, top->sort->title);
		selected = select_by(top, 0);
		draw_table(columns, top->sampler.caches, MAX(0, selected - (LINES - FIRST_ROW - 2)),
			   selected);
	}
	draw_line(0, A_BOLD, title);
	draw_line(1, A_NORMAL, top->trouble);
	draw_line(
		LINES - 1, A_DIM,
		top->showing_holders || top->showing_queues
			? "Esc back   q quit"
			: "Enter holders   Tab queues   sort: [n]ame [a]ctive [t]otal [m]emory [s]peed   q quit");
	refresh();
}

static void on_key(struct top *top, int key)
{
	const char *sort_key = key > ' ' && key <= '~' ? strchr(sort_keys, key) : NULL;
	const int rows = (key == KEY_DOWN || key == 'j') - (key == KEY_UP || key == 'k') +
			 ((key == KEY_NPAGE) - (key == KEY_PPAGE)) * (LINES - FIRST_ROW - 1);

	if (sort_key)
		top->sort = &columns[sort_key - sort_keys];
	if (top->showing_queues || key == '\t') {
		top->first_queue += rows;
		top->showing_queues =
			key == '\t' ? !top->showing_queues : key != ESCAPE && key != KEY_LEFT;
	} else if (top->showing_holders) {
		top->first_holder += rows;
		top->showing_holders = key != ESCAPE && key != KEY_LEFT && key != '\n';
	} else if ((key == '\n' || key == KEY_RIGHT) && *top->selected) {
		top->showing_holders = true;
		top->first_holder = 0;
		load_holders(top);
	} else {
		select_by(top, rows);
	}
}

static int run_screen(struct top *top)
{
	SCREEN *screen =
		isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? newterm(NULL, stdout, stdin) : NULL;
	int64_t due_ms = 0;

	if (!screen)
		return fail(
			ENOTTY,
			"top needs a terminal that TERM describes; try \"list\", or \"top --json\"");
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	set_escdelay(50);
	for (int key = ERR; key != 'q' && isatty(STDIN_FILENO); key = getch()) {
		int64_t left_ms;

		on_key(top, key);
		if (now_ms() >= due_ms) {
			load(top);
			due_ms = now_ms() + INTERVAL_MS;
		}
		draw(top);
		left_ms = due_ms - now_ms();
		timeout((int)MAX(left_ms, 1));
	}
	endwin();
	delscreen(screen);
	return 0;
}

static int run_stream(struct top *top)
{
	for (;; usleep(INTERVAL_MS * 1000)) {
		json_auto_t *sample = NULL;

		if (sampler_update(&top->sampler, top->invocation) < 0) {
			fprintf(stderr, "slabctl: %s\n", error_last());
			continue;
		}
		sample = json_pack("{sO sO}", "caches", top->sampler.caches, "queues",
				   top->sampler.queues);
		print_json(sample);
		if (fflush(stdout) == EOF)
			return 0;
	}
}

int verb_top(const struct invocation *invocation)
{
	struct top top = { .invocation = invocation, .sort = columns };
	int r;

	/* Keys go unread during a request. */
	if (!invocation->timeout_ms)
		slabd_set_timeout(invocation->daemon, TIMEOUT_MS);
	r = invocation->json ? run_stream(&top) : run_screen(&top);
	json_decref(top.sampler.caches);
	json_decref(top.sampler.queues);
	json_decref(top.holders);
	return r;
}
