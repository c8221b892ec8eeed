#include "source.h"

#include <errno.h>
#include <gst/audio/audio.h>
#include <poll.h>

#include "record.h"
#include "stream.h"

#define PROPERTY_LOSSLESS PROPERTY_OF_THE_ELEMENT
/* Beyond this a lossless source copies too, so that what lies downstream cannot fill the cache. */
#define LOSSLESS_LENT_MAX 16
/* What was sent this long before a source that drops began to play is stale. */
#define STALE_AGE (200 * GST_MSECOND)

struct _GstSlabdSrc { /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
	GstPushSrc parent;
	struct stream stream;
	gboolean wants_lossless; /* the object lock guards this and the next three */
	GstCaps *caps;		 /* of the buffers that it is giving; NULL if they have none */
	GstClockTime latency, playing_since;

	gboolean is_lossless;
	gint *lent;
	guint64 caps_number;
	GstCaps *fetched; /* the last that it has read, which may be for buffers still to come */
	guint64 fetched_number;
	GstVideoInfo video;
	GstAudioInfo audio;
	gboolean takes_video_meta; /* downstream does */

	guint64 run, next_number;
	gboolean has_break, needs_key_frame;
	gboolean has_origin;
	GstClockTimeDiff origin; /* the monotonic time of a timestamp of 0 */
	GstClockTimeDiff element_origin;
	GstClockTimeDiff latest,
		floor; /* the last timestamp, and the last before the origin was chosen */
};

G_DEFINE_TYPE(GstSlabdSrc, gst_slabd_src, GST_TYPE_PUSH_SRC)

static gboolean source_subscribe(GstSlabdSrc *source)
{
	struct stream *stream = &source->stream;
	struct slabd_queue_stats stats = { sizeof(stats) };
	const int r = slabd_queue_subscribe(stream->caps, 0, SLABD_DROP_OLDEST)
			      ?: slabd_queue_subscribe(stream->buffers, source->is_lossless ? LOSSLESS_DEPTH : 0, source->is_lossless ? 0 : SLABD_DROP_OLDEST)
			      ?: slabd_queue_get_stats(stream->buffers, &stats);

	if (r < 0)
		stream_fail(stream, r);
	else if (stats.receivers > stream->attachment->sources)
		GST_ELEMENT_ERROR(
			source, RESOURCE, BUSY,
			("Stream \"%s\" has its %u sources already. Start every element of cache \"%s\" with a higher \"sources\"",
			 stream->name, stream->attachment->sources, stream->cache_name),
			(NULL));
	else
		return TRUE;
	return FALSE;
}

static gboolean source_start(GstBaseSrc *base)
{
	GstSlabdSrc *source = GST_SLABD_SRC(base);

	g_object_get(source, "lossless", &source->is_lossless, NULL);
	source->run = source->caps_number = source->fetched_number = 0;
	if (!stream_open(&source->stream))
		return FALSE;
	if (source_subscribe(source))
		return TRUE;
	stream_close(&source->stream);
	return FALSE;
}

static void source_replace_caps(GstSlabdSrc *source, GstCaps *caps)
{
	GST_OBJECT_LOCK(source);
	gst_caps_replace(&source->caps, caps);
	GST_OBJECT_UNLOCK(source);
}

static gboolean source_stop(GstBaseSrc *base)
{
	GstSlabdSrc *source = GST_SLABD_SRC(base);

	stream_close(&source->stream);
	source_replace_caps(source, NULL);
	source->latest = 0;
	gst_clear_caps(&source->fetched);
	return TRUE;
}

/* The sink sends caps before the buffers that name them. Returns whether it has found them. */
static gboolean source_fetch_caps(GstSlabdSrc *source, guint64 number)
{
	struct slabd_message message;

	while (source->fetched_number < number &&
	       slabd_receive(source->stream.caps, 0, &message) == 0) {
		g_autofree gchar *text = g_strndup(message.object.data, message.object.size);

		if (message.meta_size == sizeof(number))
			memcpy(&source->fetched_number, message.meta, sizeof(number));
		gst_clear_caps(&source->fetched);
		source->fetched = *text ? gst_caps_from_string(text) : NULL;
		slabd_release(source->stream.attachment->cache, message.object.handle);
	}
	return source->fetched_number == number;
}

