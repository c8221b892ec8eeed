#include "sink.h"

#include <errno.h>
#include <gst/audio/audio.h>
#include <poll.h>

#include "backlog.h"
#include "record.h"
#include "stream.h"

#define PROPERTY_WAIT_FOR_READERS PROPERTY_OF_THE_ELEMENT
#define LOOK_INTERVAL_MS 20
/* A sink that has just been killed counts until the kernel has torn its process down. */
#define OTHER_SINK_LOOKS 25
#define NO_ROOM_PATIENCE (2 * GST_SECOND)
/* It means that the cache was lost, and that the stream has been opened again. */
#define FLOW_REOPENED GST_FLOW_CUSTOM_SUCCESS

struct _GstSlabdSink { /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
	GstBaseSink parent;
	struct stream stream;
	guint wait_for_readers;

	GstClockTimeDiff postponement; /* what it has added to its ts-offset */
	guint64 run, number;
	struct backlog *backlog;
	gchar *caps_text;
	guint64 caps_number; /* 0 until they have been sent */
	GstVideoInfo video;  /* its format is unknown unless the caps are of raw video */
};

G_DEFINE_TYPE(GstSlabdSink, gst_slabd_sink, GST_TYPE_BASE_SINK)

/* The sinks of one process are one sender to the daemon, so the attachment notes which has the
 * stream. */
static gboolean stream_swap_sink(struct stream *stream, GstSlabdSink *old, GstSlabdSink *new)
{
	return g_object_replace_data(G_OBJECT(stream->attachment), stream->name, old, new, NULL,
				     NULL);
}

static void sink_close(GstSlabdSink *sink)
{
	if (sink->stream.attachment)
		stream_swap_sink(&sink->stream, sink, NULL);
	stream_close(&sink->stream);
}

/* To send no message makes it count among the senders. */
static gboolean sink_claim_stream(GstSlabdSink *sink)
{
	struct stream *stream = &sink->stream;
	struct slabd_queue_stats stats = { sizeof(stats) };
	const gboolean is_first_here = stream_swap_sink(stream, NULL, sink);
	int r = slabd_send_bulk(stream->buffers, NULL, 0, 0);

	for (int looks = 0; is_first_here && r == 0 && looks < OTHER_SINK_LOOKS; looks++) {
		r = slabd_queue_get_stats(stream->buffers, &stats);
		if (r == 0 && stats.senders <= 1)
			return TRUE;
		g_usleep(LOOK_INTERVAL_MS * G_TIME_SPAN_MILLISECOND);
	}
	if (r < 0)
		stream_fail(stream, r);
	else
		GST_ELEMENT_ERROR(
			sink, RESOURCE, BUSY,
			("Stream \"%s\" has a sink already. Stop that, or choose another name; \"slabctl holders %s\" lists the processes",
			 stream->name, stream->cache_name),
			(NULL));
	return FALSE;
}

static gboolean sink_start(GstBaseSink *base)
{
	GstSlabdSink *sink = GST_SLABD_SINK(base);

	if (!stream_open(&sink->stream))
		return FALSE;
	if (!sink_claim_stream(sink)) {
		sink_close(sink);
		return FALSE;
	}
	sink->run = (guint64)g_random_int() << 32 | g_random_int() | 1;
	sink->number = sink->caps_number = 0;
	return TRUE;
}

/* A time that is not live must not run on while the sink waits for readers, or a flood would
 * follow. */
static void sink_postpone(GstSlabdSink *sink, GstClockTimeDiff time)
{
	GstBaseSink *base = GST_BASE_SINK(sink);

	gst_base_sink_set_ts_offset(base, gst_base_sink_get_ts_offset(base) + time);
	sink->postponement += time;
}

static gboolean sink_stop(GstBaseSink *base)
{
	GstSlabdSink *sink = GST_SLABD_SINK(base);

	sink_postpone(sink, -sink->postponement);
	sink_close(sink);
	g_clear_pointer(&sink->caps_text, g_free);
	return TRUE;
}

static GstFlowReturn sink_handle_error(GstSlabdSink *sink, int error)
{
	if (error != -EIDRM)
		return stream_fail(&sink->stream, error);
	stream_abandon(&sink->stream);
	if (!sink_start(GST_BASE_SINK(sink)))
		return GST_FLOW_ERROR;
	/* So that upstream asks for the new allocator. */
	gst_pad_push_event(GST_BASE_SINK_PAD(sink), gst_event_new_reconfigure());
	return FLOW_REOPENED;
}

