#include "daemon/supervisor/kept.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "daemon/core/host.h"
#include "proto/util/array.h"

/* For the socket for notices, and for what passes through. */
#define OWN_DESCRIPTORS 6

/* By descriptor. An empty name is one that is not kept. */
static struct name {
	char text[32];
} * names;
static uint32_t names_size;

static int capacity;

/* Descriptors that we inherited take room too, and every daemon inherits them in turn. */
void kept_init(void)
{
	DIR *directory = opendir("/proc/self/fd");

	capacity = getdtablesize() - OWN_DESCRIPTORS;
	while (directory && readdir(directory))
		capacity--;
	if (directory)
		closedir(directory);
}

int kept_add(int fd, const char *name)
{
	if (ARRAY_GROW(&names, &names_size, fd) < 0) {
		close(fd);
		return -ENOMEM;
	}
	snprintf(names[fd].text, sizeof(names[fd].text), "%s", name);
	return 0;
}

void kept_remove(const char *name)
{
	for (int fd = 0; *name && fd < (int)names_size; fd++) {
		if (strcmp(names[fd].text, name) == 0) {
			names[fd].text[0] = '\0';
			close(fd);
		}
	}
}

static int environment_set_number(const char *variable, long number)
{
	char text[24];

	snprintf(text, sizeof(text), "%ld", number);
	return setenv(variable, text, true);
}

/*
 * Writes their names to `list`, with colons between. Returns how many there are, or a negative
 * errno.
 */
static int kept_renumber(char *list)
{
	int count = 0;

	*list = '\0';
	/* In rising order, no descriptor lands on one that is still to be moved. */
	for (int fd = 0; fd < (int)names_size; fd++) {
		const int target = SD_LISTEN_FDS_START + count;

		if (!names[fd].text[0])
			continue;
		if (dup2(fd, target) < 0 || fcntl(target, F_SETFD, 0) < 0)
			return fail_host("cannot pass a descriptor on");
		list += sprintf(list, "%s%s", count ? ":" : "", names[fd].text);
		count++;
	}
	return count;
}

/* Returns a copy that lies beyond where the kept descriptors are about to be moved. */
static int descriptor_move_clear(int fd)
{
	int end = SD_LISTEN_FDS_START;

	for (uint32_t kept = 0; kept < names_size; kept++)
		end += names[kept].text[0] != '\0';
	return fcntl(fd, F_DUPFD, end);
}

int kept_pass_on(int notices_fd)
{
	const int copy = descriptor_move_clear(notices_fd);
	char *list = malloc(names_size * sizeof(names->text) + 1);
	int r = copy < 0 ? fail_host("cannot pass a descriptor on")
		: list	 ? kept_renumber(list)
			 : fail_memory();
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
	if (r >= 0 &&
	    (setenv("NOTIFY_SOCKET", path, true) < 0 || setenv("LISTEN_FDNAMES", list, true) < 0 ||
	     environment_set_number("LISTEN_FDS", r) < 0 ||
	     environment_set_number("LISTEN_PID", getpid()) < 0 ||
	     environment_set_number("FDSTORE", MAX(capacity, 0)) < 0))
		r = fail_memory();
	free(list);
	return MIN(r, 0);
}