static gboolean source_adopt_caps(GstSlabdSrc *source)
{
	GstCaps *caps = source->fetched;

	source->caps_number = source->fetched_number;
	if (caps && source->caps && gst_caps_is_equal(caps, source->caps))
		return TRUE;
	gst_video_info_init(&source->video);
	gst_audio_info_init(&source->audio);
	if ((caps_are(caps, "video/x-raw") && !gst_video_info_from_caps(&source->video, caps)) ||
	    (caps_are(caps, "audio/x-raw") && !gst_audio_info_from_caps(&source->audio, caps)))
		return FALSE;
	source_replace_caps(source, caps);
	return gst_base_src_negotiate(GST_BASE_SRC(source));
}

/*
 * A source that drops follows its own clock, over a pause too. A lossless one keeps the spacing of
 * a whole run instead, and so does any after a producer that ran ahead of the clock.
 */
static void source_choose_origin(GstSlabdSrc *source, GstClockTime earliest)
{
	const GstClockTimeDiff own = stream_origin(&source->stream);

	if (source->has_origin && (source->is_lossless || own == source->element_origin))
		return;
	source->origin = source->element_origin = own;
	source->floor = source->latest;
	source->has_origin = TRUE;
	if (source->is_lossless || own + source->latest > (GstClockTimeDiff)monotonic_now())
		source->origin = MIN(own, (GstClockTimeDiff)earliest - source->latest);
}

/* The few buffers from just before the source began to play all get the time at which it did. */
static GstClockTime time_from_monotonic(const GstSlabdSrc *source, guint64 time)
{
	return GST_CLOCK_TIME_IS_VALID(time)
		       ? (GstClockTime)MAX((GstClockTimeDiff)time - source->origin, source->floor)
		       : GST_CLOCK_TIME_NONE;
}

static void source_note_latency(GstSlabdSrc *source, GstClockTime latency)
{
	gboolean has_changed;

	GST_OBJECT_LOCK(source);
	has_changed = source->latency != latency;
	source->latency = latency;
	GST_OBJECT_UNLOCK(source);
	if (has_changed)
		gst_element_post_message(GST_ELEMENT(source),
					 gst_message_new_latency(GST_OBJECT(source)));
}

static gboolean layout_is_usual(const GstVideoInfo *video, const struct record *record)
{
	for (guint plane = 0; plane < GST_VIDEO_INFO_N_PLANES(video); plane++)
		if (record->strides[plane] != video->stride[plane] ||
		    record->offsets[plane] != video->offset[plane])
			return FALSE;
	return TRUE;
}

/* For elements that know only the usual strides. It takes the buffer, and returns NULL if that is
 * too short. */
static GstBuffer *frame_repack(GstVideoInfo *video, GstBuffer *buffer)
{
	GstBuffer *packed = gst_buffer_new_allocate(NULL, video->size, NULL);
	GstVideoFrame from, to;
	gboolean is_copied = FALSE;

	if (gst_video_frame_map(&from, video, buffer, GST_MAP_READ)) {
		gst_buffer_memset(packed, 0, 0, video->size);
		if (gst_video_frame_map(&to, video, packed, GST_MAP_WRITE)) {
			is_copied = gst_video_frame_copy(&to, &from);
			gst_video_frame_unmap(&to);
		}
		gst_video_frame_unmap(&from);
	}
	gst_buffer_unref(buffer);
	if (!is_copied)
		gst_clear_buffer(&packed);
	return packed;
}

static void buffer_add_layout(GstSlabdSrc *source, GstBuffer *buffer, const struct record *record)
{
	const GstVideoInfo *video = &source->video;
	gsize offsets[GST_VIDEO_MAX_PLANES];
	gint strides[GST_VIDEO_MAX_PLANES];

	for (int plane = 0; plane < GST_VIDEO_MAX_PLANES; plane++) {
		offsets[plane] = record->offsets[plane];
		strides[plane] = record->strides[plane];
	}
	if (GST_VIDEO_INFO_FORMAT(video) != GST_VIDEO_FORMAT_UNKNOWN)
		gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE,
					       GST_VIDEO_INFO_FORMAT(video), video->width,
					       video->height, GST_VIDEO_INFO_N_PLANES(video),
					       offsets, strides);
	if (source->audio.bpf && source->audio.layout == GST_AUDIO_LAYOUT_NON_INTERLEAVED)
		gst_buffer_add_audio_meta(buffer, &source->audio,
					  gst_buffer_get_size(buffer) / source->audio.bpf, NULL);
}

