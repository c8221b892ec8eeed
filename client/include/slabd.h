/*
 * libslabd: named caches of objects, shared between processes.
 *
 * A call that fails returns a negative errno, and slabd_last_error() says why. Every call is
 * thread-safe, except that closing something must not race with its use. After fork() the child
 * owns nothing of its parent's, and may go on using the same `slabd` and `slabd_cache`.
 * <slabd-inline.h> has inline versions of acquire and release.
 * pthread_cancel() acts only in the calls that can wait without end, and leaks nothing.
 */
#ifndef SLABD_H
#define SLABD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Saves the jump through the PLT. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__)
#define SLABD_HOT __attribute__((__noplt__))
#else
#define SLABD_HOT
#endif

typedef struct slabd slabd;
/* An attachment: one process's mapping of one cache. It owns the objects that it takes. */
typedef struct slabd_cache slabd_cache;
/* One use of one object. Never 0; in text, 16 hex digits. */
typedef uint64_t slabd_handle;
/* An attachment, as others name it. Never 0. */
typedef uint64_t slabd_peer;

#define SLABD_ANYONE UINT64_MAX
#define SLABD_NEVER UINT64_MAX
#define SLABD_PERSIST (1u << 0) /* a publication outlives its publisher */

struct slabd_object {
	slabd_handle handle;
	void *data;
	size_t size;
};

#define SLABD_CACHE_ZERO (1u << 0) /* at every acquire, clear what the prototype does not cover */
#define SLABD_CACHE_NO_REAP (1u << 1) /* never give pages back: for io_uring, CUDA or RDMA */

/*
 * For debugging. A call that finds a misuse fails with -EUCLEAN, once: an acquire then gives no
 * object, a release has released it all the same, and a hand-off leaves it yours.
 */
#define SLABD_CACHE_POISON (1u << 2)   /* an acquire finds a write since the last release */
#define SLABD_CACHE_RED_ZONE (1u << 3) /* a release or hand-off finds an overrun */
#define SLABD_CACHE_TRACK (1u << 4)    /* record the call sites of acquire and release */

#define SLABD_CACHE_TEMPORARY (1u << 5) /* destroyed, with all in it, once nobody is attached */

/* Zero means the default. */
struct slabd_cache_options {
	size_t struct_size;    /* sizeof(struct slabd_cache_options) */
	size_t object_size;    /* 1 byte to 16 GiB */
	size_t align;	       /* a power of two up to 2 MiB; 64, or less for smaller objects */
	size_t prewarm;	       /* objects made at once */
	size_t reserve;	       /* objects never reaped */
	size_t limit;	       /* objects at most; what fits in 4 GiB, from 16 to 2^24 */
	const void *prototype; /* copied over the start of an object at every acquire */
	size_t prototype_size;
	uint64_t flags;		   /* SLABD_CACHE_* */
	uint64_t offer_timeout_ms; /* when untaken offers expire, or SLABD_NEVER; 5 minutes */
	uint32_t max_readers;	   /* borrows of one object at a time, up to 1024; 16 */
	uint32_t mode;		   /* attaching takes both r and w; 0600 */
	uint32_t owner;		   /* a user ID; the caller's */
	uint32_t group;		   /* a group ID; the caller's */
	size_t min_object_size;	   /* if set, the cache has size classes from here to object_size */
	uint64_t limit_bytes;	   /* for all classes together; 4 GiB */
	size_t max_meta_size;	   /* of a message, up to 4 KiB; 64 */
};

struct slabd_cache_stats {
	size_t struct_size; /* sizeof(struct slabd_cache_stats) */
	uint64_t padded_size;
	uint64_t active_objects;
	uint64_t total_objects;
	uint64_t slabs;
	uint64_t resident_bytes;
	uint64_t attachments;
};

/*
 * NULL means $SLABD_SOCKET, else $XDG_RUNTIME_DIR/slabd/socket if it exists, else
 * /run/slabd/socket. Later requests reconnect as they need to.
 */
int slabd_connect(const char *socket_path, slabd **ret);
/* Open caches stay usable until they are closed. */
void slabd_disconnect(slabd *daemon);
/* How long a request may take before it fails with -ETIMEDOUT; 5000 at first. */
int slabd_set_timeout(slabd *daemon, int timeout_ms);

/* Opens the cache instead if it exists and agrees with every option that is set; else -EEXIST. */
int slabd_cache_create(slabd *daemon, const char *name, const struct slabd_cache_options *options,
		       slabd_cache **ret);
