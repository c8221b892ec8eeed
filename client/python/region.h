/*
 * Shared memory that Python can see, and how it comes to behave as ordinary memory over a fork.
 *
 * A child has no attachment that could keep its parent's objects from being reused, so it gets
 * copies. They are made in a pthread_atfork() handler, which also runs for a fork from C, and not
 * for the vfork() of subprocess. A value is copied once, and later forks share that copy.
 */
#pragma once

#include <slabd.h>
#include <stdbool.h>

#include "proto/util/list.h"

enum region_kind {
	REGION_NONE,
	/* An object's bytes, which must stay shared in the parent. Each child gets its own copy. */
	REGION_OBJECT,
	/* Whole pages of an object that nobody else will read. A fork makes them private. */
	REGION_IN_PLACE,
	/* A private view at an address of its own. Pages that it has not written are the object's.
	 */
	REGION_COPY_ON_WRITE,
};

/* It starts as zeros. */
struct region {
	enum region_kind kind;
	char *start;
	size_t size;
	slabd_cache *cache;
	const void *object; /* only to be compared */

	struct list link; /* in the list of all, for as long as it shows shared pages */
	unsigned fork_depth;
	char *shared_pages; /* of a REGION_IN_PLACE that has become private, to be put back */
	char *childs_copy;  /* during a fork */
};

/* How many forks lie between the first process and this one. */
extern unsigned fork_depth;

bool regions_watch_forks(void);
/* Takes the first five members. Returns false if a private view cannot be mapped. */
bool region_begin(struct region *region, struct region wanted);
/* Returns false if the object's address still shows private pages, so that it must not be reused.
 */
bool region_end(struct region *region);
/* Copies the pages that this object's private views still share, so that it can change. */
bool regions_detach(const void *object);
