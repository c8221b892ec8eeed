/* A memory barrier that one process makes on the CPUs of others, so that they need none of their
 * own. */
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include "proto/util/base.h"

/* A container's filter of system calls may refuse it. */
static inline bool barrier_is_available(void)
{
	const long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);

	return commands > 0 && commands & MEMBARRIER_CMD_GLOBAL_EXPEDITED;
}

/* Lets others' barriers interrupt this process. The first call can take some milliseconds. */
static inline bool barrier_register(void)
{
	return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED, 0, 0) == 0;
}

static inline bool barrier_make(void)
{
	return syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL_EXPEDITED, 0, 0) == 0;
}
