#include "client/cli/arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "proto/options/parse.h"

#define WORD_MAX 32

enum flag_id {
	FLAG_SOCKET,
	FLAG_JSON,
	FLAG_TIMEOUT,
	FLAG_HELP,
	FLAG_VERSION,
	FLAG_FORCE,
	FLAG_SORT,
	FLAG_OLDER_THAN,
	FLAG_WIDE,
	FLAG_CLEAR,
	FLAG_DROP_OLDEST,
	FLAG_META,
	FLAGS,
};

/*
 * getopt_long() returns these, clear of any character. The options of a cache follow the flags, and
 * then those of a queue.
 */
#define FIRST_CODE 256
#define ALL_OPTIONS (OPTIONS + QUEUE_OPTION_COUNT)

static const struct flag {
	const char *name;
	const char *value;
	unsigned only_for;
	const char *help;
} flags[FLAGS] = {
	[FLAG_SOCKET] = { "socket", "PATH", 0,
			  "the daemon's socket (default: $SLABD_SOCKET, or the usual)" },
	[FLAG_JSON] = { "json", NULL, 0, "print JSON" },
	[FLAG_TIMEOUT] = { "timeout", "DURATION", 0,
			   "how long to wait for the daemon (default 5s)" },
	[FLAG_HELP] = { "help", NULL, 0, "this help, or a verb's" },
	[FLAG_VERSION] = { "version", NULL, 0, "the version" },
	[FLAG_FORCE] = { "force", NULL, TAKES_FORCE,
			 "also with objects in use, if nobody is attached" },
	[FLAG_SORT] = { "sort", "COLUMN", TAKES_SORT, "sort by a column, numbers largest first" },
	[FLAG_OLDER_THAN] = { "older-than", "DURATION", TAKES_AGE,
			      "only what is at least this old, with its handles" },
	[FLAG_WIDE] = { "wide", NULL, TAKES_WIDE, "add the slabs' states, waste and counters" },
	[FLAG_CLEAR] = { "clear", NULL, TAKES_CLEAR,
			 "forget the misuses, or failed messages, once they are shown" },
	[FLAG_DROP_OLDEST] = { "drop-oldest", NULL, TAKES_DROP,
			       "on a broadcast, miss messages and never hold the sender back" },
	[FLAG_META] = { "meta", "TEXT", TAKES_META, "the metadata of each message" },
};

static const char *const value_names[] = {
	[VALUE_SIZE] = "SIZE", [VALUE_COUNT] = "N",	[VALUE_DURATION] = "DURATION",
	[VALUE_USER] = "USER", [VALUE_GROUP] = "GROUP", [VALUE_MODE] = "OCTAL",
	[VALUE_SWITCH] = NULL,
};

static const struct option_spec *spec_of(size_t option)
{
	return option < OPTIONS ? &option_specs[option]
				: &queue_option_table.specs[option - OPTIONS];
}

static void *values_of(struct invocation *invocation, size_t option)
{
	return option < OPTIONS ? (void *)&invocation->options : &invocation->queue_options;
}

static bool verb_takes_option(const struct verb *verb, size_t option)
{
	const struct option_spec *spec = spec_of(option);

	if (option >= OPTIONS)
		return verb->takes & TAKES_QUEUE_OPTIONS;
	return spec->flag &&
	       (verb->takes & TAKES_OPTIONS || (verb->takes & TAKES_CHANGES && spec->changeable));
}

static void print_flag(const char *name, const char *value, const char *help)
{
	printf("  --%s %-*s%s\n", name, 24 - (int)strlen(name), value ?: "", help);
}

static void print_help(const struct verb *verbs)
{
	puts("Usage: slabctl [OPTION]... VERB [ARGUMENT]...\n"
	     "Inspect and manage the caches and queues of a slabd daemon.\n");
	for (const struct verb *verb = verbs; verb->name; verb++)
		printf("  %s %-*s%s\n", verb->name, 26 - (int)strlen(verb->name), verb->operands,
		       verb->summary);
	putchar('\n');
	for (const struct flag *flag = flags; flag < flags + FLAGS; flag++)
		if (!flag->only_for)
			print_flag(flag->name, flag->value, flag->help);
	puts("\n\"slabctl VERB --help\" gives a verb's options and an example.");
}

static void print_verb_help(const struct verb *verb)
{
	printf("Usage: slabctl %s %s%s[OPTION]...\n%s.\n\n", verb->name, verb->operands,
	       *verb->operands ? " " : "", verb->summary);
	for (size_t i = 0; i < ALL_OPTIONS; i++)
		if (verb_takes_option(verb, i))
			print_flag(spec_of(i)->flag, value_names[spec_of(i)->kind],
				   spec_of(i)->help);
	for (const struct flag *flag = flags; flag < flags + FLAGS; flag++)
		if (flag->only_for & verb->takes || flag < flags + FLAG_HELP)
			print_flag(flag->name, flag->value, flag->help);
	printf("\nExample: slabctl %s\n", verb->example);
}

static __attribute__((noreturn)) void exit_with_usage_error(const struct verb *verb)
{
	fprintf(stderr, "slabctl: %s\nTry \"slabctl %s%s--help\".\n", error_last(),
		verb ? verb->name : "", verb ? " " : "");
	exit(EXIT_USAGE);
}

#define usage_error(verb, ...) (error_set(__VA_ARGS__), exit_with_usage_error(verb))

