/* Sparse mappings that stay sparse under mlockall() and in a core dump. */
#pragma once

#include "client/attachment.h"

/* Zeroed private memory. NULL and errno on failure. */
void *map_private(size_t size);
int mapping_create(struct mapping *mapping, size_t size, int locked_fd, int plain_fd);
/* In a forked child, puts the private view where the parent's objects were. */
void mapping_inherit(struct mapping *mapping);
void mapping_destroy(struct mapping *mapping);
