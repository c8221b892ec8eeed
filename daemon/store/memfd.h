/* Sparse files in memory, which is what a cache's shared memory and its ledger both are. */
#pragma once

#include "proto/util/base.h"

/* Returns a descriptor or a negative errno. Its size is sealed. /proc shows the file as
 * "KIND:NAME". */
int memfd_make(const char *kind, const char *name, uint64_t size);
/* Fails for a descriptor that would be kept, and is among the last that the daemon may have. */
int descriptor_leaves_room(int fd);
/* A descriptor that shares no flags or locks with this one, or a negative errno. */
int memfd_reopen(int fd, int flags);
/* 0 if it cannot be found out. */
uint64_t memfd_size(int fd);
/* Maps it shared and writable. NULL, and errno, on failure. */
void *memfd_map_range(int fd, uint64_t offset, uint64_t size);
/* In small pages. It can block. Returns -1 and errno on failure. */
int memfd_allocate(int fd, uint64_t from, uint64_t to);

/* Reads all of a range. Unlike a mapping, this allocates no hole. */
int memfd_read(int fd, uint64_t offset, void *ret, uint64_t size);

static inline void *memfd_map(int fd, uint64_t size)
{
	return memfd_map_range(fd, 0, size);
}

struct fd_path {
	char text[32];
};

/* A path to the file, for the calls that take no descriptor. */
struct fd_path fd_path(int fd);
