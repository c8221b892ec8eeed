#include "client/lib/attach/identity.h"

#include <unistd.h>

static uint32_t forks;

/* A raw clone() runs no handler, and a child in a new PID namespace may have its parent's PID. */
uint64_t process_identity(void)
{
	return (uint64_t)forks << 32 | (uint32_t)getpid();
}

void process_count_fork(void)
{
	forks++;
}
