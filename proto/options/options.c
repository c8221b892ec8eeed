#include "proto/options/options.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/options/rows.h"
#include "proto/util/error.h"

#define OBJECT_SIZE_MAX (16 * GIB)
#define LIMIT_BYTES_MAX (2 * TIB)
#define OBJECTS_MAX INT32_MAX
#define ID_MAX (UINT32_MAX - 1)
#define MINUTE_MS (UINT64_C(60) * 1000)
#define YEAR_MS (MINUTE_MS * 60 * 24 * 365)
#define DEFAULT_ALIGN 64
#define DEFAULT_SPAN (4 * GIB)
#define DEFAULT_LIMIT_MIN 16
#define DEFAULT_LIMIT_MAX (UINT64_C(1) << 24)
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

#define ROWS_OF struct options

const struct option_spec option_specs[OPTIONS] = { CACHE_OPTIONS(NUMBER_SPEC, SWITCH_SPEC) };

const struct option_table cache_option_table = { .subject = "cache",
						 .specs = option_specs,
						 .count = OPTIONS };

static uint64_t given_bit(const struct option_spec *spec)
{
	return UINT64_C(1) << (spec->offset / sizeof(uint64_t) - 1);
}

uint64_t option_get(const void *options, const struct option_spec *spec)
{
	return *(const uint64_t *)((const char *)options + spec->offset);
}

bool option_is_given(const void *options, const struct option_spec *spec)
{
	return *(const uint64_t *)options & given_bit(spec);
}

static void option_store(void *options, const struct option_spec *spec, uint64_t value)
{
	*(uint64_t *)((char *)options + spec->offset) = value;
	*(uint64_t *)options |= given_bit(spec);
}

struct label option_label(const struct option_spec *spec, uint64_t value)
{
	struct label label;

	if (spec->kind == VALUE_SWITCH)
		return value ? (struct label){ "on" } : (struct label){ "off" };
	if (spec->kind == VALUE_DURATION && value == NEVER)
		return (struct label){ "never" };
	snprintf(label.text, sizeof(label.text),
		 spec->kind == VALUE_MODE ? "%04" PRIo64 : "%" PRIu64, value);
	return label;
}

int option_set(void *options, const struct option_spec *spec, uint64_t value)
{
	bool never = spec->kind == VALUE_DURATION && value == NEVER;

	if (!never && (value < spec->min || value > spec->max))
		return fail(EINVAL, "%s must be from %s to %s, not %s", spec->field,
			    option_label(spec, spec->min).text, option_label(spec, spec->max).text,
			    option_label(spec, value).text);
	option_store(options, spec, value);
	return 0;
}

const struct option_spec *option_by_field(const struct option_table *table, const char *field)
{
	for_each_option_in(spec, table)
		if (strcmp(spec->field, field) == 0)
			return spec;
	return NULL;
}

void option_default(void *options, const struct option_spec *spec, uint64_t value)
{
	if (!option_is_given(options, spec))
		option_store(options, spec, value);
}

/* A handle has 32 bits for the index of an object or of one of its tickets. */
static uint64_t largest_limit(const struct options *options)
{
	return UINT32_MAX / (options->max_readers + 1);
}

static uint64_t default_limit(const struct options *options)
{
	const uint64_t smallest =
		round_up(options->min_object_size ?: options->object_size, options->align);
	const uint64_t limit =
		options->limit_bytes
			? MAX(options->limit_bytes / smallest, 1)
			: MAX(DEFAULT_LIMIT_MIN, MIN(DEFAULT_SPAN / smallest, DEFAULT_LIMIT_MAX));

	/* Where limit_bytes stands for the limit, one that is too large is to be refused. */
	return options->limit_bytes && !options->min_object_size
		       ? limit
		       : MIN(limit, largest_limit(options));
}

