/* viewer SOCKET [MILLISECONDS]: reads broadcast.c's frames, dwelling so long on each. */
#include <inttypes.h>
#include <unistd.h>

#include "frame.h"

static void look_at(const struct frame *frame)
{
	for (size_t i = 0; i < sizeof(frame->pixels); i++)
		if (frame->pixels[i] != (unsigned char)frame->number)
			errx(1, "frame %" PRIu64 " changed while it was borrowed", frame->number);
	printf("%" PRIu64 "\n", frame->number);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	int producer = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un address;
	slabd_handle handle;
	slabd_cache *cache;
	slabd_peer self;
	slabd *daemon;

	if (argc < 2 || argc > 3)
		errx(2, "usage: viewer SOCKET [MILLISECONDS]");
	address = address_of(argv[1]);
	if (connect(producer, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "cannot connect to %s", argv[1]);
	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_open(daemon, FRAME_CACHE, &cache));
	check(slabd_cache_peer(cache, &self));
	send(producer, &self, sizeof(self), MSG_NOSIGNAL);

	while (recv(producer, &handle, sizeof(handle), 0) == sizeof(handle)) {
		struct slabd_object object;

		check(slabd_borrow(cache, handle, &object));
		if (argc == 3)
			usleep(1000 * strtoul(argv[2], NULL, 10));
		look_at(object.data);
		check(slabd_release(cache, object.handle));
		send(producer, "", 1, MSG_NOSIGNAL);
	}
	slabd_cache_close(cache);
	slabd_disconnect(daemon);
	return 0;
}
