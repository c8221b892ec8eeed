#include "daemon/serve.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "daemon/cache/destroy.h"
#include "daemon/cache/registry.h"
#include "daemon/command.h"
#include "daemon/config/reload.h"
#include "daemon/core/access.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/methods/methods.h"
#include "daemon/migrate/migrate.h"
#include "daemon/peers/liveness.h"
#include "daemon/peers/sweep.h"
#include "daemon/restore.h"
#include "daemon/store/keeper.h"
#include "daemon/systemd/notify.h"
#include "daemon/systemd/pressure.h"
#include "daemon/systemd/store.h"
#include "daemon/varlink/listener.h"

static const struct arguments *arguments;
static bool restored_caches;
static int exit_status;

static void reload_report(struct waiter *waiter, const struct failure *failure)
{
	if (failure)
		log_line(LOG_ERR, "not reloading: %s", failure->sentence);
	else
		log_line(LOG_INFO, "reloaded the config");
	free(waiter);
}

static void reload_for_signal(void)
{
	struct waiter *waiter = malloc(sizeof(*waiter));

	if (!waiter) {
		log_line(LOG_ERR, "not reloading: out of memory");
		return;
	}
	waiter->wake = reload_report;
	reload_request(RELOAD_STRICT, waiter);
}

/* As PID 1 of a container, we also inherit every orphan in it. */
static void children_reap(void)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		if (command_has_ended(pid, status))
			event_base_loopbreak(loop);
}

static void signals_read(evutil_socket_t fd, short what, void *context)
{
	struct signalfd_siginfo received;

	while (read(fd, &received, sizeof(received)) > 0) {
		if (received.ssi_signo == SIGCHLD)
			children_reap();
		else if (command_signal(&received))
			continue;
		else if (received.ssi_signo == SIGHUP)
			reload_for_signal();
		else
			event_base_loopbreak(loop);
	}
}

static int signals_init(void)
{
	static struct event *event;
	const int fd = signals_open(arguments);

	if (fd < 0)
		return fd;
	event = event_new(loop, fd, EV_READ | EV_PERSIST, signals_read, NULL);
	return event && event_add(event, NULL) == 0 ? 0 : fail_memory();
}

static int methods_init(void)
{
	monitors_init();
	progress_init();
	return connections_init(methods_serve);
}

/*
 * With a command, NOTIFY_SOCKET and LISTEN_FDS are ignored: they belong to the service that started
 * us.
 */
static int caches_and_socket_init(void)
{
	int inherited = -1;
	int r = arguments->command ? 0 : restore_everything(&inherited);

	if (r < 0)
		return r;
	restored_caches = !store_is_empty();
	if (inherited < 0)
		return command_listen(arguments);
	listener_inherit(inherited);
	return 0;
}

static void give_up(const char *sentence, int status)
{
	log_line(LOG_ERR, "%s", sentence);
	exit_status = status;
	event_base_loopexit(loop, NULL);
}

static void start_serving(struct waiter *waiter, const struct failure *config_failure)
{
	int r;

	config_source.may_be_pipe = false;
	/* With caches in the store we carry on, because stopping the service would lose them. */
	if (config_failure && !restored_caches) {
		give_up(config_failure->sentence, EXIT_USAGE);
		return;
	}
	if (config_failure)
		log_line(LOG_ERR, "running without the config, until it is reloaded: %s",
			 config_failure->sentence);

	r = migrations_start() ?: listener_start();
	if (r == 0)
		r = arguments->command ? command_start(arguments->command) : notify_ready();
	if (r < 0)
		give_up(error_last(), EXIT_FAILURE);
	else
		log_line(LOG_INFO, "listening on %s", listener_path());
}

static uint64_t messages_count(const struct cache *cache)
{
	const struct view *view = &cache->view;
	uint64_t count = 0;

	for (uint32_t slab = 0; slab < cache->ledger.header->slab_end; slab++)
		for_each_message(scan, view, slab)
			count += state_of(scan.word) == QUEUED;
	return count;
}

/* The daemon cannot tell a stop from a restart. */
static void stop_report(void)
{
	for_each_cache(cache) {
		const uint64_t count = cache_has_had_queues(cache) ? messages_count(cache) : 0;

		if (count)
			log_line(keeper ? LOG_NOTICE : LOG_WARNING,
				 "stopping: cache \"%s\" has %" PRIu64
				 " waiting or failed message%s, which %s",
				 cache->name, count, count == 1 ? "" : "s",
				 keeper ? "a restart keeps and a stop may discard"
					: "this discards");
	}
}

int serve(const struct arguments *given)
{
	static int (*const steps[])(void) = {
		host_check, loop_init,	  signals_init,	 worker_init,	 liveness_init,
		tick_init,  methods_init, pressure_init, temporary_init, caches_and_socket_init,
	};
	static struct waiter configured = { .wake = start_serving };

	arguments = given;
	access_init();
	settings = settings_defaults();
	settings.reap_interval_ms = arguments->reap_interval_ms ?: settings.reap_interval_ms;
	settings.log_level = config_source.default_log_level;
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		const int r = steps[i]();

		if (r < 0)
			return r;
	}
	/* The next daemon would find a pipe empty, and destroy the caches that it had declared. */
	config_source.may_be_pipe = !keeper;
	reload_request(restored_caches ? RELOAD_LENIENT : RELOAD_STRICT, &configured);
	if (event_base_dispatch(loop) < 0)
		return fail_host("the event loop failed");
	stop_report();
	return exit_status;
}
