/* Says what can be known about a handle that was refused. */
#pragma once

#include "proto/shm/cache/layout.h"

/* Sets the error for a handle that `peer` could not use. */
COLD void handle_refuse(const struct view *view, const char *cache, uint64_t handle, uint64_t peer);
