/* The file that holds a cache's shared memory, and the system calls on it. */
#pragma once

#include "daemon/store/gaps.h"
#include "proto/shm/cache/layout.h"

struct segment {
	int fd; /* laid out as in proto/shm/cache/layout.h */
	struct geometry geometry;
	void *bookkeeping; /* the daemon does not map the objects */
	void *records;	   /* or NULL */
	uint64_t records_size;
};

/* These two need the geometry, and opening needs the descriptor too. Neither cleans up. */
int segment_create(struct segment *segment, const char *cache);
int segment_open(struct segment *segment);
void segment_close(struct segment *segment);
/* Maps the records of so many objects, in place of any that are mapped. */
int segment_map_records(struct segment *segment, uint32_t objects);

/* The kernel's own count. */
uint64_t segment_resident_bytes(const struct segment *segment);
/* An inotify watch that fires when a writable descriptor's last use ends, or a negative errno. */
int segment_watch(const struct segment *segment, int inotify_fd);

/* A client can make these block, so they are for workers. */
int segment_populate_words(const struct segment *segment, uint32_t first_slab, uint32_t end_slab);
int segment_populate_objects(const struct segment *segment, struct extent extent);
int segment_punch_arrays(const struct segment *segment, uint32_t first_slab, uint32_t end_slab);
int segment_punch_objects(const struct segment *segment, struct extent extent);
int segment_punch_magazines(const struct segment *segment, uint32_t first, uint32_t end);
int segment_punch_everything(const struct segment *segment);
int segment_copy_prototype(const struct segment *segment, int from_fd, uint64_t from);
