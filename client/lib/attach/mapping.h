/* Sparse mappings that stay sparse under mlockall() and in a core dump. */
#pragma once

#include "proto/shm/cache/layout.h"

/* The records double from a megabyte, so this is enough for all that a cache can have. */
#define RECORD_VIEWS_MAX 28

struct mapping {
	void *shared;
	void *spare; /* a private view, which takes the place of `shared` in a forked child */
	size_t size;
	/*
	 * The objects again, read-only, for borrows; or NULL. It holds no lock and nobody can write
	 * through it, so a forked child simply inherits it.
	 */
	char *borrowed;
	size_t borrowed_size;
	char *marked; /* the part that a memory checker has been told about */
	uint64_t marked_size;
	void *token; /* or NULL. It comes and goes with `shared`; see daemon/peers/liveness.h. */

	/*
	 * The file's last pages before the records. With no descriptor left, a larger view of those
	 * is made by stretching one of these. Earlier views stay, since messages point into them.
	 * All come and go with `shared`.
	 */
	char *record_seeds;
	unsigned record_view_count;
	struct record_view {
		char *start;
		size_t size;
	} record_views[RECORD_VIEWS_MAX];
};

/* Zeroed private memory. NULL and errno on failure. */
void *map_private(size_t size);
/* Both views are inaccessible at first; pages.h opens them. */
int mapping_create(struct mapping *mapping, size_t size, int locked_fd, int plain_fd);
int mapping_add_borrowed(struct mapping *mapping, int plain_fd, uint64_t offset, size_t size);
/* With forks blocked. Returns the address of so many bytes of records, or NULL and errno. */
char *mapping_add_records(struct mapping *mapping, size_t size);
/* Forgets what a fork has not passed on. */
void mapping_disown(struct mapping *mapping);
/* If this fails, the daemon sees the token go, and watches the attachment without it. */
void mapping_add_token(struct mapping *mapping, int fd);
/* Puts the private view in place of the shared one. Returns whether it could. */
bool mapping_make_private(struct mapping *mapping);
/* The same in a forked child, if the place is still empty. */
bool mapping_inherit(struct mapping *mapping);
void mapping_destroy(struct mapping *mapping);
