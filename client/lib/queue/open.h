/* Creating, opening, closing and destroying queues, which are requests to the daemon. */
#pragma once

#include "client/lib/queue/queue.h"

/* It takes any name that the daemon does, and so "reply/ID" too. */
int queue_open_any(slabd_cache *cache, const char *name, slabd_queue **ret);