/* A pause interrupts a wait too, and then the buffer must still be sent. */
static GstFlowReturn sink_wait(GstSlabdSink *sink, int fd, int timeout_ms)
{
	return stream_wait(&sink->stream, fd, timeout_ms)
		       ? GST_FLOW_OK
		       : gst_base_sink_wait_preroll(GST_BASE_SINK(sink));
}

static GstClockTimeDiff sink_running_time(GstSlabdSink *sink)
{
	return (GstClockTimeDiff)monotonic_now() - stream_origin(&sink->stream);
}

static GstFlowReturn sink_await_readers(GstSlabdSink *sink)
{
	struct slabd_queue_stats stats = { sizeof(stats) };
	GstFlowReturn flow = GST_FLOW_OK;
	guint wanted = 0;

	while (!sink->number && flow == GST_FLOW_OK) {
		const GstClockTimeDiff before = sink_running_time(sink);
		gboolean is_live = FALSE;
		int r;

		g_object_get(sink, "wait-for-readers", &wanted, NULL);
		r = wanted ? slabd_queue_get_stats(sink->stream.buffers, &stats) : 0;
		if (r == -EIDRM)
			return sink_handle_error(sink, r);
		if (r == 0 && stats.receivers >= wanted)
			break;
		flow = sink_wait(sink, -1, LOOK_INTERVAL_MS);
		gst_base_sink_query_latency(GST_BASE_SINK(sink), NULL, &is_live, NULL, NULL);
		if (flow == GST_FLOW_OK && !is_live)
			sink_postpone(sink, sink_running_time(sink) - before);
	}
	return flow;
}

/* While a lossless source has messages to take, room will come. Otherwise it may never. */
static GstFlowReturn sink_acquire(GstSlabdSink *sink, gsize size, struct slabd_object *ret)
{
	struct stream *stream = &sink->stream;
	GstFlowReturn flow = GST_FLOW_OK;

	for (guint64 give_up = monotonic_now() + NO_ROOM_PATIENCE; flow == GST_FLOW_OK;
	     flow = sink_wait(sink, -1, 0)) {
		int r = slabd_acquire_size_wait(stream->attachment->cache, MAX(size, 1),
						LOOK_INTERVAL_MS, ret);

		if (r == 0) {
			ret->size = size;
			break;
		}
		if (r != -ETIMEDOUT && r != -EINTR)
			return sink_handle_error(sink, r);
		if (slabd_queue_count(stream->buffers) > 0)
			give_up = monotonic_now() + NO_ROOM_PATIENCE;
		if (monotonic_now() < give_up)
			continue;
		/* This says whether room is lacking, or only the daemon. */
		r = slabd_acquire_size(stream->attachment->cache, MAX(size, 1), ret);
		if (r == 0)
			slabd_release(stream->attachment->cache, ret->handle);
		else if (r != -ETIMEDOUT)
			return sink_handle_error(sink, r);
	}
	return flow;
}

/* It takes the object, whatever comes of it. */
static GstFlowReturn sink_send(GstSlabdSink *sink, slabd_queue *queue,
			       const struct slabd_object *object, const void *meta, gsize meta_size)
{
	const struct slabd_envelope envelope = { sizeof(envelope), meta, meta_size };
	GstFlowReturn flow = GST_FLOW_OK;
	int r;

	while (flow == GST_FLOW_OK &&
	       (r = slabd_send_envelope(queue, object->handle, object->size, &envelope, 0)) ==
		       -EAGAIN &&
	       (r = slabd_queue_fd(queue, POLLOUT)) >= 0)
		flow = sink_wait(sink, r, -1);
	if (flow == GST_FLOW_OK && r == 0)
		return GST_FLOW_OK;
	slabd_release(sink->stream.attachment->cache, object->handle);
	return flow == GST_FLOW_OK ? sink_handle_error(sink, r) : flow;
}

static GstFlowReturn sink_send_caps(GstSlabdSink *sink)
{
	const char *text = sink->caps_text ?: "";
	struct slabd_object object;
	GstFlowReturn flow = sink_acquire(sink, strlen(text), &object);
	guint64 number;

	if (flow != GST_FLOW_OK)
		return flow;
	/* So that no two have the same time. */
	g_usleep(1);
	number = monotonic_now();
	memcpy(object.data, text, object.size);
	flow = sink_send(sink, sink->stream.caps, &object, &number, sizeof(number));
	if (flow == GST_FLOW_OK)
		sink->caps_number = number;
	return flow;
}