static unsigned edit_distance(const char *typed, const char *known)
{
	const size_t length = strnlen(typed, WORD_MAX);
	unsigned row[WORD_MAX + 1];

	for (size_t i = 0; i <= length; i++)
		row[i] = i;
	for (; *known; known++) {
		unsigned diagonal = row[0]++;

		for (size_t i = 1; i <= length; i++) {
			const unsigned replaced = diagonal + ((typed[i - 1] | ' ') != *known);

			diagonal = row[i];
			row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
		}
	}
	return row[length];
}

static const struct verb *find_verb(const struct verb *verbs, const char *name)
{
	const struct verb *closest = verbs;

	for (const struct verb *verb = verbs; verb->name; verb++) {
		if (strcasecmp(verb->name, name) == 0)
			return verb;
		if (edit_distance(name, verb->name) < edit_distance(name, closest->name))
			closest = verb;
	}
	if (closest->name && edit_distance(name, closest->name) <= 2)
		usage_error(NULL, "unknown verb \"%s\"; did you mean \"%s\"?", name, closest->name);
	usage_error(NULL, "unknown verb \"%s\"", name);
}

static int apply_flag(struct invocation *invocation, enum flag_id flag)
{
	switch (flag) {
	case FLAG_SOCKET:
		invocation->socket_path = optarg;
		return 0;
	case FLAG_JSON:
		invocation->json = true;
		return 0;
	case FLAG_TIMEOUT:
		return value_parse(VALUE_DURATION, optarg, &invocation->timeout_ms);
	case FLAG_OLDER_THAN:
		return value_parse(VALUE_DURATION, optarg, &invocation->older_than_ms);
	case FLAG_WIDE:
		invocation->wide = true;
		return 0;
	case FLAG_CLEAR:
		invocation->clear = true;
		return 0;
	case FLAG_DROP_OLDEST:
		invocation->drop_oldest = true;
		return 0;
	case FLAG_FORCE:
		invocation->force = true;
		return 0;
	case FLAG_META:
		invocation->meta = optarg;
		return 0;
	case FLAG_SORT:
		invocation->sort = optarg;
		return 0;
	case FLAG_VERSION:
		puts("slabctl " SLABD_VERSION);
		exit(EXIT_SUCCESS);
	default:
		return 0;
	}
}

/* Returns a bit for each flag that was given. */
static unsigned parse_flags(int argc, char **argv, struct invocation *invocation)
{
	struct option options[FLAGS + ALL_OPTIONS + 1] = { 0 }, *option = options;
	unsigned given = 0;
	int code;

	for (int i = 0; i < FLAGS; i++)
		*option++ =
			(struct option){ flags[i].name, !!flags[i].value, NULL, FIRST_CODE + i };
	for (size_t i = 0; i < ALL_OPTIONS; i++)
		if (spec_of(i)->flag)
			*option++ =
				(struct option){ spec_of(i)->flag, spec_of(i)->kind != VALUE_SWITCH,
						 NULL, FIRST_CODE + FLAGS + (int)i };

	opterr = 0;
	while ((code = getopt_long(argc, argv, ":h", options, NULL)) != -1) {
		if (code == '?' && optopt > 0 && optopt < FIRST_CODE)
			usage_error(NULL, "unknown option \"-%c\"", optopt);
		if (code == '?' || code == ':')
			usage_error(NULL, "option \"%s\" %s", argv[optind - 1],
				    code == ':' ? "needs a value"
				    : optopt	? "takes no value"
						: "is unknown");
		code = code == 'h' ? FLAG_HELP : code - FIRST_CODE;
		if (code < FLAGS)
			given |= 1U << code;
		if ((code < FLAGS ? apply_flag(invocation, code)
				  : option_parse(values_of(invocation, code - FLAGS),
						 spec_of(code - FLAGS), optarg ?: "yes")) < 0)
			exit_with_usage_error(NULL);
	}
	return given;
}

static void check_against_verb(const struct verb *verb, struct invocation *invocation,
			       unsigned given)
{
	for (int i = 0; i < FLAGS; i++)
		if (given & 1U << i && flags[i].only_for && !(flags[i].only_for & verb->takes))
			usage_error(verb, "%s does not take --%s", verb->name, flags[i].name);
	for (size_t i = 0; i < ALL_OPTIONS; i++)
		if (option_is_given(values_of(invocation, i), spec_of(i)) &&
		    !verb_takes_option(verb, i))
			usage_error(verb, "%s does not take --%s", verb->name, spec_of(i)->flag);
	if (invocation->operand_count > verb->operands_max)
		usage_error(verb, "unexpected \"%s\"; quote a value that has a space in it",
			    invocation->operands[verb->operands_max]);
	if (verb->takes & TAKES_CHANGES && !invocation->options.given)
		usage_error(verb, "%s needs an option to change", verb->name);
	if (invocation->operand_count < verb->operands_min ||
	    (verb->takes & TAKES_OPTIONS && !invocation->options.object_size))
		usage_error(verb, "%s needs %s", verb->name, verb->operands);
}

const struct verb *parse_arguments(const struct verb *verbs, int argc, char **argv,
				   struct invocation *ret)
{
	unsigned given = parse_flags(argc, argv, ret);
	const struct verb *verb;

	if (optind < argc && strcmp(argv[optind], "help") == 0) {
		given |= 1U << FLAG_HELP;
		optind++;
	}
	verb = optind < argc ? find_verb(verbs, argv[optind++]) : NULL;
	if (given & 1U << FLAG_HELP) {
		verb ? print_verb_help(verb) : print_help(verbs);
		exit(EXIT_SUCCESS);
	}
	if (!verb)
		usage_error(NULL, "a verb is needed, such as \"list\"");
	ret->operands = argv + optind;
	ret->operand_count = argc - optind;
	check_against_verb(verb, ret, given);
	return verb;
}