int slabd_cache_open(slabd *daemon, const char *name, slabd_cache **ret);
/* Objects are mapped read-only, so a stray write faults. An acquire is -EROFS. */
#define SLABD_OPEN_READ_ONLY (1u << 0)
int slabd_cache_open_flags(slabd *daemon, const char *name, unsigned flags, slabd_cache **ret);
/* Releases all that this attachment holds. The cache lives on. */
void slabd_cache_close(slabd_cache *cache);
/* The same, but its pointers stay harmless until it is closed: for a language with a collector. */
void slabd_cache_detach(slabd_cache *cache);
/* -EBUSY while objects are in use. */
int slabd_cache_destroy(slabd *daemon, const char *name);
/* Gives back every wholly free slab above the reserve. NULL means every cache that you may use. */
int slabd_cache_shrink(slabd *daemon, const char *name);

/* The options, with defaults filled in, as they were when the cache was opened. */
int slabd_cache_get_options(slabd_cache *cache, struct slabd_cache_options *ret);
/* Asks the daemon. */
int slabd_cache_get_stats(slabd_cache *cache, struct slabd_cache_stats *ret);
/*
 * The addresses at which this attachment's objects can lie, to register with a device. While the
 * attachment lasts, no page is given back, and its borrows lie in this range and can be written to.
 */
int slabd_cache_range(slabd_cache *cache, void **ret_start, size_t *ret_size);
int slabd_cache_peer(slabd_cache *cache, slabd_peer *ret);
/* Tells this cache from any other that has had its name. */
uint64_t slabd_cache_id(slabd_cache *cache);

/*
 * For real-time use: maps the reserve's pages now. Within the reserve, up to 64 threads then see no
 * page fault from this cache and no system call. Call it again in a forked child.
 */
int slabd_cache_prefault(slabd_cache *cache);
/*
 * Keeps `count` objects of that size ready and mapped, while this attachment lasts. A count of 0
 * ends that. The reserves of all attachments add up, and anybody may acquire from them.
 */
int slabd_cache_reserve(slabd_cache *cache, size_t size, size_t count);
/*
 * A descriptor that is readable when an acquire that failed may succeed. It stays so until another
 * has failed. The other rules are those of slabd_queue_fd().
 */
int slabd_cache_fd(slabd_cache *cache);
/* Checks the poison and red zones of every object now. -EUCLEAN if any is damaged. */
int slabd_cache_verify(slabd_cache *cache);

/* Waits for growth if it must. -ENOSPC at the limit. */
SLABD_HOT int slabd_acquire(slabd_cache *cache, struct slabd_object *ret);
/*
 * Never waits: -EAGAIN if the cache has to grow first, which it has then been asked to; -ENOMEM if
 * it could not.
 */
SLABD_HOT int slabd_try_acquire(slabd_cache *cache, struct slabd_object *ret);
/* At the limit, waits for a release; -1 means without end. -ETIMEDOUT, or -EINTR on a signal. */
SLABD_HOT int slabd_acquire_wait(slabd_cache *cache, int timeout_ms, struct slabd_object *ret);
/* As slabd_acquire(), and `ret->size` is `size`. -EMSGSIZE above object_size. */
SLABD_HOT int slabd_acquire_size(slabd_cache *cache, size_t size, struct slabd_object *ret);
/* As slabd_acquire_wait(); with a timeout of 0, as slabd_try_acquire(). */
SLABD_HOT int slabd_acquire_size_wait(slabd_cache *cache, size_t size, int timeout_ms,
				      struct slabd_object *ret);
/* The handle of the held or borrowed object that contains this address: for free callbacks. */
int slabd_handle_of(slabd_cache *cache, const void *data, slabd_handle *ret);
/* -ESTALE, and nothing changes, unless this attachment holds or borrows what the handle names. */
SLABD_HOT int slabd_release(slabd_cache *cache, slabd_handle handle);

/* Acquires all `count` objects, or none. */
int slabd_acquire_bulk(slabd_cache *cache, struct slabd_object *ret, size_t count);
/* Releases every object whose handle is good. Returns an error if any was not. */
int slabd_release_bulk(slabd_cache *cache, const struct slabd_object *objects, size_t count);

/* To one taker, or SLABD_ANYONE. -ESRCH, and the object stays yours, if the taker is gone. */
SLABD_HOT int slabd_offer(slabd_cache *cache, slabd_handle handle, size_t length, slabd_peer taker);
/* Makes an offered object yours, under a new handle. Its size is the sender's length. */
SLABD_HOT int slabd_claim(slabd_cache *cache, slabd_handle handle, struct slabd_object *ret);
/* To these readers, one borrow each. Returns how many are alive; with none, the object is freed. */
SLABD_HOT int slabd_share(slabd_cache *cache, slabd_handle handle, size_t length,
			  const slabd_peer *readers, size_t count);
