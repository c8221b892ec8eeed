#include <fcntl.h>
#include <stdio.h>

#include "client/cli/arguments.h"
#include "client/cli/verbs.h"

/* clang-format off */
static const struct verb verbs[] = {
	{ "list", "", 0, 0, TAKES_SORT | TAKES_WIDE, verb_list,
	  "List the caches", "list --sort resident" },
	{ "show", "CACHE", 1, 1, 0, verb_show,
	  "Show one cache's options and counts", "show frames" },
	{ "holders", "CACHE", 1, 1, TAKES_SORT | TAKES_AGE, verb_holders,
	  "Show who has a cache's objects", "holders frames --older-than 5min" },
	{ "queues", "[CACHE]", 0, 1, TAKES_SORT, verb_queues,
	  "List the queues and their subscribers", "queues frames --sort waiting" },
	{ "top", "", 0, 0, 0, verb_top,
	  "Watch the caches live", "top" },
	{ "monitor", "", 0, 0, 0, verb_monitor,
	  "Print events as they happen", "monitor --json" },
	{ "metrics", "", 0, 0, 0, verb_metrics,
	  "Print metrics for Prometheus", "metrics >slabd.prom" },
	{ "verify", "CACHE", 1, 1, TAKES_CLEAR, verb_verify,
	  "Check a live cache for damage and misuse", "verify frames" },
	{ "create", "CACHE --size SIZE", 1, 1, TAKES_OPTIONS, verb_create,
	  "Create a cache", "create frames --size 3MiB --prewarm 4 --limit 64" },
	{ "set", "CACHE", 1, 1, TAKES_CHANGES, verb_set,
	  "Change a live cache", "set frames --reserve 8 --group video --mode 0660" },
	{ "destroy", "CACHE", 1, 1, TAKES_FORCE, verb_destroy,
	  "Destroy a cache that has no objects in use", "destroy frames" },
	{ "create-queue", "CACHE QUEUE", 2, 2, TAKES_QUEUE_OPTIONS, verb_create_queue,
	  "Create a queue of a cache's objects", "create-queue frames captured --depth 16" },
	{ "destroy-queue", "CACHE QUEUE", 2, 2, 0, verb_destroy_queue,
	  "Destroy a queue, and free what waits in it", "destroy-queue frames captured" },
	{ "send", "CACHE QUEUE", 2, 2, TAKES_QUEUE_OPTIONS | TAKES_META, verb_send,
	  "Send standard input through a queue", "send chunks copy <file" },
	{ "receive", "CACHE QUEUE", 2, 2, TAKES_QUEUE_OPTIONS | TAKES_DROP | TAKES_CLEAR, verb_receive,
	  "Write what is sent to standard output", "receive chunks copy >file" },
	{ "retry", "CACHE QUEUE", 2, 2, 0, verb_retry,
	  "Send a queue's failed messages again", "retry frames captured" },
	{ "shutdown", "CACHE QUEUE", 2, 2, 0, verb_shutdown,
	  "End a queue's stream: its receivers finish what is there", "shutdown frames captured" },
	{ "shrink", "[CACHE]", 0, 1, 0, verb_shrink,
	  "Give wholly free slabs back to the kernel now", "shrink frames" },
	{ "put", "CACHE [FILE]", 1, 2, 0, verb_put,
	  "Publish a file or standard input, and print its handle", "put frames still.raw" },
	{ "get", "CACHE HANDLE", 2, 2, 0, verb_get,
	  "Write a published object to standard output", "get frames 5f0c21d700000001 >still.raw" },
	{ "rm", "CACHE HANDLE", 2, 2, 0, verb_rm,
	  "Revoke a publication, share or offer", "rm frames 5f0c21d700000001" },
	{ "reload", "", 0, 0, 0, verb_reload,
	  "Have the daemon apply its config files again", "reload" },
	{ 0 },
};
/* clang-format on */

/*
 * The daemon's socket must not get the number of a closed standard stream. Each stand-in is opened
 * for the wrong direction, so that using the stream still fails.
 */
static void occupy_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
	struct invocation invocation = { 0 };
	const struct verb *verb = parse_arguments(verbs, argc, argv, &invocation);
	int r;

	occupy_standard_descriptors();
	r = from_library(slabd_connect(invocation.socket_path, &invocation.daemon));
	if (r == 0 && invocation.timeout_ms)
		r = from_library(slabd_set_timeout(invocation.daemon,
						   MIN(invocation.timeout_ms, INT32_MAX)));
	if (r == 0)
		r = verb->run(&invocation) ?: output_flush();
	if (r < 0)
		fprintf(stderr, "slabctl: %s\n", error_last());
	slabd_disconnect(invocation.daemon);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
