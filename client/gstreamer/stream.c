#include "stream.h"

#include <errno.h>
#include <unistd.h>

#include "record.h"

/* A cache's name has 63 characters at most, and so has a queue's. */
#define STREAM_NAME_MAX (63 - strlen(CAPS_SUFFIX))
#define LIMIT_BYTES_MIN (64 << 10)
#define LIMIT_BYTES_MAX (G_GUINT64_CONSTANT(1) << 41)
/* The last user of a stream destroys its queues, perhaps just as another opens them. */
#define OPEN_TRIES 5
/* More than a lossless source can be behind, so that it can fetch the caps of any buffer. */
#define CAPS_KEPT (LOSSLESS_DEPTH + 4)
/* Two clocks cannot be read at one instant, so a smaller difference than this is noise. */
#define CLOCK_DRIFT_MAX (2 * GST_MSECOND)

void stream_init(struct stream *stream, gpointer element)
{
	stream->element = element;
	stream->interruption = g_cancellable_new();
}

void stream_finalize(struct stream *stream)
{
	g_free(stream->wanted_name);
	g_free(stream->wanted_cache);
	g_free(stream->name);
	g_free(stream->cache_name);
	g_object_unref(stream->interruption);
}

void stream_install_properties(GObjectClass *class)
{
	const GParamFlags flags =
		G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY;

	g_object_class_install_property(
		class, PROPERTY_STREAM,
		g_param_spec_string("stream", "Stream", "The stream's name", NULL, flags));
	g_object_class_install_property(
		class, PROPERTY_CACHE,
		g_param_spec_string(
			"cache", "Cache",
			"The cache that has the stream (default: gstreamer-UID, for all of a user's streams)",
			NULL, flags));
	g_object_class_install_property(
		class, PROPERTY_SOURCES,
		g_param_spec_uint("sources", "Sources",
				  "How many sources each stream of the cache may have", 1,
				  SOURCES_MAX, SOURCES_DEFAULT, flags));
	g_object_class_install_property(
		class, PROPERTY_LIMIT_BYTES,
		g_param_spec_uint64("limit-bytes", "Limit in bytes",
				    "The most shared memory that the cache takes", LIMIT_BYTES_MIN,
				    LIMIT_BYTES_MAX, LIMIT_BYTES_DEFAULT, flags));
	g_object_class_install_property(
		class, PROPERTY_COPIES,
		g_param_spec_uint64("copies", "Copies", "How many buffers this element has copied",
				    0, G_MAXUINT64, 0, G_PARAM_READABLE | G_PARAM_STATIC_STRINGS));
}

void stream_set_property(struct stream *stream, guint id, const GValue *value)
{
	gchar **text = id == PROPERTY_STREAM ? &stream->wanted_name : &stream->wanted_cache;

	if (id == PROPERTY_SOURCES) {
		stream->sources = g_value_get_uint(value);
	} else if (id == PROPERTY_LIMIT_BYTES) {
		stream->limit_bytes = g_value_get_uint64(value);
	} else {
		g_free(*text);
		*text = g_value_dup_string(value);
	}
}

void stream_get_property(struct stream *stream, guint id, GValue *value)
{
	if (id == PROPERTY_SOURCES)
		g_value_set_uint(value, stream->sources ?: SOURCES_DEFAULT);
	else if (id == PROPERTY_LIMIT_BYTES)
		g_value_set_uint64(value, stream->limit_bytes ?: LIMIT_BYTES_DEFAULT);
	else if (id == PROPERTY_COPIES)
		g_value_set_uint64(value, stream->copies);
	else
		g_value_set_string(value, id == PROPERTY_STREAM ? stream->wanted_name
								: stream->wanted_cache);
}

static const char *advice_for(int error)
{
	switch (-error) {
	case ENOENT:
	case ECONNREFUSED:
		return ". Both ends of a stream must use the same daemon, so start one that outlives them, such as with \"systemctl start slabd\"";
	case ENOSPC:
	case EMSGSIZE:
	case ETIMEDOUT:
		return ". Give the elements a higher limit-bytes, or a cache of their own";
	case ENOMEM:
		return ". Free some memory, or raise the budget in slabd.conf";
	default:
		return "";
	}
}