static void fill_defaults(struct options *options)
{
	const uint64_t smallest = options->min_object_size
					  ? MAX(options->min_object_size, CLASS_SIZE_MIN)
					  : options->object_size;
	uint64_t align = DEFAULT_ALIGN;

	while (align / 2 >= smallest)
		align /= 2;
	option_default(options, OPTION(align), align);
	option_default(options, OPTION(max_readers), OPTION(max_readers)->default_value);
	if (options->min_object_size && !options->limit_bytes)
		option_store(options, OPTION(limit_bytes), MAX(DEFAULT_SPAN, options->object_size));
	option_default(options, OPTION(limit), default_limit(options));
	for_each_option(spec)
		option_default(options, spec, spec->default_value);
}

static int check_at_most(const struct options *options, const struct option_spec *spec,
			 const struct option_spec *bound)
{
	if (option_get(options, spec) <= option_get(options, bound))
		return 0;
	return fail(EINVAL, "%s (%" PRIu64 ") is above %s (%" PRIu64 ")", spec->field,
		    option_get(options, spec), bound->field, option_get(options, bound));
}

static int check_size_classes(const struct options *options)
{
	if (options->limit != default_limit(options))
		return fail(
			EINVAL,
			"a cache with size classes has no limit in objects; give limit_bytes instead");
	if (options->prewarm || options->reserve)
		return fail(
			EINVAL,
			"%s counts objects of one size, so a cache with size classes cannot have one",
			options->reserve ? "a reserve" : "a prewarm");
	if (options->prototype_size)
		return fail(
			EINVAL,
			"a prototype is for objects of one size, so a cache with size classes cannot have one");
	return check_at_most(options, OPTION(min_object_size), OPTION(object_size));
}

static int check_limit_bytes(const struct options *options)
{
	if (options->limit_bytes < options->object_size)
		return fail(EINVAL,
			    "limit_bytes (%" PRIu64 ") is below one object of object_size (%" PRIu64
			    ")",
			    options->limit_bytes, options->object_size);
	if (options->min_object_size)
		return check_size_classes(options);
	if (options->limit > options->limit_bytes / options->object_size)
		return fail(EINVAL,
			    "a limit of %" PRIu64 " objects is more than limit_bytes (%" PRIu64
			    ") allows",
			    options->limit, options->limit_bytes);
	return 0;
}

int options_complete(struct options *options)
{
	if (!options->object_size)
		return fail(EINVAL, "object_size must be given, from 1 byte to 16 GiB");
	fill_defaults(options);

	if (options->align & (options->align - 1))
		return fail(EINVAL, "align must be a power of two, not %" PRIu64, options->align);
	if (options->limit > largest_limit(options))
		return fail(EINVAL,
			    "limit * (max_readers + 1) must be below 2^32; with %" PRIu64
			    " readers the limit can be %" PRIu64 " at most",
			    options->max_readers, largest_limit(options));
	if (options->limit_bytes && check_limit_bytes(options) < 0)
		return -EINVAL;
	if (check_at_most(options, OPTION(prewarm), OPTION(limit)) < 0 ||
	    check_at_most(options, OPTION(reserve), OPTION(limit)) < 0)
		return -EINVAL;
	return check_at_most(options, OPTION(prototype_size), OPTION(object_size));
}

int options_agree(const struct option_table *table, const char *name, const void *actual,
		  const void *wanted)
{
	for_each_option_in(spec, table)
		if (option_is_given(wanted, spec) &&
		    option_get(wanted, spec) != option_get(actual, spec))
			return fail(EEXIST, "%s \"%s\" exists with %s %s, not %s", table->subject,
				    name, spec->field,
				    option_label(spec, option_get(actual, spec)).text,
				    option_label(spec, option_get(wanted, spec)).text);
	return 0;
}

int name_check_as(const char *subject, const char *name)
{
	if (name && strspn(name, ALPHANUMERIC "_") && !name[strspn(name, ALPHANUMERIC "_.-")] &&
	    strlen(name) < NAME_SIZE)
		return 0;
	return fail(EINVAL,
		    "\"%.70s\" is not a %s name: use 1 to %d ASCII letters, digits, '_', '.' "
		    "and '-', not starting with '.' or '-'",
		    name ?: "", subject, NAME_SIZE - 1);
}
