/* Putting the config into effect: all of it, or none. */
#pragma once

#include "daemon/config.h"
#include "daemon/loop.h"

extern struct config_source config_source;

/* Either returns an error, or returns 0 and wakes the waiter, then or later. */
int reload(struct waiter *waiter);
