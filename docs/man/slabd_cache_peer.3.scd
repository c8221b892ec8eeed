slabd_cache_peer(3)

# NAME

slabd\_cache\_peer, slabd\_cache\_id, slabd\_cache\_range, slabd\_cache\_get\_options, slabd\_cache\_get\_stats, slabd\_cache\_prefault, slabd\_cache\_reserve, slabd\_cache\_verify - ask about an attached cache

# SYNOPSIS

```
#include <slabd.h>

int slabd_cache_peer(slabd_cache *cache, slabd_peer *ret);
uint64_t slabd_cache_id(slabd_cache *cache);
int slabd_cache_range(slabd_cache *cache, void **ret_start, size_t
        *ret_size);
int slabd_cache_get_options(slabd_cache *cache, struct
        slabd_cache_options *ret);
int slabd_cache_get_stats(slabd_cache *cache, struct slabd_cache_stats
        *ret);
int slabd_cache_prefault(slabd_cache *cache);
int slabd_cache_reserve(slabd_cache *cache, size_t size, size_t count);
int slabd_cache_verify(slabd_cache *cache);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

*slabd\_cache\_peer*() gives the ID by which others address this attachment.
*slabd\_cache\_id*() returns a number that tells the cache from any other that has had its
name. *slabd\_cache\_range*() gives the addresses at which objects can lie, and makes
them all accessible. Reading one allocates its page. While the attachment lasts no page is given back, so the range can be registered with a device. Its borrows then lie in that range, and can be written to.

*slabd\_cache\_get\_options*() gives the options as they were at attachment, and
*slabd\_cache\_get\_stats*() asks the daemon for the counts. Set struct\_size first.

*slabd\_cache\_prefault*() maps the pages of the reserve, so that up to 64 threads can use it
with no page fault and no system call. While the attachment lasts, every acquire and release in the cache takes a locked instruction,
so that nobody's need for an object interrupts those threads.

*slabd\_cache\_reserve*() keeps so many objects of that size ready and mapped, while this attachment lasts. Another call for
the same size class replaces the count, and 0 ends it. The reserves of all attachments add up, and anybody may acquire from them. A call that fails changes nothing.

*slabd\_cache\_verify*() checks every object's poison and red zone.

# ERRORS

A failure is a negative errno, and *slabd\_last\_error*(3) names its cause.

*EINVAL*
	struct\_size is not set, or there is no reserve to prefault.

*ENOSPC, ENOMEM, EDQUOT*
	The limit or a budget has no room for the reserve, or the cache has too many.

*EMSGSIZE*
	The size is above the object size.

*EIDRM*
	The cache was destroyed or lost.

*EUCLEAN*
	An object is damaged.

# SEE ALSO

*slabd\_connect*(3), *slabd\_cache\_create*(3), *slabd\_acquire*(3), *slabd\_offer*(3), *slabd*(8)