static guint64 time_to_monotonic(GstSlabdSink *sink, GstClockTime time, GstClockTimeDiff origin)
{
	const GstSegment *segment = &GST_BASE_SINK(sink)->segment;
	guint64 running;
	const int sign =
		segment->format == GST_FORMAT_TIME
			? gst_segment_to_running_time_full(segment, GST_FORMAT_TIME, time, &running)
			: 0;

	return sign ? (guint64)MAX(origin + sign * (GstClockTimeDiff)running, 0)
		    : GST_CLOCK_TIME_NONE;
}

static struct record record_begin(GstSlabdSink *sink, enum record_kind kind)
{
	return (struct record){ RECORD_VERSION,
				kind,
				.run = sink->run,
				.number = sink->number,
				.caps = sink->caps_number,
				.pts = GST_CLOCK_TIME_NONE,
				.dts = GST_CLOCK_TIME_NONE,
				.sent = monotonic_now(),
				.latency = gst_base_sink_get_latency(GST_BASE_SINK(sink)) };
}

static struct record record_of(GstSlabdSink *sink, GstBuffer *buffer)
{
	const GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
	const GstClockTimeDiff origin =
		stream_origin(&sink->stream) + gst_base_sink_get_ts_offset(GST_BASE_SINK(sink));
	struct record record = record_begin(sink, RECORD_BUFFER);

	record.flags = GST_BUFFER_FLAGS(buffer) &
		       ~(GST_BUFFER_FLAG_TAG_MEMORY | (GST_MINI_OBJECT_FLAG_LAST - 1));
	record.pts = time_to_monotonic(sink, GST_BUFFER_PTS(buffer), origin);
	record.dts = time_to_monotonic(sink, GST_BUFFER_DTS(buffer), origin);
	record.duration = GST_BUFFER_DURATION_IS_VALID(buffer)
				  ? (guint64)((double)GST_BUFFER_DURATION(buffer) /
					      ABS(GST_BASE_SINK(sink)->segment.rate))
				  : GST_CLOCK_TIME_NONE;
	record.offset = GST_BUFFER_OFFSET(buffer);
	record.offset_end = GST_BUFFER_OFFSET_END(buffer);
	if (GST_VIDEO_INFO_FORMAT(&sink->video) == GST_VIDEO_FORMAT_UNKNOWN)
		return record;
	record.width = GST_VIDEO_INFO_WIDTH(&sink->video);
	record.height = GST_VIDEO_INFO_HEIGHT(&sink->video);
	record.planes = GST_VIDEO_INFO_N_PLANES(&sink->video);
	for (guint plane = 0; plane < record.planes; plane++) {
		record.strides[plane] = (meta ? meta->stride : sink->video.stride)[plane];
		record.offsets[plane] = (meta ? meta->offset : sink->video.offset)[plane];
	}
	return record;
}

/* A stream has the planes of audio end to end, which a buffer that was clipped does not. */
static GstBuffer *buffer_without_gaps(GstBuffer *buffer)
{
	const GstAudioMeta *meta = gst_buffer_get_audio_meta(buffer);
	gboolean has_gaps;
	GstBuffer *packed;
	gsize plane_size;

	if (!meta || !meta->offsets)
		return gst_buffer_ref(buffer);
	plane_size = meta->samples * GST_AUDIO_INFO_BPS(&meta->info);
	has_gaps = gst_buffer_get_size(buffer) != plane_size * meta->info.channels;
	for (int channel = 0; channel < meta->info.channels; channel++)
		has_gaps |= meta->offsets[channel] != channel * plane_size;
	if (!has_gaps)
		return gst_buffer_ref(buffer);
	packed = gst_buffer_new();
	for (int channel = 0; channel < meta->info.channels; channel++)
		gst_buffer_copy_into(packed, buffer, GST_BUFFER_COPY_MEMORY, meta->offsets[channel],
				     plane_size);
	return packed;
}

