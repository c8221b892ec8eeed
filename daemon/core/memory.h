/* How much memory the kernel could still give the daemon. */
#pragma once

#include "proto/util/base.h"

struct memory {
	uint64_t limit; /* the least of the host's memory and the limits of the daemon's cgroups */
	/* Of whichever of those has the least to spare. Caches of files count as spare; swap does
	 * not. */
	uint64_t total, spare;
	uint64_t stalled_us; /* by PSI, so far: the host's and the daemon's cgroup's together */
	/* If none of those is nearly full, stalls have another cause, such as a neighbour's own
	 * limit. */
	bool is_crowded;
};

/* What cannot be read sets no limit. */
struct memory memory_measure(void);
/* The total of stalls in the text of a PSI file, or 0. */
uint64_t psi_stalled_us(const char *text);
