slabd_queue_create(3)

# NAME

slabd\_queue\_create, slabd\_queue\_open, slabd\_queue\_open\_failed, slabd\_queue\_close, slabd\_queue\_destroy, slabd\_queue\_subscribe, slabd\_queue\_fd, slabd\_queue\_count, slabd\_queue\_trim, slabd\_queue\_get\_options - make and open queues of a cache's objects

# SYNOPSIS

```
#include <slabd.h>

int slabd_queue_create(slabd_cache *cache, const char *name, const
        struct slabd_queue_options *options, slabd_queue **ret);
int slabd_queue_open(slabd_cache *cache, const char *name, slabd_queue
        **ret);
int slabd_queue_open_failed(slabd_queue *queue, slabd_queue **ret);
void slabd_queue_close(slabd_queue *queue);
int slabd_queue_destroy(slabd_cache *cache, const char *name);
int slabd_queue_subscribe(slabd_queue *queue, uint32_t depth, unsigned
        flags);
int slabd_queue_fd(slabd_queue *queue, int event);
int slabd_queue_count(slabd_queue *queue);
int slabd_queue_trim(slabd_queue *queue, uint32_t keep);
int slabd_queue_get_options(slabd_queue *queue, struct
        slabd_queue_options *ret);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

A queue carries the objects of one cache, and whoever may attach to that cache may use it. It
outlives its users, and ends when it or its cache is destroyed. Threads may share a
*slabd\_queue*, which takes two descriptors. A forked child goes on using it, but inherits no
subscription.

*slabd\_queue\_create*() makes a queue and opens it. If one of that name exists and agrees with
every option that is set, it opens that. The options may be NULL, and in them zero means the
default. Set _struct\_size_ to the size of the struct. With a NULL _name_ the queue is for replies, and
ends, with what is in it, when its creator closes it or dies.

_flags_
	With SLABD\_QUEUE\_BROADCAST, every subscriber borrows each message. Otherwise it is a work
	queue, and one receiver gets each. With SLABD\_QUEUE\_KEEP\_FAILED, its failed messages never give way.

_depth_
	How many messages may wait, up to 2^20. Default: 256.

_max\_deliveries_
	For a work queue. Above 1, what a dead receiver had comes again, until it has been
	delivered this often; it has then failed. Up to 63. Default: 1.

_retain_
	For a broadcast. A new subscriber starts with this many of the latest messages, or with its
	own depth if that is less. With no subscriber, no more than these are kept. Up to _depth_.

_spin\_us_
	How many microseconds a call spins before it sleeps. Use it only with a CPU for each side.
	A signal during the spin does not end the call. Without it, a send or a bulk receive spins for up to 80 µs, and ever more rarely while that is in vain.

*slabd\_queue\_open\_failed*() opens the work queue of a queue's failed messages, which is also named
_name_/failed. A receive from it does not raise _deliveries_, and a message that is not acknowledged stays
there. Send one to its own queue to try it again. The oldest of a thousand or so are freed, counted and logged when their memory
is needed, and none stands in the way of destroying the cache, unless the queue keeps them.

*slabd\_queue\_close*() ends a subscription. What was sent stays queued, and what was received
stays the caller's. *slabd\_queue\_destroy*() frees what waits in a queue that nobody has open.

*slabd\_queue\_subscribe*() must come before the first receive from a broadcast. A subscriber that
is _depth_ messages behind holds the senders back, or with SLABD\_DROP\_OLDEST misses the oldest. A
depth of 0 is the queue's.

*slabd\_queue\_fd*() returns a descriptor that is readable when a receive (POLLIN) or a send
(POLLOUT) may succeed. Wait for either descriptor to be _readable_, and then call with a timeout of 0
until that gives *EAGAIN*. Do not read or close it. It also becomes readable once a second, so that
a call can notice a lost cache. A forked child must call *slabd\_queue\_fd*() again before it
polls or registers the descriptor. Each has a thread beyond the first two of a work queue's receivers, beyond a queue's first 64 of other kinds, and on a queue for replies.

*slabd\_queue\_count*() returns how many messages wait or, in a broadcast, are kept, without asking the
daemon. *slabd\_queue\_get\_options*() gives the options, with the defaults filled in.

*slabd\_queue\_trim*() makes the subscribers of a broadcast that drop miss all but its newest _keep_ messages so far. With it a
sender can bound their backlog by bytes or by age. What another subscriber has yet to receive stays, and so do the _retain_ newest.

# ERRORS

A failure is a negative errno, and *slabd\_last\_error*(3) names its cause.

*ENOENT*
	There is no such queue.

*EEXIST*
	The queue exists with other options.

*EBUSY*
	The queue is open, or an object that was received from it may still come back.

*EINVAL*
	A name, option, flag or event is bad, options conflict, or a work queue was subscribed to.

*EPIPE*
	The queue to create is shut down, drained and open nowhere. Destroy it first.

*EALREADY*
	This *slabd\_queue* is already subscribed.

*EUSERS*
	The queue has as many subscribers as its cache's max\_readers.

*ENOMEM, EDQUOT*
	A budget or a limit has been reached.

*EIDRM*
	The cache was destroyed or lost.

# SEE ALSO

*slabd\_send*(3), *slabd\_cache\_create*(3), *slabctl*(1)
