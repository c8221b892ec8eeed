#include "daemon/settings.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <syslog.h>

#include "proto/error.h"
#include "proto/spelling.h"

#define DEFAULT_REAP_INTERVAL_MS 30000
#define REAP_INTERVAL_MAX_MS (UINT64_C(24) * 3600 * 1000)
/* Kept out of the budget for the daemon's own heap and stacks. */
#define OWN_MEMORY (8 * MIB)

struct settings settings = { .log_level = LOG_INFO };

static uint64_t read_limit(const char *root, const char *group, const char *file)
{
	char path[PATH_MAX], line[32];
	uint64_t limit = 0;
	FILE *stream;

	snprintf(path, sizeof(path), "%s%.4000s/%s", root, group, file);
	stream = fopen(path, "re");
	if (!stream)
		return UINT64_MAX;
	if (fgets(line, sizeof(line), stream))
		limit = strtoull(line, NULL, 10);
	fclose(stream);
	return limit ?: UINT64_MAX;
}

/* Any ancestor's limit binds too. */
static uint64_t lowest_limit(const char *root, char *group, const char *file)
{
	uint64_t limit = read_limit(root, group, file);

	for (char *slash; (slash = strrchr(group, '/'));) {
		uint64_t above;

		*slash = '\0';
		above = read_limit(root, group, file);
		limit = MIN(limit, above);
	}
	return limit;
}

/* Going past a cgroup's limit is a SIGKILL, not an error, so the budget must end before it. */
static uint64_t memory_available(void)
{
	uint64_t available = sysconf(_SC_PHYS_PAGES) * page_size();
	FILE *stream = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX];

	while (stream && fgets(line, sizeof(line), stream)) {
		char *version_1 = strstr(line, ":memory:");
		uint64_t limit = UINT64_MAX;

		line[strcspn(line, "\n")] = '\0';
		if (strncmp(line, "0::", 3) == 0)
			limit = lowest_limit("/sys/fs/cgroup", line + 3, "memory.max");
		else if (version_1)
			limit = lowest_limit("/sys/fs/cgroup/memory",
					     version_1 + strlen(":memory:"),
					     "memory.limit_in_bytes");
		available = MIN(available, limit);
	}
	if (stream)
		fclose(stream);
	return available;
}

struct settings settings_defaults(void)
{
	const uint64_t memory = memory_available() / 4 * 3;
	struct rlimit files = { 0 };

	/* No one user may have most of the descriptors, open or in flight. */
	getrlimit(RLIMIT_NOFILE, &files);
	return (struct settings){
		.reap_interval_ms = DEFAULT_REAP_INTERVAL_MS,
		.log_level = LOG_INFO,
		.memory = round_down(memory - MIN(memory, OWN_MEMORY), MIB),
		.user_caches = MIN(2048, files.rlim_cur / 8),
		.user_connections = MIN(4096, files.rlim_cur / 4),
		.user_attachments = MIN(65536, files.rlim_cur / 4),
		.user_unread = 16 * MIB,
	};
}

int reap_interval_parse(const char *text, uint64_t *ret)
{
	int r = value_parse(VALUE_DURATION, text, ret);

	if (r == 0 && (!*ret || *ret > REAP_INTERVAL_MAX_MS))
		return fail(EINVAL, "\"%s\" is not from 1ms to 1d", text);
	return r;
}
