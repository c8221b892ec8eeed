/*
 * slabd owns the caches: it grows them, reaps them, and sweeps up after dead clients. It has no
 * shutdown to speak of. Clients go on with the slabs that they have, and whatever a successor needs
 * is always in the ledgers, so an exit is just a polite crash.
 */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "daemon/command.h"
#include "daemon/log.h"
#include "daemon/reclaim.h"
#include "daemon/server.h"
#include "daemon/settings.h"
#include "daemon/tick.h"
#include "daemon/worker.h"
#include "proto/error.h"

static const char usage[] =
	"Usage: slabd [OPTION]... [-- COMMAND [ARGUMENT]...]\n"
	"Serve caches of fixed-size objects in shared memory.\n"
	"\n"
	"  --socket PATH             listen here (default: /run/slabd/socket for root,\n"
	"                            else $XDG_RUNTIME_DIR/slabd/socket)\n"
	"  --reap-interval DURATION  give idle slabs back this often (default: 30s)\n"
	"  --help, --version\n"
	"\n"
	"With a COMMAND, serve a private socket, run the command with SLABD_SOCKET set,\n"
	"and exit with its status. For example: slabd -- bash\n";

static struct {
	const char *socket_path;
	uint64_t reap_interval_ms;
	char **command;
} arguments;

static __attribute__((noreturn)) void exit_with_usage_error(void)
{
	fputs("Try \"slabd --help\".\n", stderr);
	exit(EXIT_USAGE);
}

static void apply_option(int option)
{
	switch (option) {
	case 's':
		arguments.socket_path = optarg;
		break;
	case 'r':
		if (reap_interval_parse(optarg, &arguments.reap_interval_ms) == 0)
			break;
		log_line(LOG_ERR, "--reap-interval: %s", error_last());
		exit_with_usage_error();
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	case 'V':
		puts("slabd " SLABD_VERSION);
		exit(EXIT_SUCCESS);
	default:
		exit_with_usage_error();
	}
}

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "socket", required_argument, NULL, 's' },
		{ "reap-interval", required_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	int option;

	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1)
		apply_option(option);
	if (optind == argc)
		return;
	if (strcmp(argv[optind - 1], "--") != 0) {
		log_line(LOG_ERR, "unexpected \"%s\"; a command goes after \"--\"", argv[optind]);
		exit_with_usage_error();
	}
	arguments.command = argv + optind;
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
	if (!command_signal(number))
		event_base_loopbreak(loop);
}

static int watch_signals(void)
{
	static const int numbers[] = { SIGTERM, SIGINT, SIGHUP };
	static struct event *events[ARRAY_SIZE(numbers)];

	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		struct sigaction inherited;

		/* As under nohup. */
		if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler == SIG_IGN)
			continue;
		events[i] = evsignal_new(loop, numbers[i], on_signal, NULL);
		if (!events[i] || event_add(events[i], NULL) < 0)
			return fail_memory();
	}
	return 0;
}

static int serve(void)
{
	const char *path = arguments.socket_path;
	struct rlimit files;
	int r;

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	settings = settings_defaults();
	if (arguments.reap_interval_ms)
		settings.reap_interval_ms = arguments.reap_interval_ms;
	if (arguments.command)
		settings.log_level = LOG_WARNING;

	r = loop_init() ?: watch_signals() ?: worker_init() ?: reclaim_start_watching() ?: tick_start();
	if (r == 0 && arguments.command && !path && !(path = command_socket_path()))
		return -EIO;
	r = r ?: server_listen(path);
	if (r == 0 && arguments.command)
		r = command_start(arguments.command, server_path(), &files);
	if (r < 0)
		return r;

	log_line(LOG_INFO, "listening on %s", server_path());
	return event_base_dispatch(loop) < 0 ? fail_system("the event loop failed") : 0;
}

int main(int argc, char **argv)
{
	int r;

	log_init();
	parse_arguments(argc, argv);
	r = serve();
	if (r < 0)
		log_line(LOG_ERR, "%s", error_last());
	server_stop();
	return command_finish() ?: r < 0;
}
