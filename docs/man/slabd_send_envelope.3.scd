slabd_send_envelope(3)

# NAME

slabd\_send\_envelope, slabd\_reply, slabd\_clone - send metadata, answers and second references

# SYNOPSIS

```
#include <slabd.h>

int slabd_send_envelope(slabd_queue *queue, slabd_handle handle, size_t
        length, const struct slabd_envelope *envelope, int timeout_ms);
int slabd_reply(slabd_cache *cache, const struct slabd_message *request,
        slabd_handle handle, size_t length, int timeout_ms);
int slabd_clone(slabd_cache *cache, slabd_handle handle, size_t length,
        struct slabd_object *ret);
```

Build with *pkg-config --cflags --libs slabd*.

# DESCRIPTION

*slabd\_send\_envelope*() is *slabd\_send*(3) with an envelope, in place of any that the message had.
Set its _struct\_size_. The _meta\_size_ bytes at _meta_ are copied, and the receiver can read them while it
holds the message. _reply\_to_ is NULL, or a work queue of the same cache. A leased or borrowed message
that is sent on with *slabd\_send*() keeps its envelope, and any other has none.

*slabd\_reply*() sends an object to a request's _reply\_to_, with the request's metadata. The object may be
the request itself. The first reply to a queue with no name opens it, with no descriptor, and later ones
make no system call. Every reply to a named queue opens it anew. Opening asks the daemon, which may take as
long as any request, whatever the timeout; with a timeout of -1 it waits until the daemon is back.

*slabd\_clone*() gives a second reference to the first _length_ bytes of what the caller holds or borrows.
It is a borrow: read-only, and to be sent or released. The first handle stays good, as a borrow too, and
keeps any lease. Its pointer stays valid, and must no longer be written through. The object is freed with
its last reference, whoever dies. A subscriber needs a reference of its own, so a clone or a broadcast that
would leave none of max\_readers for it gives *EUSERS*.

# ERRORS

These are besides those of *slabd\_send*(3). After any failure the object is still the caller's.

*EMSGSIZE*
	The metadata is larger than the cache's max\_meta\_size.

*EPIPE*
	The asker is gone.

*EINVAL*
	The request wants no answer, or _reply\_to_ cannot be sent to.

*EUSERS*
	The object has as many references as its cache's max\_readers.

# SEE ALSO

*slabd\_send*(3), *slabd\_queue\_create*(3)
