slabd_send(3)

# NAME

slabd\_send, slabd\_receive, slabd\_send\_bulk, slabd\_receive\_bulk, slabd\_requeue, slabd\_acknowledge - pass objects through a queue

# SYNOPSIS

```
#include <slabd.h>

int slabd_send(slabd_queue *queue, slabd_handle handle, size_t length,
        int timeout_ms);
int slabd_receive(slabd_queue *queue, int timeout_ms, struct
        slabd_message *ret);
int slabd_send_bulk(slabd_queue *queue, const struct slabd_object
        *objects, size_t count, int timeout_ms);
int slabd_receive_bulk(slabd_queue *queue, int timeout_ms, struct
        slabd_message *ret, size_t count);
int slabd_requeue(slabd_queue *queue, slabd_handle handle);
int slabd_acknowledge(slabd_cache *cache, slabd_handle handle);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

*slabd\_send*() gives up an object that the caller holds or borrows. Once it has returned, the object stays
queued until it is received, whoever dies. If the sender dies in the call, the object is
delivered once or not at all. After a failure it is still the caller's.

*slabd\_receive*() fills in a message:

_object_
	Its size is the sender's length. From a work queue it is the caller's, to release or send
	on. From a broadcast it is borrowed, and mapped read-only.

_sequence_
	Its position in the queue, counted from 0. A repeat keeps it.

_deliveries_
	1 the first time.

_dropped_
	How many messages this subscriber missed just before this one.

_flags_
	SLABD\_MESSAGE\_SHARED if it is borrowed. SLABD\_MESSAGE\_DIED or SLABD\_MESSAGE\_REQUEUED says how its last delivery ended.

_meta_, _meta\_size_, _reply\_to_
	Its envelope; see *slabd\_send\_envelope*(3).

Both calls wait for room or for a message: not at all with a timeout of 0, and without end
with -1. Neither makes a system call unless one side has to wait. A subscriber also waits
while the next message has max\_readers references.

The bulk calls wait only for the first message, and return how many they passed. An object's size
is its length. A bulk send stops at the first object that does not fit or is bad, and fails only
if that is the first. A bulk receive returns a repeat alone.

What comes from a work queue is _leased_. Releasing it or handing it on acknowledges it, and
*slabd\_acknowledge*() does so and leaves it the caller's. If its receiver dies first, the message
comes again before any other, with its first length and whatever was written into it.
*slabd\_requeue*() puts it at the back. That may take the queue past its depth, and never waits. After
the last delivery, either fails the message; see *slabd\_queue\_open\_failed*(3).

To close the cache acknowledges a lease if the queue allows no repeats. Otherwise the message comes
again, and fails only at its 63rd delivery.

# ERRORS

A failure is a negative errno, and *slabd\_last\_error*(3) names its cause.

*EAGAIN, ETIMEDOUT*
	The queue is full, or has no message.

*EINTR*
	A signal handler ran while the call slept, even one with SA\_RESTART.

*EIDRM*
	The cache was destroyed, or lost with the daemon. What was queued can still be received.

*ESTALE*
	The caller neither holds nor borrows that object.

*ENOTCONN*
	A receive from a broadcast has no subscription.

*EPIPE*
	The queue has been shut down and, for a receive, nothing waits or can come back.

*EINVAL*
	The length is above the object's size or the timeout below -1. Or the object to requeue did
	not come from this queue, or the one to acknowledge is not leased.

*ENOBUFS*
	At least 4,096 requeued objects are already waiting beyond the depth; or the process
	holds 4,096 messages that have a deadline.

*EUCLEAN*
	A red zone was overrun.

# SEE ALSO

*slabd\_queue\_create*(3), *slabd\_acquire*(3), *slabd\_offer*(3)
