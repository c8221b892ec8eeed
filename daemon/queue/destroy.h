/* Destroying one queue of a cache that stays. */
#pragma once

#include "daemon/queue/queue.h"

/*
 * Refuses with -EBUSY while the queue is open or leased from, and with `only_if_empty` also while
 * anything is in it. Otherwise wakes the waiter, if any, when what was in it has been freed.
 */
int queue_destroy(struct queue *queue, bool only_if_empty, struct waiter *waiter);
