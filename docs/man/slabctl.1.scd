slabctl(1)

# NAME

slabctl - inspect and manage the caches and queues of a slabd daemon

# SYNOPSIS

*slabctl* [*--socket* _path_] [*--timeout* _duration_] [*--json*] _verb_ [_argument_]...

# VERBS

*list* [*--wide*] [*--sort* _column_]
	One line for each cache.

*show* _cache_
	A cache's options and counts, a map of how full its slabs are, and each size class that has slabs.

*holders* _cache_ [*--older-than* _duration_] [*--sort* _column_]
	What each attached process holds, has leased from a queue, borrows, has not yet taken and has published. LEASED is part of HELD or BORROWED,
	and a clone is a borrow. DEADLINE is how soon it will be killed unless it finishes a message.
	Then the 1,000 oldest offers and publications; with *--older-than* or on a cache with *--track*, held objects too.
	Last come the cache's queues, if any message is queued.

*queues* [_cache_] [*--sort* _column_]
	One line for each queue: what waits, is leased and has failed, the rate, senders, receivers, drops and redeliveries. ABANDONED counts the
	messages that have ever failed, and CLONES those that are borrows. A queue for replies is named reply/_id_. Then each subscriber and its lag; DROPS says whether it chose to drop the oldest.

*top*
	A live view. The arrows select, Enter opens a cache's holders, Tab shows the queues, *n*, *a*, *t*, *m* and *s* sort by name,
	active, total, memory and speed, and *q* quits. With *--json*, a sample every second.

*monitor*
	Events as they happen. A listener that falls behind is told how many it missed. A *skip* is of messages that a slow
	subscriber lost, which *queues* shows as DROPPED.

*metrics*
	Prometheus text. With *--json*, the caches, queues and memory as JSON.

*verify* _cache_ [*--clear*]
	Check the bookkeeping, poison and red zones, and report the last 16 misuses. Exits 1 if there are any.
	*--clear* then forgets them.

*send* _cache_ _queue_ [_option_]...
	Send standard input, a message for each read, and then an empty message. It creates the queue if
	need be, with the options of *create-queue*. On a broadcast, start the receivers first. *--meta* _text_ gives
	each message that metadata.

*receive* _cache_ _queue_ [*--drop-oldest*] [_option_]...
	Write messages to standard output, up to an empty one or a shutdown. It creates the queue in the same way, and
	subscribes if that is a broadcast. It exits 0 only if it wrote just what one *send* read. A message that it could not
	write is left for the next *receive*.

*receive* _cache_ _queue_/failed [*--clear*]
	Write the queue's failed messages, and say on standard error why each failed; with *--json*, in hex. They stay unless *--clear* is given.

*retry* _cache_ _queue_
	Send the queue's failed messages again, with fresh deliveries. It waits for room as long as *--timeout*.

*shutdown* _cache_ _queue_
	End the queue's stream. Sends fail from now on, and receivers end when nothing is left.

*put* _cache_ [_file_]
	Publish a file or standard input for good, and print its handle.

*get* _cache_ _handle_
	Write a publication's bytes to standard output; with *--json*, in hex.

*rm* _cache_ _handle_
	Revoke a publication, share or offer.

*create* _cache_ *--size* _size_ [_option_]...
	Create a cache. It is no error if one exists that agrees with every option given.

*set* _cache_ _option_...
	Change *--prewarm*, *--reserve*, *--owner*, *--group* or *--mode*.

*destroy* _cache_ [*--force*]
	Destroy a cache that has no objects in use; with *--force*, one that has no attachments.

*create-queue* _cache_ _queue_ [_option_]...
	Create a queue. It is no error if one exists that agrees with every option given.

*destroy-queue* _cache_ _queue_
	Destroy a queue that nobody has open, and free what waits in it.

*shrink* [_cache_]
	Give every wholly free slab above the reserve back to the kernel.

*reload*
	Have the daemon apply its config files again.

# CACHE OPTIONS

A _size_ is written *4096*, *4k* or *"4 KiB"*, a _duration_ *200ms* or *5min*, and a _mode_ in octal.

@OPTION_FLAGS@

# QUEUE OPTIONS

@QUEUE_FLAGS@

# ENVIRONMENT

*SLABD_SOCKET* is the default socket. *NO_COLOR* turns colour off.

# EXIT STATUS

0 on success, 1 on failure, and 2 for a bad command line.

# SEE ALSO

*slabd*(8), *slabd.conf*(5)
