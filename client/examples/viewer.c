/* viewer SOCKET [MILLISECONDS]: prints the MD5 of each of broadcast.c's frames, after a pause. */
#include <inttypes.h>
#include <md5.h>
#include <unistd.h>

#include "frame.h"

int main(int argc, char **argv)
{
	int producer = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct sockaddr_un address;
	struct announcement frame;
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

	while (recv(producer, &frame, sizeof(frame), 0) == sizeof(frame)) {
		char digest[MD5_DIGEST_STRING_LENGTH];
		struct slabd_object object;

		check(slabd_borrow(cache, frame.handle, &object));
		if (argc == 3)
			usleep(1000 * strtoul(argv[2], NULL, 10));
		printf("%" PRIu64 " %s\n", frame.number, MD5Data(object.data, object.size, digest));
		fflush(stdout);
		check(slabd_release(cache, object.handle));
		send(producer, "", 1, MSG_NOSIGNAL);
	}
	slabd_cache_close(cache);
	slabd_disconnect(daemon);
	return 0;
}
