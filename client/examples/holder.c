/* holder CACHE COUNT: takes that many objects, says so, and waits to be killed. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv)
{
	slabd_cache *cache;
	slabd *daemon;

	if (argc != 3)
		errx(2, "usage: holder CACHE COUNT");
	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_open(daemon, argv[1], &cache));
	for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
		struct slabd_object object;

		check(slabd_acquire(cache, &object));
	}
	printf("process %d holds %s objects\n", getpid(), argv[2]);
	fflush(stdout);
	return pause();
}