/* To any reader, any number of times, until it is revoked or this attachment ends. */
int slabd_publish(slabd_cache *cache, slabd_handle handle, size_t length, unsigned flags);
/* The data is read-only. Release `ret->handle` when done. -EUSERS beyond max_readers. */
SLABD_HOT int slabd_borrow(slabd_cache *cache, slabd_handle handle, struct slabd_object *ret);
/*
 * A second reference to the first `length` bytes of what you hold or borrow, to send or release.
 * The first handle stays good, as a borrow. Its pointer stays valid, and must no longer be written
 * through. Each reference counts against max_readers; beyond that, -EUSERS.
 */
int slabd_clone(slabd_cache *cache, slabd_handle handle, size_t length, struct slabd_object *ret);
/* No more takers; borrowers keep theirs. -ESTALE if nothing was left to take. */
int slabd_revoke(slabd_cache *cache, slabd_handle handle);

/*
 * A named queue of one cache's objects. Whoever may attach to the cache may use it. An object whose
 * send has returned stays queued until it is received, whoever dies. Threads may share a queue. A
 * forked child goes on using it, but inherits no subscription.
 */
typedef struct slabd_queue slabd_queue;

#define SLABD_QUEUE_BROADCAST (1u << 0)	  /* every subscriber borrows each object */
#define SLABD_QUEUE_KEEP_FAILED (1u << 1) /* failed messages never give way */
#define SLABD_DROP_OLDEST (1u << 16)	  /* else a subscriber that is behind holds senders back */

/* Zero means the default. */
struct slabd_queue_options {
	size_t struct_size;	 /* sizeof(struct slabd_queue_options) */
	uint64_t flags;		 /* SLABD_QUEUE_* */
	uint32_t depth;		 /* objects waiting at most, up to 2^20; 256 */
	uint32_t max_deliveries; /* before an unfinished message has failed; up to 63; 1 */
	uint32_t retain;  /* a new subscriber starts with this many of the latest; up to depth */
	uint32_t spin_us; /* how long a call spins before it sleeps */
};

#define SLABD_MESSAGE_SHARED (1u << 0)	 /* it is borrowed, and so read-only */
#define SLABD_MESSAGE_DIED (1u << 1)	 /* its last receiver died with it */
#define SLABD_MESSAGE_REQUEUED (1u << 2) /* its last receiver gave it back */

struct slabd_message {
	struct slabd_object object; /* release it, or send it on */
	uint64_t sequence;	    /* its position in the queue, from 0; a repeat keeps it */
	uint32_t deliveries;	    /* 1 the first time */
	uint32_t dropped;	    /* how many this subscriber missed just before it */
	const void *meta;	    /* valid while you hold the message; NULL if it has none */
	uint32_t meta_size;
	uint32_t flags;	   /* SLABD_MESSAGE_* */
	uint64_t reply_to; /* 0 if no answer is wanted */
};

/*
 * Opens the queue instead if it exists and agrees with every option that is set; else -EEXIST. The
 * options may be NULL. With a NULL name it is for replies, and ends when its creator closes it or
 * dies.
 */
int slabd_queue_create(slabd_cache *cache, const char *name,
		       const struct slabd_queue_options *options, slabd_queue **ret);
int slabd_queue_open(slabd_cache *cache, const char *name, slabd_queue **ret);
/*
 * The work queue of this one's failed messages, which is also listed and opened as "NAME/failed".
 * They wait there until they are received, or their memory is needed.
 */
int slabd_queue_open_failed(slabd_queue *queue, slabd_queue **ret);
/* With defaults filled in. */
int slabd_queue_get_options(slabd_queue *queue, struct slabd_queue_options *ret);
/* How many messages wait; in a broadcast, how many are kept. It does not ask the daemon. */
int slabd_queue_count(slabd_queue *queue);
/* In a broadcast, the subscribers that drop miss all but the newest `keep` messages so far. */
int slabd_queue_trim(slabd_queue *queue, uint32_t keep);
/* What was sent stays queued, and what was received stays yours. */
void slabd_queue_close(slabd_queue *queue);
/*
 * Frees what waits in it, and its failed messages. -EBUSY while it is open anywhere, or an object
 * may still come again.
 */
