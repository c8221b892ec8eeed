/* The other end of send.c: claims each handle that it reads, and writes the object out. */
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

int main(void)
{
	slabd_cache *chunks = NULL;
	slabd *daemon;
	char line[32];

	check(slabd_connect(NULL, &daemon));
	while (fgets(line, sizeof(line), stdin)) {
		struct slabd_object chunk;

		/* By its first handle, the sender has made the cache. */
		if (!chunks)
			check(slabd_cache_open(daemon, "chunks", &chunks));
		check(slabd_claim(chunks, strtoull(line, NULL, 16), &chunk));
		if (fwrite(chunk.data, 1, chunk.size, stdout) != chunk.size)
			err(1, "cannot write");
		check(slabd_release(chunks, chunk.handle));
	}
	slabd_cache_close(chunks);
	slabd_disconnect(daemon);
	return fflush(stdout) == EOF;
}
