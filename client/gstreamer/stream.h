/* What both elements have: a stream's two queues, its properties, and waits that can be
 * interrupted. */
#pragma once

#include <gio/gio.h>

#include "attachment.h"

enum {
	PROPERTY_STREAM = 1,
	PROPERTY_CACHE,
	PROPERTY_SOURCES,
	PROPERTY_LIMIT_BYTES,
	PROPERTY_COPIES,
	PROPERTY_OF_THE_ELEMENT,
};

struct stream {
	GstElement *element;

	/* The object lock guards these. A number is 0, and a name NULL, until it is set. */
	gchar *wanted_name, *wanted_cache;
	guint sources;
	guint64 limit_bytes, copies;
	GstSlabdAttachment
		*attachment; /* only the streaming thread changes it, or the start and the stop */

	gchar *name, *cache_name; /* of the stream that is open */
	slabd_queue *buffers, *caps;
	slabd_queue *watch; /* the caps again, for stream_is_lost() */
	GCancellable *interruption;
	GstClockTimeDiff clock_offset;
};

void stream_init(struct stream *stream, gpointer element);
void stream_finalize(struct stream *stream);
void stream_install_properties(GObjectClass *class);
void stream_set_property(struct stream *stream, guint id, const GValue *value);
void stream_get_property(struct stream *stream, guint id, GValue *value);

/* If this fails, it has posted an error. */
gboolean stream_open(struct stream *stream);
void stream_close(struct stream *stream);
/* Cheap enough for each buffer. It learns of a loss within a second. */
gboolean stream_is_lost(struct stream *stream);
/* After -EIDRM: closes it, so that it can be opened again in a new cache. */
void stream_abandon(struct stream *stream);
/* Posts slabd's last error, with advice for this errno. Returns GST_FLOW_ERROR. */
GstFlowReturn stream_fail(struct stream *stream, int error);

/* Waits until a descriptor, if any, is readable, or the time is up. Returns FALSE if interrupted.
 */
gboolean stream_wait(struct stream *stream, int fd, int timeout_ms);
void stream_count_copy(struct stream *stream);
/* The monotonic time at which the element's running time was 0. */
GstClockTimeDiff stream_origin(struct stream *stream);

/* Whether there are caps, and they are fixed and of that media type. */
gboolean caps_are(const GstCaps *caps, const char *name);
