/* Between the public structs, which grow at the end, and the project's own. */
#pragma once

#include <slabd.h>

#include "proto/options/queue.h"

/* Leaves `prototype` to the caller. */
int options_import(struct options *ret, const struct slabd_cache_options *theirs);
int options_export(struct slabd_cache_options *ret, const struct options *ours,
		   const void *prototype);
/* NULL means the defaults. */
int queue_options_import(struct queue_options *ret, const struct slabd_queue_options *theirs);
int queue_options_export(struct slabd_queue_options *ret, const struct queue_options *ours);

/* Fills in as much of the caller's struct as it has room for. Both begin with their size. */
int struct_export(void *theirs, const void *ours, const char *type);
/* Copies the caller's struct, which may be older or newer, into zeroed room for one of today's. */
int struct_import(void *ours, size_t our_size, const void *theirs, const char *type);
