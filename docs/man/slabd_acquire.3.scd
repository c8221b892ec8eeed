slabd_acquire(3)

# NAME

slabd\_acquire, slabd\_try\_acquire, slabd\_acquire\_wait, slabd\_acquire\_size, slabd\_acquire\_size\_wait, slabd\_acquire\_bulk, slabd\_handle\_of, slabd\_release, slabd\_release\_bulk, slabd\_cache\_fd, slabd\_acquire\_inline, slabd\_acquire\_size\_inline, slabd\_release\_inline - take and give back objects

# SYNOPSIS

```
#include <slabd.h>

int slabd_acquire(slabd_cache *cache, struct slabd_object *ret);
int slabd_try_acquire(slabd_cache *cache, struct slabd_object *ret);
int slabd_acquire_wait(slabd_cache *cache, int timeout_ms, struct
        slabd_object *ret);
int slabd_acquire_size(slabd_cache *cache, size_t size, struct
        slabd_object *ret);
int slabd_acquire_size_wait(slabd_cache *cache, size_t size, int
        timeout_ms, struct slabd_object *ret);
int slabd_handle_of(slabd_cache *cache, const void *data, slabd_handle
        *ret);
int slabd_acquire_bulk(slabd_cache *cache, struct slabd_object *ret,
        size_t count);
int slabd_release(slabd_cache *cache, slabd_handle handle);
int slabd_release_bulk(slabd_cache *cache, const struct slabd_object
        *objects, size_t count);
int slabd_cache_fd(slabd_cache *cache);

#include <slabd-inline.h>

int slabd_acquire_inline(slabd_cache *cache, struct slabd_object *ret);
int slabd_acquire_size_inline(slabd_cache *cache, size_t size, struct
        slabd_object *ret);
int slabd_release_inline(slabd_cache *cache, slabd_handle handle);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

*slabd\_acquire*() gives the caller an object, with its handle, address and size. If none is free, it
waits for the cache to grow. It makes a system call only for growth, or to take back what another
thread keeps. A process's first one also registers for *membarrier*(2), which can take 13 ms if it has threads. The wait ends at the
connection's timeout, which starts again whenever the growth makes progress.

*slabd\_try\_acquire*() only asks for the growth. It never waits, except that after a broken
connection a failing call may take 20 ms to learn whether the cache is lost.
*slabd\_acquire\_wait*() also waits at the limit, for so many milliseconds or with -1 for ever.
*slabd\_acquire\_bulk*() acquires all the objects or none.

*slabd\_acquire\_size*() gives an object of that size, from the smallest class that holds it.
Above 64 KiB it takes a free object of one of the next three classes, if it would otherwise have to grow.
The other calls give the largest. It works on a cache without size classes too.
*slabd\_acquire\_size\_wait*() waits as *slabd\_acquire\_wait*() does, but with a timeout of 0
is like *slabd\_try\_acquire*().

At the limit, the size that has waited longest gets a turn, in which waiting calls for other sizes hold back.
A turn lapses when releases stop, so it serves a waiter as long as one comes each second.

*slabd\_cache\_fd*() gives a descriptor that is readable when an acquire that failed may succeed.
It stays so until another, of a single object, has failed. Only poll it; it is closed with the cache, and a forked
child must ask for it again. Releases reach it by way of the daemon, and without one it is readable once a second. From then on,
calls that never wait count as waiting for their turn, and give *EAGAIN* during another's.

*slabd\_handle\_of*() gives the handle under which this attachment holds or borrows the object
that contains an address. If it borrows the object several times, that is one of those.

An object holds whatever its last user left, unless the cache has a prototype or
SLABD\_CACHE\_ZERO.

*slabd\_release*() gives back an object that this attachment acquired, claimed or borrowed,
from any thread. *slabd\_release\_bulk*() releases every object whose handle is good, and
fails if any was not.

The three inline functions make the same checks and give the same results
without a call, in C99 or C++. They mix freely with the calls. They fall back to those in a cache that
resets objects or debugs, for objects above 64 KiB, under a memory checker, and while any attachment of the cache is prefaulted or is refused
*membarrier*(2). They tie a program to one format of shared memory.
With a library of another, it does not start until it has been built again.

# ERRORS

A failure is a negative errno, and *slabd\_last\_error*(3) names its cause.

*ENOSPC*
	The cache is at its limit.

*EAGAIN*
	The cache has to grow first.

*ETIMEDOUT, EINTR*
	A wait ran out, or met a signal.

*ENOMEM*
	A budget or the host has no room for growth, or the slabs of other size classes leave no gap for
	a large one. From *slabd\_try\_acquire*(), that was so the last
	time that it asked.

*EINVAL, EMSGSIZE*
	The size is 0, or above the object size. Or the address is not in this attachment.

*EROFS*
	The attachment is read-only.

*EIDRM*
	The cache was destroyed or lost. Close it, and create or open it again.

*ESTALE*
	The handle or address names nothing that this attachment holds. Nothing has changed.

*EUCLEAN*
	A debug option found a misuse. A release has happened all the same.

# SEE ALSO

*slabd\_connect*(3), *slabd\_cache\_create*(3), *slabd\_cache\_peer*(3), *slabd\_offer*(3), *slabd*(8)
