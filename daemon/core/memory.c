#include "daemon/core/memory.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define FILE_SIZE_MAX 8192

static const struct cgroup_version {
	const char *marker; /* comes before the path, in /proc/self/cgroup */
	const char *root, *usage;
	const char
		*limits[2]; /* the lower one counts; above "high", the kernel slows us to a crawl */
	const char *reclaimable[3]; /* in memory.stat */
} versions[] = {
	{ "\n0::",
	  "/sys/fs/cgroup",
	  "memory.current",
	  { "memory.max", "memory.high" },
	  { "\nactive_file ", "\ninactive_file ", "\nslab_reclaimable " } },
	{ ":memory:",
	  "/sys/fs/cgroup/memory",
	  "memory.usage_in_bytes",
	  { "memory.limit_in_bytes" },
	  { "\ntotal_active_file ", "\ntotal_inactive_file " } },
};

/* A file's text, after a newline so that its first line begins as the others do. */
struct text {
	char bytes[FILE_SIZE_MAX];
};

static const char *text_read(struct text *text, const char *directory, const char *name)
{
	char path[PATH_MAX];
	AUTO_CLOSE int fd = -1;
	ssize_t size;

	snprintf(path, sizeof(path), "%.4000s/%s", directory, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? 0 : read(fd, text->bytes + 1, sizeof(text->bytes) - 2);
	text->bytes[0] = '\n';
	text->bytes[1 + MAX(size, 0)] = '\0';
	return text->bytes;
}

static uint64_t number_after(const char *text, const char *key)
{
	const char *found = strstr(text, key);

	return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

uint64_t psi_stalled_us(const char *text)
{
	return number_after(text, "total=");
}

static void memory_consider(struct memory *memory, uint64_t total, uint64_t spare)
{
	memory->limit = MIN(memory->limit, total);
	if (spare < memory->spare) {
		memory->total = total;
		memory->spare = spare;
	}
}

static void cgroup_measure(struct memory *memory, const struct cgroup_version *version,
			   const char *directory)
{
	uint64_t limit = UINT64_MAX, used;
	struct text text;

	for (size_t i = 0; i < ARRAY_SIZE(version->limits) && version->limits[i]; i++) {
		const uint64_t value =
			number_after(text_read(&text, directory, version->limits[i]), "\n")
				?: UINT64_MAX;

		limit = MIN(limit, value);
	}
	if (limit >= sysconf(_SC_PHYS_PAGES) * page_size())
		return;
	used = number_after(text_read(&text, directory, version->usage), "\n");
	memory->is_crowded |= used >= limit - limit / 8;
	text_read(&text, directory, "memory.stat");
	for (size_t i = 0; i < ARRAY_SIZE(version->reclaimable) && version->reclaimable[i]; i++) {
		const uint64_t reclaimable = number_after(text.bytes, version->reclaimable[i]);

		used -= MIN(used, reclaimable);
	}
	memory_consider(memory, limit, limit - MIN(limit, used));
}

/* Any ancestor's limit binds too. */
static void cgroups_measure(struct memory *memory, const struct cgroup_version *version,
			    const char *memberships)
{
	const char *group = strstr(memberships, version->marker);
	char directory[PATH_MAX], *slash;
	struct text text;

	if (!group)
		return;
	group += strlen(version->marker);
	snprintf(directory, sizeof(directory), "%s%.*s", version->root, (int)strcspn(group, "\n"),
		 group);
	memory->stalled_us += psi_stalled_us(text_read(&text, directory, "memory.pressure"));
	do {
		cgroup_measure(memory, version, directory);
		slash = strrchr(directory + strlen(version->root), '/');
		if (slash)
			*slash = '\0';
	} while (slash);
}

struct memory memory_measure(void)
{
	const uint64_t host = sysconf(_SC_PHYS_PAGES) * page_size();
	struct memory memory = { .limit = host, .total = host, .spare = UINT64_MAX };
	struct text text;

	if (strstr(text_read(&text, "/proc", "meminfo"), "\nMemAvailable:"))
		memory.spare = number_after(text.bytes, "\nMemAvailable:") * KIB;
	memory.is_crowded = memory.spare < host / 4;
	memory.stalled_us = psi_stalled_us(text_read(&text, "/proc/pressure", "memory"));
	text_read(&text, "/proc/self", "cgroup");
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		cgroups_measure(&memory, &versions[i], text.bytes);
	return memory;
}
