/*
 * broadcast [--drop] SOCKET FRAME_SIZE [VIEWERS]: reads frames from standard input straight into a
 * cache, and shares them with every viewer that connects. It starts once there are VIEWERS, or one.
 *
 *	ffmpeg -i in.mp4 -s 640x360 -pix_fmt rgb24 -f rawvideo - | broadcast feed 691200
 *
 * A viewer sends its peer ID, then gets each frame's handle and answers it with a byte. When it
 * is WINDOW frames behind, the producer waits for it or, with --drop, leaves it out. Nothing here
 * cleans up after a viewer that dies: slabd gives back what it had borrowed or not yet read.
 */
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frame.h"

#define VIEWERS_MAX 16
#define WINDOW 4
#define FRAME_INTERVAL_MS 5

static struct viewer {
	int socket;
	slabd_peer peer; /* 0 until it has told us */
	int behind;
} viewers[VIEWERS_MAX];
static int viewer_count;

static void hear_from(struct viewer *viewer)
{
	slabd_peer message;
	ssize_t size = recv(viewer->socket, &message, sizeof(message), 0);

	if (size == sizeof(message)) {
		viewer->peer = message;
	} else if (size > 0) {
		viewer->behind--;
	} else {
		close(viewer->socket);
		*viewer = viewers[--viewer_count];
	}
}

/* Returns whether anybody joined, answered or left. */
static bool attend(int listener, int timeout_ms)
{
	struct pollfd events[1 + VIEWERS_MAX] = { { listener,
						    viewer_count < VIEWERS_MAX ? POLLIN : 0 } };

	for (int i = 0; i < viewer_count; i++)
		events[1 + i] = (struct pollfd){ viewers[i].socket, POLLIN };
	if (poll(events, 1 + viewer_count, timeout_ms) <= 0)
		return false;

	for (int i = viewer_count; i--;)
		if (events[1 + i].revents)
			hear_from(&viewers[i]);
	if (events[0].revents &&
	    (viewers[viewer_count].socket = accept(listener, NULL, NULL)) >= 0) {
		viewers[viewer_count].peer = 0;
		viewers[viewer_count++].behind = 0;
	}
	return true;
}

static bool has_room(const struct viewer *viewer)
{
	return viewer->peer && viewer->behind < WINDOW;
}

static bool must_wait(bool drop, long wanted)
{
	long present = 0;

	for (int i = 0; i < viewer_count; i++) {
		if (!drop && viewers[i].behind >= WINDOW)
			return true;
		present += viewers[i].peer != 0;
	}
	return present < wanted;
}

/* Returns false at the end of the input. */
static bool send_frame(slabd_cache *cache, uint64_t number)
{
	slabd_peer readers[VIEWERS_MAX];
	struct slabd_object object;
	struct announcement announcement = { number };
	size_t count = 0, length;

	check(slabd_acquire_wait(cache, -1, &object));
	length = fread(object.data, 1, object.size, stdin);
	if (ferror(stdin))
		err(1, "cannot read");
	if (!length)
		return false;
	announcement.handle = object.handle;

	for (int i = 0; i < viewer_count; i++)
		if (has_room(&viewers[i]))
			readers[count++] = viewers[i].peer;
	check(slabd_share(cache, object.handle, length, readers, count));

	/* A send fails only if the viewer has gone, which attend() will notice. */
	for (int i = 0; i < viewer_count; i++)
		if (has_room(&viewers[i]) &&
		    send(viewers[i].socket, &announcement, sizeof(announcement), MSG_NOSIGNAL) > 0)
			viewers[i].behind++;
	return true;
}

int main(int argc, char **argv)
{
	const bool drop = argc > 1 && strcmp(argv[1], "--drop") == 0;
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = argc >= 3 + drop ? strtoull(argv[2 + drop], NULL, 10) : 0,
		.limit = VIEWERS_MAX * WINDOW + 1,
		.max_readers = VIEWERS_MAX,
		.offer_timeout_ms = SLABD_NEVER,
	};
	int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un address;
	const long wanted = argc > 3 + drop ? strtol(argv[3 + drop], NULL, 10) : 1;
	uint64_t number = 0;
	struct stat status;
	slabd_cache *cache;
	slabd *daemon;

	if (!options.object_size || wanted > VIEWERS_MAX)
		errx(2, "usage: broadcast [--drop] SOCKET FRAME_SIZE [VIEWERS]");
	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, FRAME_CACHE, &options, &cache));
	address = address_of(argv[1 + drop]);
	/* A producer that was killed has left its socket behind. */
	if (lstat(address.sun_path, &status) == 0 && S_ISSOCK(status.st_mode))
		unlink(address.sun_path);
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, VIEWERS_MAX) < 0)
		err(1, "cannot listen on %s", address.sun_path);

	setvbuf(stdin, NULL, _IONBF, 0);
	do {
		while (attend(listener,
			      must_wait(drop, number ? 0 : wanted) ? -1 : FRAME_INTERVAL_MS))
			;
	} while (send_frame(cache, number++));

	/* Viewers still read what was sent. Closing over unread answers would cut them short. */
	unlink(address.sun_path);
	for (int i = 0; i < viewer_count; i++) {
		shutdown(viewers[i].socket, SHUT_RDWR);
		while (recv(viewers[i].socket, &(slabd_peer){ 0 }, sizeof(slabd_peer), 0) > 0)
			;
	}
	slabd_cache_close(cache);
	slabd_disconnect(daemon);
	return 0;
}
