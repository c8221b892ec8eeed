/* The floor for cold growth: one new memfd, populated in one call. */
#include <sys/mman.h>

struct item {
	void *data;
};

#include "tests/bench/peer.h"

static char *next;

static void peer_create(void)
{
}

static void peer_enter(int worker)
{
}

static inline void peer_acquire(struct item *item)
{
	if (!next) {
		const size_t size = workload.depth * workload.size;
		const int fd = memfd_create("bench", 0);

		CHECK(ftruncate(fd, (off_t)size) == 0);
		next = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
		CHECK(next != MAP_FAILED);
	}
	item->data = next;
	next += workload.size;
}

static inline void peer_release(struct item *item)
{
}

#include "tests/bench/workloads.h"
