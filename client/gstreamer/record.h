/* The metadata of each message of a stream. docs/gstreamer.md describes it for other readers. */
#pragma once

#include <gst/video/video.h>

#define RECORD_VERSION 1
#define CAPS_SUFFIX ".caps"

enum record_kind {
	RECORD_BUFFER,
	RECORD_END,
};

struct record {
	guint32 version, kind;
	guint32 flags; /* GstBufferFlags */
	guint32 start; /* of the buffer's bytes, in the message's */

	/* These are 0 unless it is raw video. The offsets count from `start`. */
	guint32 width, height, planes, padding;
	gint32 strides[GST_VIDEO_MAX_PLANES];
	guint32 offsets[GST_VIDEO_MAX_PLANES];

	guint64 run;	/* differs for each start of a sink */
	guint64 number; /* in the run, from 0 */
	guint64 caps;	/* the metadata of their message; later caps have higher numbers */

	/* Times are those of CLOCK_MONOTONIC in nanoseconds, or all ones for none. */
	guint64 pts, dts, duration;
	guint64 offset, offset_end;
	guint64 sent, latency;
};

G_STATIC_ASSERT(sizeof(struct record) == 144);

static inline guint64 monotonic_now(void)
{
	return (guint64)g_get_monotonic_time() * GST_USECOND;
}