/* It takes the borrow. What is lent downstream cannot give way, so beyond a few it copies. */
static GstBuffer *buffer_from(GstSlabdSrc *source, const struct slabd_object *borrow,
			      const struct record *record)
{
	const gboolean may_lend = g_atomic_int_get(source->lent) <
				  (source->is_lossless ? LOSSLESS_LENT_MAX : LENT_MAX);
	const gboolean must_repack =
		GST_VIDEO_INFO_FORMAT(&source->video) != GST_VIDEO_FORMAT_UNKNOWN &&
		!source->takes_video_meta &&
		(!layout_is_usual(&source->video, record) ||
		 borrow->size - record->start != source->video.size);
	GstBuffer *buffer = gst_buffer_new();

	gst_buffer_append_memory(buffer, attachment_lend(source->stream.attachment, borrow,
							 record->start, source->lent));
	buffer_add_layout(source, buffer, record);
	if (must_repack || !may_lend)
		stream_count_copy(&source->stream);
	if (must_repack)
		return frame_repack(&source->video, buffer);
	if (!may_lend)
		gst_buffer_replace_all_memory(
			buffer, gst_memory_copy(gst_buffer_peek_memory(buffer, 0), 0, -1));
	return buffer;
}

static void buffer_describe(GstSlabdSrc *source, GstBuffer *buffer, const struct record *record)
{
	const GstClockTime earliest = MIN(record->pts, record->dts);

	if (GST_CLOCK_TIME_IS_VALID(earliest)) {
		source_choose_origin(source, earliest);
		source->latest = (GstClockTimeDiff)time_from_monotonic(source, earliest);
	}
	source_note_latency(source, record->latency);
	GST_BUFFER_FLAG_SET(buffer,
			    record->flags | (source->has_break ? GST_BUFFER_FLAG_DISCONT : 0));
	GST_BUFFER_PTS(buffer) = time_from_monotonic(source, record->pts);
	GST_BUFFER_DTS(buffer) = time_from_monotonic(source, record->dts);
	GST_BUFFER_DURATION(buffer) = record->duration;
	GST_BUFFER_OFFSET(buffer) = record->offset;
	GST_BUFFER_OFFSET_END(buffer) = record->offset_end;
	source->has_break = source->needs_key_frame = FALSE;
}

enum verdict {
	GIVE,
	SKIP,
	END,
};

static gboolean record_is_stale(GstSlabdSrc *source, const struct record *record)
{
	gboolean is_stale;

	GST_OBJECT_LOCK(source);
	is_stale = !source->is_lossless && record->sent + STALE_AGE < source->playing_since;
	GST_OBJECT_UNLOCK(source);
	return is_stale;
}

static enum verdict source_judge(GstSlabdSrc *source, const struct record *record)
{
	const gboolean is_new_run = record->run != source->run;
	const gboolean has_missed_some = record->number != (is_new_run ? 0 : source->next_number);

	source->run = record->run;
	source->next_number = record->number + 1;
	source->has_break |= is_new_run || has_missed_some;
	source->needs_key_frame = has_missed_some || (source->needs_key_frame && !is_new_run);
	source->has_origin &= !is_new_run;
	/* The end of a run that it has seen nothing else of was meant for earlier sources. */
	if (record->kind == RECORD_END)
		return is_new_run && has_missed_some && !source->caps_number ? SKIP : END;
	if (record_is_stale(source, record) ||
	    (source->needs_key_frame && record->flags & GST_BUFFER_FLAG_DELTA_UNIT) ||
	    (record->caps != source->caps_number && !source_fetch_caps(source, record->caps))) {
		source->has_break = source->needs_key_frame = TRUE;
		return SKIP;
	}
	return GIVE;
}

