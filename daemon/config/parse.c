#include "daemon/config/parse.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <ini.h>
#include <libgen.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/core/host.h"
#include "proto/options/parse.h"
#include "proto/shm/cache/layout.h"
#include "proto/util/parse.h"

#define LINE_SIZE 4096
#define DECLARATIONS_MAX 16384
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct parser {
	struct config *config;
	const char *path;
	FILE *stream;
	int line;
	int error;
	bool in_daemon;
	struct declaration *declaration; /* the section that we are in, if it is one */
	unsigned settings_seen;
};

static int compare_names(const void *left, const void *right)
{
	const struct declaration *a = left, *b = right;

	return strcmp(a->name, b->name) ?: strcmp(a->queue, b->queue);
}

static void declaration_name(struct declaration *declaration, const char *name, const char *queue)
{
	snprintf(declaration->name, NAME_SIZE, "%s", name);
	snprintf(declaration->queue, NAME_SIZE, "%s", queue);
}

struct declaration *config_find(const struct config *config, const char *name, const char *queue)
{
	struct declaration key, *const *found;

	declaration_name(&key, name, queue);
	found = tfind(&key, &config->names, compare_names);
	return found ? *found : NULL;
}

static int begin_declaration(struct parser *parser, const char *name, const char *queue)
{
	const struct declaration *earlier = config_find(parser->config, name, queue);
	const size_t where_size = strlen(parser->path) + 16;
	struct declaration *declaration;
	int r = name_check(name);

	if (r < 0)
		return r;
	if (earlier)
		return fail(EINVAL, "%s \"%s\" is already declared at %s",
			    *queue ? "queue" : "cache", *queue ? queue : name, earlier->where);
	if (parser->config->count++ == DECLARATIONS_MAX)
		return fail(EINVAL, "more than %d caches and queues are declared",
			    DECLARATIONS_MAX);
	parser->config->queue_count += *queue != '\0';
	declaration = parser->declaration = calloc(1, sizeof(*declaration) + where_size);
	if (!declaration)
		return fail_memory();
	declaration_name(declaration, name, queue);
	snprintf(declaration->where, where_size, "%s:%d", parser->path, parser->line);
	list_append(&parser->config->declarations, &declaration->link);
	return tsearch(declaration, &parser->config->names, compare_names) ? 0 : fail_memory();
}

/* The cache's name and the queue's may be parted by space or by a slash. */
static int begin_queue(struct parser *parser, char *names)
{
	char *queue = names + strcspn(names, " \t/");

	if (!*queue)
		return fail(EINVAL,
			    "a queue belongs to a cache, so its heading is [queue CACHE NAME]");
	*queue++ = '\0';
	queue = text_trim(queue + strspn(queue, " \t/"));
	return name_check_as("queue", queue) ?: begin_declaration(parser, text_trim(names), queue);
}

/* Returns what follows the word and a space, or NULL if the heading does not begin so. */
static char *heading_after(char *heading, const char *word)
{
	const size_t length = strlen(word);

	if (strncasecmp(heading, word, length) != 0 || !isblank((unsigned char)heading[length]))
		return NULL;
	return heading + length + strspn(heading + length, " \t");
}

/* inih says nothing of an empty section and cuts long names short, so headings are ours to read. */
static int begin_section(struct parser *parser, char *heading)
{
	const size_t length = strlen(heading);

	if (heading[length - 1] != ']')
		return fail(EINVAL, "a section's heading must end with \"]\"");
	heading[length - 1] = '\0';
	heading = text_trim(heading + 1);

	parser->declaration = NULL;
	parser->in_daemon = strcasecmp(heading, "daemon") == 0;
	if (parser->in_daemon)
		return 0;
	if (heading_after(heading, "cache"))
		return begin_declaration(parser, text_trim(heading_after(heading, "cache")), "");
	if (heading_after(heading, "queue"))
		return begin_queue(parser, heading_after(heading, "queue"));
	return fail(EINVAL,
		    "unknown section [%.80s]; use [daemon], [cache NAME] or [queue CACHE NAME]",
		    heading);
}

static void cut_comment(char *line)
{
	char *mark = strpbrk(line, "#;");

	while (mark && mark != line && !isblank((unsigned char)mark[-1]))
		mark = strpbrk(mark + 1, "#;");
	if (mark)
		*mark = '\0';
}