static GstFlowReturn sink_copy_and_send(GstSlabdSink *sink, GstBuffer *bytes, struct record *record)
{
	struct slabd_object object;
	const GstFlowReturn flow = sink_acquire(sink, gst_buffer_get_size(bytes), &object);

	if (flow != GST_FLOW_OK)
		return flow;
	if (gst_buffer_extract(bytes, 0, object.data, object.size) != object.size) {
		slabd_release(sink->stream.attachment->cache, object.handle);
		GST_ELEMENT_ERROR(sink, RESOURCE, READ, ("A buffer's memory cannot be read"),
				  (NULL));
		return GST_FLOW_ERROR;
	}
	stream_count_copy(&sink->stream);
	return sink_send(sink, sink->stream.buffers, &object, record, sizeof(*record));
}

static GstFlowReturn sink_try_render(GstSlabdSink *sink, GstBuffer *buffer)
{
	g_autoptr(GstBuffer) bytes = buffer_without_gaps(buffer);
	GstFlowReturn flow = sink_await_readers(sink);
	struct slabd_object clone;
	struct record record;

	if (flow == GST_FLOW_OK && stream_is_lost(&sink->stream))
		flow = sink_handle_error(sink, -EIDRM);
	if (flow == GST_FLOW_OK && !sink->caps_number)
		flow = sink_send_caps(sink);
	if (flow != GST_FLOW_OK)
		return flow;
	record = record_of(sink, buffer);
	if (attachment_clone(sink->stream.attachment, bytes, &clone, &record.start))
		return sink_send(sink, sink->stream.buffers, &clone, &record, sizeof(record));
	return sink_copy_and_send(sink, bytes, &record);
}

static GstFlowReturn sink_try_end(GstSlabdSink *sink, GstBuffer *unused)
{
	struct slabd_object object;
	struct record record;
	GstFlowReturn flow = sink_await_readers(sink);

	if (flow == GST_FLOW_OK)
		flow = sink_acquire(sink, 0, &object);
	record = record_begin(sink, RECORD_END);
	return flow == GST_FLOW_OK
		       ? sink_send(sink, sink->stream.buffers, &object, &record, sizeof(record))
		       : flow;
}

static GstFlowReturn sink_persist(GstSlabdSink *sink,
				  GstFlowReturn (*try)(GstSlabdSink *, GstBuffer *),
				  GstBuffer *buffer)
{
	GstFlowReturn flow = sink->stream.buffers ? FLOW_REOPENED : GST_FLOW_ERROR;

	while (flow == FLOW_REOPENED)
		flow = try(sink, buffer);
	sink->number += flow == GST_FLOW_OK;
	return flow;
}

static GstFlowReturn sink_render(GstBaseSink *base, GstBuffer *buffer)
{
	GstSlabdSink *sink = GST_SLABD_SINK(base);
	const GstFlowReturn flow = sink_persist(sink, sink_try_render, buffer);

	if (flow == GST_FLOW_OK)
		slabd_queue_trim(sink->stream.buffers, backlog_add(sink->backlog, monotonic_now(),
								   gst_buffer_get_size(buffer)));
	return flow;
}

/* A seek starts the running time again. */
static gboolean sink_event(GstBaseSink *base, GstEvent *event)
{
	if (GST_EVENT_TYPE(event) == GST_EVENT_FLUSH_STOP)
		sink_postpone(GST_SLABD_SINK(base), -GST_SLABD_SINK(base)->postponement);
	return GST_BASE_SINK_CLASS(gst_slabd_sink_parent_class)->event(base, event);
}

static GstFlowReturn sink_wait_event(GstBaseSink *base, GstEvent *event)
{
	const GstFlowReturn flow =
		GST_BASE_SINK_CLASS(gst_slabd_sink_parent_class)->wait_event(base, event);

	return flow == GST_FLOW_OK && GST_EVENT_TYPE(event) == GST_EVENT_EOS
		       ? sink_persist(GST_SLABD_SINK(base), sink_try_end, NULL)
		       : flow;
}

/* Whatever memory a buffer comes in, it arrives in ordinary memory. */
static gboolean sink_set_caps(GstBaseSink *base, GstCaps *caps)
{
	GstSlabdSink *sink = GST_SLABD_SINK(base);
	g_autoptr(GstCaps) plain = gst_caps_copy(caps);

	gst_caps_set_features_simple(plain, NULL);
	g_free(sink->caps_text);
	sink->caps_text = gst_caps_to_string(plain);
	sink->caps_number = 0;
	gst_video_info_init(&sink->video);
	return !caps_are(caps, "video/x-raw") || gst_video_info_from_caps(&sink->video, caps);
}

