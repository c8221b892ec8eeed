/*
 * A video pipeline, any stage of which may be killed and started again. video.sh runs it.
 *
 *		     +-> "record"  -> the recorder, which gets every frame, in order
 *	the decoder -+-> "detect"  -> a pool of detectors, which are killed if they hang
 *		     +-> "preview" -> viewers, which miss what they are too slow for
 *
 * The decoder sends each a clone of the frame that it still reads, so no frame is copied. At the
 * end of the video it shuts the queues down, and each stage then ends by itself.
 */
#pragma once

#include <stdlib.h>

#include "check.h"

#define PLANES 3

/* A message's metadata. Its bytes are planes of YUV 4:2:0. */
struct frame {
	int64_t number, microseconds;
	uint32_t width, height;
	uint32_t offsets[PLANES], strides[PLANES];
};

static slabd_cache *frames;

/* Whoever comes first creates it. Returns NULL if its stream is over. */
static inline slabd_queue *queue_join(const char *name, uint64_t flags, uint32_t max_deliveries)
{
	const struct slabd_cache_options sizes = { sizeof(sizes), 64 << 20, .min_object_size = 4096,
						   .limit_bytes = 1 << 30 };
	const struct slabd_queue_options options = { sizeof(options), flags, 8, max_deliveries };
	slabd_queue *queue;
	slabd *daemon;

	if (!frames) {
		check(slabd_connect(NULL, &daemon));
		check(slabd_cache_create(daemon, "video", &sizes, &frames));
	}
	return goes_on(slabd_queue_create(frames, name, &options, &queue)) ? queue : NULL;
}

#define RECORD "record", 0, 63
#define DETECT "detect", 0, 8
#define PREVIEW "preview", SLABD_QUEUE_BROADCAST, 0

static inline const uint8_t *frame_row(const struct slabd_message *message, int plane, uint32_t row)
{
	const struct frame *frame = message->meta;

	return (const uint8_t *)message->object.data + frame->offsets[plane] +
	       (size_t)row * frame->strides[plane];
}
