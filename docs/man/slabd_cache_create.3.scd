slabd_cache_create(3)

# NAME

slabd\_cache\_create, slabd\_cache\_open, slabd\_cache\_open\_flags, slabd\_cache\_close, slabd\_cache\_detach, slabd\_cache\_destroy, slabd\_cache\_shrink - make, attach to and remove caches

# SYNOPSIS

```
#include <slabd.h>

int slabd_cache_create(slabd *daemon, const char *name, const struct
        slabd_cache_options *options, slabd_cache **ret);
int slabd_cache_open(slabd *daemon, const char *name, slabd_cache
        **ret);
int slabd_cache_open_flags(slabd *daemon, const char *name, unsigned
        flags, slabd_cache **ret);
void slabd_cache_close(slabd_cache *cache);
void slabd_cache_detach(slabd_cache *cache);
int slabd_cache_destroy(slabd *daemon, const char *name);
int slabd_cache_shrink(slabd *daemon, const char *name);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

*slabd\_cache\_create*() makes a cache and attaches to it. If one of that name exists, agrees
with every option that is set, and belongs to the caller or the administrator, it attaches
to that. Set struct\_size to the size of the options; any other member that is zero has its
default. They are the options of *slabctl*(1), and a prototype, which is copied over the
start of an object at every acquire.

With _min\_object\_size_, the cache has size classes, four to each doubling. _limit\_bytes_ then
bounds the slabs of all classes together, and at that limit one class's wholly free slabs go to
another, except with SLABD\_CACHE\_NO\_REAP. Such a cache cannot have a _limit_, _prewarm_, _reserve_ or prototype, since those are of
one size. Without size classes, _limit\_bytes_ is
another way to give the _limit_.

_max\_meta\_size_ is the most metadata that one message may carry. See *slabd\_send\_envelope*(3).

A cache with SLABD\_CACHE\_TEMPORARY is destroyed, with all that is in it, within a second of its
last attachment's end. A forked child counts only from its first call. One that nobody has attached
to yet gets 10 seconds, which start again with a new daemon.

*slabd\_cache\_open*() attaches to a cache that exists. Each attachment owns the objects that
it takes, and *slabd\_cache\_close*() lets go of them all. A cache outlives its attachments,
until *slabd\_cache\_destroy*().

With SLABD\_OPEN\_READ\_ONLY, *slabd\_cache\_open\_flags*() maps the objects read-only, in a
forked child too. Such an attachment can claim, borrow, receive, hand on and release, but not
acquire, and it does not poison. That guards against bugs and not against malice, since it still
writes the bookkeeping.

*slabd\_cache\_detach*() ends the attachment as closing does, but leaves a private view at its
addresses until it is closed. Like closing, it must not race with use.

*slabd\_cache\_shrink*() gives back every wholly free slab above the reserve; with NULL, of
every cache that the caller may use.

# ERRORS

A failure is a negative errno, and *slabd\_last\_error*(3) names its cause.

*EINVAL*
	A bad name or option.

*E2BIG*
	An option that this library does not know is set.

*EEXIST*
	The cache exists, and differs.

*ENOENT*
	There is no such cache.

*EACCES*
	The mode or owner forbids it.

*EBUSY*
	Objects are in use; or the cache is from before an upgrade, and its old processes are still attached.

*ENOMEM, EDQUOT*
	A budget or a count is at its limit, or the process has no address space for the cache.
	A create that fails leaves no cache behind.

*EPROTO*
	The library and the daemon have different formats. The error says which to upgrade.

# SEE ALSO

*slabd\_connect*(3), *slabd\_cache\_peer*(3), *slabd\_acquire*(3), *slabd\_offer*(3), *slabd*(8)