GstFlowReturn stream_fail(struct stream *stream, int error)
{
	g_autofree gchar *text = g_strdup_printf("Stream \"%s\": %s%s", stream->name,
						 slabd_last_error(), advice_for(error));

	if (error == -ENOSPC || error == -EMSGSIZE || error == -ENOMEM || error == -ETIMEDOUT)
		GST_ELEMENT_ERROR(stream->element, RESOURCE, NO_SPACE_LEFT, ("%s", text), (NULL));
	else
		GST_ELEMENT_ERROR(stream->element, RESOURCE, FAILED, ("%s", text), (NULL));
	return GST_FLOW_ERROR;
}

static int queue_open(slabd_cache *cache, const char *name, guint32 depth, guint32 retain,
		      slabd_queue **ret)
{
	const struct slabd_queue_options options = { sizeof(options), SLABD_QUEUE_BROADCAST,
						     .depth = depth, .retain = retain };
	int r = -ENOENT;

	for (int tries = 0; r == -ENOENT && tries < OPEN_TRIES; tries++)
		r = slabd_queue_create(cache, name, &options, ret);
	return r;
}

static int queues_open(struct stream *stream)
{
	g_autofree gchar *caps_name = g_strconcat(stream->name, CAPS_SUFFIX, NULL);
	slabd_cache *cache = stream->attachment->cache;
	int r = queue_open(cache, stream->name, STREAM_DEPTH, 0, &stream->buffers);

	r = r ?: queue_open(cache, caps_name, CAPS_KEPT, CAPS_KEPT, &stream->caps);
	r = r ?: slabd_queue_open(cache, caps_name, &stream->watch);
	return r ?: slabd_queue_subscribe(stream->watch, 1, SLABD_DROP_OLDEST);
}

/*
 * A busy queue never asks whether its cache has been lost, and an element that came later would
 * then wait in the next cache for ever. The queue of caps stands still, so a receive from that does
 * ask.
 */
gboolean stream_is_lost(struct stream *stream)
{
	struct slabd_message message;
	int r;

	while ((r = slabd_receive(stream->watch, 0, &message)) == 0)
		slabd_release(stream->attachment->cache, message.object.handle);
	return r == -EIDRM;
}

static void attachment_replace(struct stream *stream, GstSlabdAttachment *attachment)
{
	GstSlabdAttachment *old = stream->attachment;

	GST_OBJECT_LOCK(stream->element);
	stream->attachment = attachment;
	GST_OBJECT_UNLOCK(stream->element);
	gst_clear_object(&old);
}

static gboolean name_check(struct stream *stream)
{
	if (!stream->name || !*stream->name)
		GST_ELEMENT_ERROR(stream->element, RESOURCE, SETTINGS,
				  ("Set the property \"stream\" to the stream's name"), (NULL));
	else if (strlen(stream->name) > STREAM_NAME_MAX ||
		 g_str_has_suffix(stream->name, CAPS_SUFFIX))
		GST_ELEMENT_ERROR(
			stream->element, RESOURCE, SETTINGS,
			("A stream's name has up to %zu characters, and does not end in \"" CAPS_SUFFIX
			 "\"",
			 STREAM_NAME_MAX),
			(NULL));
	else
		return TRUE;
	return FALSE;
}

/* A cache keeps what its creator chose, so a property that cannot be honoured is an error. */
static gboolean limits_check(struct stream *stream, guint sources, guint64 limit_bytes)
{
	const GstSlabdAttachment *attachment = stream->attachment;

	if ((!sources || sources == attachment->sources) &&
	    (!limit_bytes || limit_bytes == attachment->limit_bytes))
		return TRUE;
	GST_ELEMENT_ERROR(
		stream->element, RESOURCE, SETTINGS,
		("Cache \"%s\" is in use with sources=%u and limit-bytes=%" G_GUINT64_FORMAT
		 ". Give every element the same, or give this stream a cache of its own with the property \"cache\"",
		 stream->cache_name, attachment->sources, attachment->limit_bytes),
		(NULL));
	return FALSE;
}

