#include "daemon/systemd/pressure.h"

#include <fcntl.h>
#include <resolv.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "daemon/cache/events.h"
#include "daemon/core/log.h"
#include "daemon/core/memory.h"
#include "daemon/memory/shrinker.h"

#define WRITE_SIZE_MAX 256
#define GROWTH_BETWEEN_POLLS (4 * MIB)
/* Stalls are measured over no less than this. */
#define STALL_SAMPLE_US 2000000

struct watch {
	const char *cause;
	int fd;
	int epoll_fd; /* for a PSI file, since libevent cannot wait for POLLPRI; else -1 */
	bool is_of_host;
	struct event *event;
	uint64_t genuine_from_us; /* see watch_note_threshold() */
};

static struct event *poll_timer;

static void watch_close(struct watch *watch)
{
	if (watch->event)
		event_free(watch->event);
	watch->event = NULL;
	close_fd(&watch->fd);
	close_fd(&watch->epoll_fd);
}

/*
 * To poll a PSI file clears its event, so the loop's own poll has left nothing but an error to
 * find.
 */
static bool watch_is_broken(const struct watch *watch)
{
	struct epoll_event event;
	char bytes[4096];
	ssize_t size;

	if (watch->epoll_fd >= 0)
		return epoll_wait(watch->epoll_fd, &event, 1, 0) == 1 && event.events & EPOLLERR;
	size = read(watch->fd, bytes, sizeof(bytes));
	return size == 0 || (size < 0 && errno != EAGAIN);
}

static uint64_t watch_stalled_us(const struct watch *watch)
{
	char text[256] = "";

	return pread(watch->fd, text, sizeof(text) - 1, 0) > 0 ? psi_stalled_us(text) : 0;
}

/*
 * Linux may count all the stalls since boot against an unprivileged trigger, and then fires it at
 * the next one, however short. So it is believed only once the total has risen by its threshold.
 */
static void watch_note_threshold(struct watch *watch, const char *trigger)
{
	watch->genuine_from_us =
		watch_stalled_us(watch) + strtoull(trigger + strcspn(trigger, " "), NULL, 10);
}

static void watch_fire(evutil_socket_t fd, short what, void *context)
{
	struct watch *watch = context;

	if (!watch_is_broken(watch)) {
		if ((watch->epoll_fd < 0 || watch_stalled_us(watch) >= watch->genuine_from_us) &&
		    (!watch->is_of_host || memory_measure().is_crowded))
			shrinker_relieve_pressure(watch->cause);
		return;
	}
	log_line(LOG_WARNING, "no longer watching for memory pressure by %s: it was closed",
		 watch->cause);
	watch_close(watch);
}

static int socket_open(const char *path)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0
		       ? -1
		       : take_fd(&fd);
}

/* A NUL must end or follow the bytes. Returns -1 and errno on failure, and the caller closes. */
static int watch_open(struct watch *watch, const char *path, const char *bytes, size_t size)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return -1;
	watch->fd = S_ISSOCK(status.st_mode)
			    ? socket_open(path)
			    : open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
	if (S_ISREG(status.st_mode) && watch->fd >= 0)
		watch_note_threshold(watch, bytes);
	if (watch->fd < 0 || (size && write(watch->fd, bytes, size) < 0))
		return -1;
	if (S_ISREG(status.st_mode)) {
		watch->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
		if (epoll_ctl(watch->epoll_fd, EPOLL_CTL_ADD, watch->fd,
			      &(struct epoll_event){ .events = EPOLLPRI }) < 0)
			return -1;
	}
	watch->event = event_new(loop, watch->epoll_fd < 0 ? watch->fd : watch->epoll_fd,
				 EV_READ | EV_PERSIST, watch_fire, watch);
	return watch->event ? event_add(watch->event, NULL) : -1;
}

static void watch_for_systemd(const char *path)
{
	static struct watch watch = { "MEMORY_PRESSURE_WATCH", -1, -1 };
	unsigned char bytes[WRITE_SIZE_MAX + 1] = "";
	const int size = b64_pton(getenv("MEMORY_PRESSURE_WRITE") ?: "", bytes, WRITE_SIZE_MAX);

	if (size < 0) {
		log_line(LOG_WARNING, "MEMORY_PRESSURE_WRITE is not Base64 of up to %d bytes",
			 WRITE_SIZE_MAX);
	} else if (watch_open(&watch, path, (char *)bytes, size) < 0) {
		log_line(LOG_WARNING, "cannot watch %s for memory pressure: %s", path,
			 strerror(errno));
		watch_close(&watch);
	}
}

/* Before Linux 6.5 this takes a privilege, and then the poll has to do. */
static void watch_the_host(void)
{
	static struct watch watch = { "processes are stalling", -1, -1, true };

	if (watch_open(&watch, "/proc/pressure/memory", PRESSURE_TRIGGER,
		       sizeof(PRESSURE_TRIGGER)) < 0)
		watch_close(&watch);
}

static bool stalls_have_risen(uint64_t stalled_us)
{
	static uint64_t stalled_then_us;
	static int64_t then_us;
	const int64_t now = now_us();
	const bool risen =
		then_us && policy_stalls_are_pressure(stalled_us - MIN(stalled_us, stalled_then_us),
						      now - then_us);

	if (risen || now - then_us >= STALL_SAMPLE_US) {
		stalled_then_us = stalled_us;
		then_us = now;
	}
	return risen;
}

static void pressure_poll(evutil_socket_t fd, short what, void *context)
{
	const uint64_t reapable = shrinker_reapable_bytes();
	const struct memory memory = memory_measure();
	const uint64_t next_ms = policy_host_poll_ms(memory.total, memory.spare, reapable);

	if (stalls_have_risen(memory.stalled_us) && memory.is_crowded)
		shrinker_relieve_pressure("processes are stalling");
	else if (policy_host_lacks(memory.total, memory.spare))
		shrinker_relieve_pressure("the host or the cgroup has little left");
	if (next_ms)
		timer_arm(poll_timer, next_ms);
}

/* Growth both uses memory up and leaves more to give back, so the next poll may be due sooner. */
static void pressure_hear(const struct cache_event *event)
{
	static uint64_t charged_then;
	const uint64_t charged = quota_total(RESOURCE_MEMORY);

	if (event->kind == EVENT_CHARGED)
		charged_then = MIN(charged_then, charged);
	if (event->kind == EVENT_TICK ||
	    (event->kind == EVENT_CHARGED && charged >= charged_then + GROWTH_BETWEEN_POLLS)) {
		charged_then = charged;
		timer_arm(poll_timer, 0);
	}
}

int pressure_init(void)
{
	static struct event_listener listener = { .hear = pressure_hear };
	const char *path = getenv("MEMORY_PRESSURE_WATCH");

	if (path && strcmp(path, "/dev/null") == 0)
		return 0;
	poll_timer = evtimer_new(loop, pressure_poll, NULL);
	if (!poll_timer)
		return fail_memory();
	if (path && *path)
		watch_for_systemd(path);
	watch_the_host();
	events_listen(&listener);
	return 0;
}