/* Leaves a key and its value, or nothing. inih would take an indent for a continuation. */
static int prepare_line(struct parser *parser, char *raw, size_t length, char *line, size_t size)
{
	if (strlen(raw) != length || strncmp(raw, "\xff\xfe", 2) == 0)
		return fail(EINVAL, "this is not plain text; save the file as UTF-8");
	if (length == LINE_SIZE - 1 && raw[length - 1] != '\n')
		return fail(EINVAL, "the line is longer than %d bytes", LINE_SIZE - 2);
	if (strncmp(raw, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		raw += strlen(BYTE_ORDER_MARK);
	cut_comment(raw);
	raw = text_trim(raw);

	*line = '\0';
	if (*raw == '[')
		return begin_section(parser, raw);
	if (*raw && !strpbrk(raw, "=:"))
		return fail(EINVAL, "expected \"key = value\", not \"%.80s\"", raw);
	if ((size_t)snprintf(line, size, "%s", raw) >= size)
		return fail(EINVAL, "the key and value are longer than %zu bytes", size - 1);
	return 0;
}

static char *next_line(char *line, int size, void *context)
{
	struct parser *parser = context;
	char raw[LINE_SIZE];
	size_t length = 0;
	int byte = 0;

	/* LF, CRLF or a lone CR ends a line. */
	while (!parser->error && byte != '\n' && length < sizeof(raw) - 1 &&
	       (byte = getc(parser->stream)) != EOF) {
		if (byte == '\r' && (byte = getc(parser->stream)) != '\n') {
			ungetc(byte, parser->stream);
			byte = '\n';
		}
		raw[length++] = (char)byte;
	}
	if (!length)
		return NULL;
	raw[length] = '\0';
	parser->line++;
	parser->error = prepare_line(parser, raw, length, line, size);
	return parser->error ? NULL : line;
}

static int assign_option(const struct option_table *table, void *options, const char *key,
			 const char *value, const char *verb)
{
	for_each_option_in(spec, table)
		if (spec->flag && (key_matches(key, spec->flag) || key_matches(key, spec->field)))
			return option_parse(options, spec, value);
	return fail(EINVAL, "unknown %s option \"%s\"; \"slabctl %s --help\" lists them",
		    table->subject, key, verb);
}

static int assign(struct parser *parser, const char *key, const char *value)
{
	if (parser->in_daemon)
		return setting_parse(&parser->config->settings, key, value, &parser->settings_seen);
	if (!parser->declaration)
		return fail(EINVAL, "\"%s\" comes before any [daemon] or [cache NAME]", key);
	if (*parser->declaration->queue)
		return assign_option(&queue_option_table, &parser->declaration->queue_options, key,
				     value, "create-queue");
	return assign_option(&cache_option_table, &parser->declaration->options, key, value,
			     "create");
}

static int on_pair(void *context, const char *section, const char *key, const char *value)
{
	struct parser *parser = context;

	parser->error = assign(parser, key, value);
	return !parser->error;
}

static int read_file(struct config *config, const char *path, bool optional)
{
	struct parser parser = { .config = config, .path = path, .stream = fopen(path, "re") };
	int r;

	if (!parser.stream)
		return optional && errno == ENOENT ? 0 : fail_host("cannot read %s", path);
	r = ini_parse_stream(next_line, &parser, on_pair, &parser);
	if (ferror(parser.stream))
		r = fail_host("cannot read %s", path);
	else if (parser.error)
		r = fail(EINVAL, "%s:%d: %s", path, parser.line, error_last());
	else if (r)
		r = fail(EINVAL, "%s:%d: expected \"key = value\"", path, r);
	fclose(parser.stream);
	return r;
}

static int is_config_file(const struct dirent *entry)
{
	return fnmatch("*.conf", entry->d_name, FNM_PERIOD) == 0;
}

/* Reading one would wait for a writer, and hold up every later reload. */
static int refuse_pipe(const char *path)
{
	struct stat status;

	if (stat(path, &status) == 0 && S_ISFIFO(status.st_mode))
		return fail(EINVAL, "%s is a pipe, not a file that can be read again", path);
	return 0;
}

static int read_directory(struct config *config, const char *main_path)
{
	char directory[PATH_MAX], path[PATH_MAX + NAME_MAX + 1];
	struct dirent **entries;
	int count, r = 0;

	snprintf(path, sizeof(path), "%s", main_path);
	snprintf(directory, sizeof(directory), "%.4000s/conf.d", dirname(path));
	count = scandir(directory, &entries, is_config_file, alphasort);
	if (count < 0)
		return errno == ENOENT ? 0 : fail_host("cannot read %s", directory);
	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "%s/%s", directory, entries[i]->d_name);
		if (r == 0)
			r = refuse_pipe(path) ?: read_file(config, path, false);
		free(entries[i]);
	}
	free(entries);
	return r;
}