gboolean stream_open(struct stream *stream)
{
	GstSlabdAttachment *attachment = NULL;
	guint64 limit_bytes;
	guint sources;
	int r = -EIDRM;

	g_free(stream->name);
	g_free(stream->cache_name);
	GST_OBJECT_LOCK(stream->element);
	stream->name = g_strdup(stream->wanted_name);
	stream->cache_name =
		g_strdup(stream->wanted_cache) ?: g_strdup_printf("gstreamer-%u", getuid());
	sources = stream->sources;
	limit_bytes = stream->limit_bytes;
	GST_OBJECT_UNLOCK(stream->element);
	if (!name_check(stream))
		return FALSE;

	/* Another element may still have an attachment to a cache that has been lost. */
	for (int tries = 0; r == -EIDRM && tries < 2; tries++) {
		r = attachment_get(stream->cache_name, sources, limit_bytes, &attachment);
		attachment_replace(stream, attachment);
		r = r ?: queues_open(stream);
		if (r == -EIDRM)
			stream_abandon(stream);
	}
	if (r < 0)
		stream_fail(stream, r);
	else if (limits_check(stream, sources, limit_bytes))
		return TRUE;
	stream_close(stream);
	return FALSE;
}

/* The cache may go on for other streams. A destroy is refused while anybody else has the queue
 * open. */
static void queue_end(struct stream *stream, slabd_queue **queue, const char *suffix)
{
	g_autofree gchar *name = g_strconcat(stream->name, suffix, NULL);

	if (!*queue)
		return;
	g_clear_pointer(queue, slabd_queue_close);
	if (!g_atomic_int_get(&stream->attachment->is_lost))
		slabd_queue_destroy(stream->attachment->cache, name);
}

void stream_close(struct stream *stream)
{
	if (!stream->attachment)
		return;
	g_clear_pointer(&stream->watch, slabd_queue_close);
	queue_end(stream, &stream->buffers, "");
	queue_end(stream, &stream->caps, CAPS_SUFFIX);
	attachment_replace(stream, NULL);
}

void stream_abandon(struct stream *stream)
{
	GST_WARNING_OBJECT(stream->element, "%s", slabd_last_error());
	if (stream->attachment)
		g_atomic_int_set(&stream->attachment->is_lost, TRUE);
	stream_close(stream);
}

gboolean stream_wait(struct stream *stream, int fd, int timeout_ms)
{
	GPollFD fds[2] = { { fd, G_IO_IN }, { -1 } };
	const gboolean has_fd = g_cancellable_make_pollfd(stream->interruption, &fds[1]);

	g_poll(fds, G_N_ELEMENTS(fds), timeout_ms);
	if (has_fd)
		g_cancellable_release_fd(stream->interruption);
	return !g_cancellable_is_cancelled(stream->interruption);
}

void stream_count_copy(struct stream *stream)
{
	GST_OBJECT_LOCK(stream->element);
	stream->copies++;
	GST_OBJECT_UNLOCK(stream->element);
	GST_DEBUG_OBJECT(stream->element, "copied a buffer");
}

/* It reads the monotonic clock on both sides, since the thread may be preempted in between. */
GstClockTimeDiff stream_origin(struct stream *stream)
{
	g_autoptr(GstClock) clock = gst_element_get_clock(stream->element);
	const guint64 before = monotonic_now(), now = clock ? gst_clock_get_time(clock) : before,
		      after = monotonic_now();
	const GstClockTimeDiff offset = GST_CLOCK_DIFF(now, before),
			       error = GST_CLOCK_DIFF(before, after);

	if (ABS(offset - stream->clock_offset) > CLOCK_DRIFT_MAX + error)
		stream->clock_offset = offset;
	return (GstClockTimeDiff)gst_element_get_base_time(stream->element) + stream->clock_offset;
}

gboolean caps_are(const GstCaps *caps, const char *name)
{
	return caps && gst_caps_is_fixed(caps) &&
	       gst_structure_has_name(gst_caps_get_structure(caps, 0), name);
}