int slabd_queue_destroy(slabd_cache *cache, const char *name);
/*
 * For a broadcast queue; it lasts until the close. A depth of 0 is the queue's, and the flags are 0
 * or SLABD_DROP_OLDEST. -EUSERS beyond the cache's max_readers.
 */
int slabd_queue_subscribe(slabd_queue *queue, uint32_t depth, unsigned flags);
/*
 * A descriptor that is readable when a receive (POLLIN) or a send (POLLOUT) may succeed. It stays
 * so until such a call, with a timeout of 0, gives -EAGAIN. Only poll it; it is closed with the
 * queue. A forked child must ask for it again before polling it.
 */
int slabd_queue_fd(slabd_queue *queue, int event);

/*
 * A timeout of 0 gives -EAGAIN, and -1 has no end. A wait may end with -ETIMEDOUT, -EINTR on a
 * signal, -EPIPE after a shutdown, or -EIDRM if the cache is gone. After any failure the object is
 * still yours. A borrow can be sent too. A leased or borrowed message keeps its envelope.
 */
SLABD_HOT int slabd_send(slabd_queue *queue, slabd_handle handle, size_t length, int timeout_ms);
SLABD_HOT int slabd_receive(slabd_queue *queue, int timeout_ms, struct slabd_message *ret);
/*
 * These wait only for the first, and return how many. An object's size is its length. A repeat is
 * received alone.
 */
int slabd_send_bulk(slabd_queue *queue, const struct slabd_object *objects, size_t count,
		    int timeout_ms);
int slabd_receive_bulk(slabd_queue *queue, int timeout_ms, struct slabd_message *ret, size_t count);
/*
 * What comes from a work queue is leased: if this process dies before it has released the object or
 * handed it on, the message comes again, or after its last delivery has failed. This ends the lease
 * sooner. The message will not come again, and the object stays yours.
 */
int slabd_acknowledge(slabd_cache *cache, slabd_handle handle);
/*
 * Gives a message back unfinished, to the back of its queue; after its last delivery, it has
 * failed. Never waits for room.
 */
int slabd_requeue(slabd_queue *queue, slabd_handle handle);

struct slabd_envelope {
	size_t struct_size;    /* sizeof(struct slabd_envelope) */
	const void *meta;      /* it is copied */
	size_t meta_size;      /* up to the cache's max_meta_size */
	slabd_queue *reply_to; /* a work queue of the same cache, or NULL */
};

/* With this envelope in place of any that the message had; with NULL, with none. */
int slabd_send_envelope(slabd_queue *queue, slabd_handle handle, size_t length,
			const struct slabd_envelope *envelope, int timeout_ms);
/*
 * To the `reply_to` of a request that you still hold, with its metadata. The handle may be the
 * request's own. -EPIPE, and the object stays yours, if the asker is gone.
 */
int slabd_reply(slabd_cache *cache, const struct slabd_message *request, slabd_handle handle,
		size_t length, int timeout_ms);

/*
 * If this process keeps a message from this slabd_queue for longer, the kernel kills it. 0 turns
 * that off. A slabd call that waits keeps restarting its thread's times. A bulk receive then
 * returns one.
 */
int slabd_queue_set_deadline(slabd_queue *queue, int timeout_ms);
/* Starts that message's time again. */
int slabd_extend(slabd_queue *queue, slabd_handle handle);

/*
 * Sends then give -EPIPE; so do receives, once nothing waits and nothing can come back. It lasts
 * until the queue is destroyed.
 */
int slabd_queue_shutdown(slabd_queue *queue);

struct slabd_queue_stats {
	size_t struct_size; /* sizeof(struct slabd_queue_stats) */
	uint64_t waiting, leased, failed, senders, receivers;
};

/* Asks the daemon. */
int slabd_queue_get_stats(slabd_queue *queue, struct slabd_queue_stats *ret);

/*
 * Calls any method of the protocol, such as "io.slabd.ListCaches". The parameters are a JSON object
 * or NULL, and the reply is a JSON object, to be given to free().
 */
int slabd_call(slabd *daemon, const char *method, const char *parameters, char **ret_reply);

/*
 * The same for a method that streams, such as "io.slabd.Monitor"; it is called again after a
 * restart of the daemon. Goes on until `each` returns other than 0, and returns that if it is
 * negative; or until a signal, with -EINTR.
 */
int slabd_subscribe(slabd *daemon, const char *method, const char *parameters,
		    int (*each)(const char *reply, void *context), void *context);

/* This thread's last failure, as a sentence that is valid until its next call. */
const char *slabd_last_error(void);

#undef SLABD_HOT

#ifdef __cplusplus
}
#endif

#endif