static int complete_cache(struct declaration *cache)
{
	option_default(&cache->options, OPTION(owner), geteuid());
	option_default(&cache->options, OPTION(group), getegid());
	if (!cache->options.object_size)
		return fail(EINVAL, "%s: cache \"%s\" needs a size", cache->where, cache->name);
	if (cache->options.temporary)
		return fail(EINVAL, "%s: cache \"%s\" is declared, so it cannot be temporary",
			    cache->where, cache->name);
	if (options_complete(&cache->options) < 0 ||
	    geometry_compute(&(struct geometry){ 0 }, &cache->options) < 0)
		return fail(EINVAL, "%s: cache \"%s\": %s", cache->where, cache->name,
			    error_last());
	return 0;
}

static int complete_queue(const struct config *config, struct declaration *queue)
{
	if (!config_find(config, queue->name, ""))
		return fail(EINVAL, "%s: queue \"%s\" is of cache \"%s\", which is not declared",
			    queue->where, queue->queue, queue->name);
	if (queue_options_complete(&queue->queue_options) < 0)
		return fail(EINVAL, "%s: queue \"%s\": %s", queue->where, queue->queue,
			    error_last());
	return 0;
}

/* It also moves the queues to the end, since a file may have one before its cache. */
static int complete_declarations(struct config *config)
{
	struct list *link = config->declarations.next;

	for (unsigned left = config->count; left; left--) {
		struct declaration *declaration = container_of(link, struct declaration, link);
		const int r = *declaration->queue ? complete_queue(config, declaration)
						  : complete_cache(declaration);

		if (r < 0)
			return r;
		link = link->next;
		if (*declaration->queue) {
			list_remove(&declaration->link);
			list_append(&config->declarations, &declaration->link);
		}
	}
	return 0;
}

static int read_all_files(struct config *config, const struct config_source *source)
{
	int r = source->may_be_pipe ? 0 : refuse_pipe(source->path);

	if (r < 0)
		return r;
	r = read_file(config, source->path, source->optional);
	if (r < 0)
		return r;
	return read_directory(config, source->path) ?: complete_declarations(config);
}

int config_read(struct config *config, const struct config_source *source)
{
	int r = 0;

	*config = (struct config){ .settings = settings_defaults() };
	config->settings.log_level = source->default_log_level;
	list_init(&config->declarations);
	if (*source->path)
		r = read_all_files(config, source);
	if (source->reap_interval_ms)
		config->settings.reap_interval_ms = source->reap_interval_ms;
	return r;
}

static void leave_alone(void *name)
{
}

void config_free(struct config *config)
{
	tdestroy(config->names, leave_alone);
	config->names = NULL;
	for (struct list *link = config->declarations.next, *next; link != &config->declarations;
	     link = next) {
		next = link->next;
		free(container_of(link, struct declaration, link));
	}
	list_init(&config->declarations);
}

void config_move(struct config *to, struct config *from)
{
	config_free(to);
	*to = *from;
	list_init(&to->declarations);
	list_move_all(&to->declarations, &from->declarations);
	from->names = NULL;
}

void config_choose_default(struct config_source *source)
{
	const char *from_systemd = getenv("CONFIGURATION_DIRECTORY");
	const char *xdg = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");

	source->optional = true;
	if (from_systemd)
		snprintf(source->path, PATH_MAX, "%s/slabd.conf", from_systemd);
	else if (geteuid() == 0)
		snprintf(source->path, PATH_MAX, "/etc/slabd/slabd.conf");
	else if (xdg && *xdg)
		snprintf(source->path, PATH_MAX, "%s/slabd/slabd.conf", xdg);
	else if (home)
		snprintf(source->path, PATH_MAX, "%s/.config/slabd/slabd.conf", home);
}
