/*
 * This process's attachment to a cache, as an allocator. All elements that name the cache share it,
 * since only the attachment that borrows a buffer can send it on. Each memory keeps it alive.
 */
#pragma once

#include <gst/gst.h>
#include <slabd.h>

/* Muxers and payloaders send hundreds of buffers at once. backlog.h bounds their bytes. */
#define STREAM_DEPTH 4096
/* A lossless source holds the sink back once it is so many buffers behind. */
#define LOSSLESS_DEPTH 16
/* A source that drops lends so many buffers downstream. */
#define LENT_MAX 4
#define SOURCES_DEFAULT 32
#define SOURCES_MAX 200
#define LIMIT_BYTES_DEFAULT (G_GUINT64_CONSTANT(1) << 30)

GST_DEBUG_CATEGORY_EXTERN(slabd_debug);
#define GST_CAT_DEFAULT slabd_debug

G_DECLARE_FINAL_TYPE(GstSlabdAttachment, gst_slabd_attachment, GST_SLABD, ATTACHMENT, GstAllocator)

struct _GstSlabdAttachment { /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
	GstAllocator parent;
	slabd_cache *cache;
	guint sources;
	guint64 limit_bytes;
	gint is_lost;
};

/* Creates the cache if there is none; 0 means the default. If it fails, slabd_last_error() says
 * why. */
int attachment_get(const char *name, guint sources, guint64 limit_bytes, GstSlabdAttachment **ret);

/*
 * Takes over a message that has been received. `lent` is an atomic, reference-counted gint, which
 * counts the memory for as long as that lasts.
 */
GstMemory *attachment_lend(GstSlabdAttachment *attachment, const struct slabd_object *borrow,
			   gsize start, gint *lent);
/*
 * If the buffer lies in one object of the cache, makes a reference to that, and keeps GStreamer
 * from writing to it again. Returns whether it could.
 */
gboolean attachment_clone(GstSlabdAttachment *attachment, GstBuffer *buffer,
			  struct slabd_object *ret, guint32 *ret_start);