static GstFlowReturn source_receive(GstSlabdSrc *source, struct slabd_message *ret)
{
	struct stream *stream = &source->stream;

	while (stream->buffers) {
		int r = stream_is_lost(stream) ? -EIDRM : slabd_receive(stream->buffers, 0, ret);

		if (r == 0)
			return GST_FLOW_OK;
		if (r == -EIDRM) {
			stream_abandon(stream);
			source_start(GST_BASE_SRC(source));
		} else if (r != -EAGAIN || (r = slabd_queue_fd(stream->buffers, POLLIN)) < 0) {
			return stream_fail(stream, r);
		} else if (!stream_wait(stream, r, -1)) {
			return GST_FLOW_FLUSHING;
		}
	}
	return GST_FLOW_ERROR;
}

static gboolean record_read(const struct slabd_message *message, struct record *ret)
{
	if (message->meta_size < sizeof(*ret))
		return FALSE;
	memcpy(ret, message->meta, sizeof(*ret));
	return ret->version == RECORD_VERSION && ret->kind <= RECORD_END &&
	       ret->start <= message->object.size;
}

static GstFlowReturn fail_format(GstSlabdSrc *source)
{
	GST_ELEMENT_ERROR(source, STREAM, FORMAT,
			  ("Stream \"%s\" has a message that no slabdsink of this version has sent",
			   source->stream.name),
			  (NULL));
	return GST_FLOW_ERROR;
}

/* Leaves `*ret` NULL for a message that it skips. */
static GstFlowReturn source_take(GstSlabdSrc *source, const struct slabd_message *message,
				 GstBuffer **ret)
{
	struct record record;
	const gboolean is_sound = record_read(message, &record);
	const enum verdict verdict = is_sound ? source_judge(source, &record) : SKIP;

	if (verdict != GIVE || (record.caps != source->caps_number && !source_adopt_caps(source))) {
		slabd_release(source->stream.attachment->cache, message->object.handle);
		if (verdict == GIVE)
			return GST_PAD_IS_FLUSHING(GST_BASE_SRC_PAD(source))
				       ? GST_FLOW_FLUSHING
				       : GST_FLOW_NOT_NEGOTIATED;
		return !is_sound	? fail_format(source)
		       : verdict == END ? GST_FLOW_EOS
					: GST_FLOW_OK;
	}
	*ret = buffer_from(source, &message->object, &record);
	if (!*ret)
		return fail_format(source);
	buffer_describe(source, *ret, &record);
	return GST_FLOW_OK;
}

static GstFlowReturn source_create(GstPushSrc *base, GstBuffer **ret)
{
	GstSlabdSrc *source = GST_SLABD_SRC(base);
	GstFlowReturn flow = GST_FLOW_OK;
	struct slabd_message message;

	for (*ret = NULL; flow == GST_FLOW_OK && !*ret;) {
		flow = source_receive(source, &message);
		if (flow != GST_FLOW_OK)
			break;
		/* A pause does not interrupt the wait, and the times that follow it are different.
		 */
		flow = gst_base_src_wait_playing(GST_BASE_SRC(base));
		if (flow == GST_FLOW_OK)
			flow = source_take(source, &message, ret);
		else
			slabd_release(source->stream.attachment->cache, message.object.handle);
	}
	return flow;
}

/* There is nothing to choose, and until the first buffer nothing to say. */
static gboolean source_negotiate(GstBaseSrc *base)
{
	GstCaps *caps = GST_SLABD_SRC(base)->caps;

	return !caps || (gst_pad_peer_query_accept_caps(GST_BASE_SRC_PAD(base), caps) &&
			 gst_base_src_set_caps(base, caps));
}

static GstCaps *source_get_caps(GstBaseSrc *base, GstCaps *filter)
{
	g_autoptr(GstCaps) caps = NULL;

	GST_OBJECT_LOCK(base);
	caps = GST_SLABD_SRC(base)->caps ? gst_caps_ref(GST_SLABD_SRC(base)->caps)
					 : gst_caps_new_any();
	GST_OBJECT_UNLOCK(base);
	return filter ? gst_caps_intersect_full(filter, caps, GST_CAPS_INTERSECT_FIRST)
		      : g_steal_pointer(&caps);
}

/* It allocates nothing, so it declines any pool. */
static gboolean source_decide_allocation(GstBaseSrc *base, GstQuery *query)
{
	GST_SLABD_SRC(base)->takes_video_meta =
		gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
	while (gst_query_get_n_allocation_pools(query))
		gst_query_remove_nth_allocation_pool(query, 0);
	return TRUE;
}

