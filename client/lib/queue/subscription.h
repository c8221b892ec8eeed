/* Receiving from a broadcast queue. proto/shm/queue/broadcast.h explains the order of the steps. */
#pragma once

#include "client/lib/queue/queue.h"

/* Borrows the messages that are there, up to `count`. Returns how many, or an error. */
int subscription_receive(slabd_queue *queue, struct slabd_message *ret, int count);
void subscription_leave(slabd_queue *queue);