/* Some elements take the allocator only if a pool's size comes with it. */
static gboolean sink_propose_allocation(GstBaseSink *base, GstQuery *query)
{
	struct stream *stream = &GST_SLABD_SINK(base)->stream;
	GstVideoInfo video;
	GstCaps *caps;

	GST_OBJECT_LOCK(base);
	if (stream->attachment)
		gst_query_add_allocation_param(query, GST_ALLOCATOR(stream->attachment), NULL);
	GST_OBJECT_UNLOCK(base);
	gst_query_parse_allocation(query, &caps, NULL);
	if (caps_are(caps, "video/x-raw") && gst_video_info_from_caps(&video, caps)) {
		gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
		gst_query_add_allocation_pool(query, NULL, video.size, 0, 0);
	}
	return TRUE;
}

static gboolean sink_unlock(GstBaseSink *base)
{
	g_cancellable_cancel(GST_SLABD_SINK(base)->stream.interruption);
	return TRUE;
}

static gboolean sink_unlock_stop(GstBaseSink *base)
{
	g_cancellable_reset(GST_SLABD_SINK(base)->stream.interruption);
	return TRUE;
}

static void sink_set_property(GObject *object, guint id, const GValue *value, GParamSpec *unused)
{
	GstSlabdSink *sink = GST_SLABD_SINK(object);

	GST_OBJECT_LOCK(sink);
	if (id == PROPERTY_WAIT_FOR_READERS)
		sink->wait_for_readers = g_value_get_uint(value);
	else
		stream_set_property(&sink->stream, id, value);
	GST_OBJECT_UNLOCK(sink);
}

static void sink_get_property(GObject *object, guint id, GValue *value, GParamSpec *unused)
{
	GstSlabdSink *sink = GST_SLABD_SINK(object);

	GST_OBJECT_LOCK(sink);
	if (id == PROPERTY_WAIT_FOR_READERS)
		g_value_set_uint(value, sink->wait_for_readers);
	else
		stream_get_property(&sink->stream, id, value);
	GST_OBJECT_UNLOCK(sink);
}

static void sink_finalize(GObject *object)
{
	g_free(GST_SLABD_SINK(object)->backlog);
	stream_finalize(&GST_SLABD_SINK(object)->stream);
	G_OBJECT_CLASS(gst_slabd_sink_parent_class)->finalize(object);
}

static void gst_slabd_sink_class_init(GstSlabdSinkClass *class)
{
	static GstStaticPadTemplate pad =
		GST_STATIC_PAD_TEMPLATE("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS_ANY);
	GObjectClass *object = G_OBJECT_CLASS(class);
	GstBaseSinkClass *base = GST_BASE_SINK_CLASS(class);

	object->set_property = sink_set_property;
	object->get_property = sink_get_property;
	object->finalize = sink_finalize;
	stream_install_properties(object);
	g_object_class_install_property(
		object, PROPERTY_WAIT_FOR_READERS,
		g_param_spec_uint("wait-for-readers", "Wait for readers",
				  "How many sources to wait for before the first buffer", 0,
				  SOURCES_MAX, 0, G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS));
	gst_element_class_set_static_metadata(
		GST_ELEMENT_CLASS(class), "slabd sink", "Sink",
		"Sends buffers to other processes through shared memory", "The slabd authors");
	gst_element_class_add_static_pad_template(GST_ELEMENT_CLASS(class), &pad);
	base->start = sink_start;
	base->stop = sink_stop;
	base->set_caps = sink_set_caps;
	base->propose_allocation = sink_propose_allocation;
	base->render = sink_render;
	base->event = sink_event;
	base->wait_event = sink_wait_event;
	base->unlock = sink_unlock;
	base->unlock_stop = sink_unlock_stop;
}

static void gst_slabd_sink_init(GstSlabdSink *sink)
{
	stream_init(&sink->stream, sink);
	sink->backlog = g_new0(struct backlog, 1);
	gst_video_info_init(&sink->video);
	/* To keep the last buffer would make upstream take turns with one more, which is colder. */
	gst_base_sink_set_last_sample_enabled(GST_BASE_SINK(sink), FALSE);
}
