/*
 * Whoever keeps the two files of each cache, and of each queue, open while no daemon runs. A new
 * daemon gets them back and carries on from them. daemon/systemd/store.c provides this when there
 * is a service manager.
 */
#pragma once

#include "proto/util/base.h"

enum kept_kind {
	KEPT_CACHE, /* its ledger and its memory */
	KEPT_QUEUE, /* its memory and its eventfd */
};

/* The keeper gives each pair of files a number, which is never 0. */
struct keeper {
	/* Fails if one more pair could not be kept, or could not be given back. */
	int (*reserve)(uint32_t *ret_pair);
	/* For a pair that holds no files. */
	void (*release)(uint32_t pair);
	/* These two can block, so they run on a worker. Adding returns once the files are safe. */
	int (*add)(enum kept_kind kind, uint32_t pair, int first_fd, int second_fd);
	int (*remove)(enum kept_kind kind, uint32_t pair);
};

/* NULL if nobody keeps them. */
extern const struct keeper *keeper;