/* A buffer is as late here as it was at the sink. */
static gboolean source_query(GstBaseSrc *base, GstQuery *query)
{
	if (GST_QUERY_TYPE(query) != GST_QUERY_LATENCY)
		return GST_BASE_SRC_CLASS(gst_slabd_src_parent_class)->query(base, query);
	GST_OBJECT_LOCK(base);
	gst_query_set_latency(query, TRUE, GST_SLABD_SRC(base)->latency, GST_CLOCK_TIME_NONE);
	GST_OBJECT_UNLOCK(base);
	return TRUE;
}

static GstStateChangeReturn source_change_state(GstElement *element, GstStateChange change)
{
	GST_OBJECT_LOCK(element);
	if (change == GST_STATE_CHANGE_PAUSED_TO_PLAYING)
		GST_SLABD_SRC(element)->playing_since = monotonic_now();
	GST_OBJECT_UNLOCK(element);
	return GST_ELEMENT_CLASS(gst_slabd_src_parent_class)->change_state(element, change);
}

static gboolean source_unlock(GstBaseSrc *base)
{
	g_cancellable_cancel(GST_SLABD_SRC(base)->stream.interruption);
	return TRUE;
}

static gboolean source_unlock_stop(GstBaseSrc *base)
{
	g_cancellable_reset(GST_SLABD_SRC(base)->stream.interruption);
	return TRUE;
}

static void source_set_property(GObject *object, guint id, const GValue *value, GParamSpec *unused)
{
	GstSlabdSrc *source = GST_SLABD_SRC(object);

	GST_OBJECT_LOCK(source);
	if (id == PROPERTY_LOSSLESS)
		source->wants_lossless = g_value_get_boolean(value);
	else
		stream_set_property(&source->stream, id, value);
	GST_OBJECT_UNLOCK(source);
}

static void source_get_property(GObject *object, guint id, GValue *value, GParamSpec *unused)
{
	GstSlabdSrc *source = GST_SLABD_SRC(object);

	GST_OBJECT_LOCK(source);
	if (id == PROPERTY_LOSSLESS)
		g_value_set_boolean(value, source->wants_lossless);
	else
		stream_get_property(&source->stream, id, value);
	GST_OBJECT_UNLOCK(source);
}

static void source_finalize(GObject *object)
{
	stream_finalize(&GST_SLABD_SRC(object)->stream);
	g_atomic_rc_box_release(GST_SLABD_SRC(object)->lent);
	G_OBJECT_CLASS(gst_slabd_src_parent_class)->finalize(object);
}

static void gst_slabd_src_class_init(GstSlabdSrcClass *class)
{
	static GstStaticPadTemplate pad =
		GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS_ANY);
	GObjectClass *object = G_OBJECT_CLASS(class);
	GstBaseSrcClass *base = GST_BASE_SRC_CLASS(class);

	object->set_property = source_set_property;
	object->get_property = source_get_property;
	object->finalize = source_finalize;
	stream_install_properties(object);
	g_object_class_install_property(
		object, PROPERTY_LOSSLESS,
		g_param_spec_boolean(
			"lossless", "Lossless", "Hold the sink back, and drop nothing", FALSE,
			G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS | GST_PARAM_MUTABLE_READY));
	gst_element_class_set_static_metadata(
		GST_ELEMENT_CLASS(class), "slabd source", "Source",
		"Receives buffers from another process through shared memory", "The slabd authors");
	gst_element_class_add_static_pad_template(GST_ELEMENT_CLASS(class), &pad);
	GST_ELEMENT_CLASS(class)->change_state = source_change_state;
	base->start = source_start;
	base->stop = source_stop;
	base->negotiate = source_negotiate;
	base->get_caps = source_get_caps;
	base->decide_allocation = source_decide_allocation;
	base->query = source_query;
	base->unlock = source_unlock;
	base->unlock_stop = source_unlock_stop;
	GST_PUSH_SRC_CLASS(class)->create = source_create;
}

static void gst_slabd_src_init(GstSlabdSrc *source)
{
	stream_init(&source->stream, source);
	source->lent = g_atomic_rc_box_new0(gint);
	gst_video_info_init(&source->video);
	gst_base_src_set_live(GST_BASE_SRC(source), TRUE);
	gst_base_src_set_format(GST_BASE_SRC(source), GST_FORMAT_TIME);
}
