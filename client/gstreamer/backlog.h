/* A sink's account of its newest buffers, which says how many a source that drops may be behind. */
#pragma once

#include "attachment.h"

#define BACKLOG_BYTES_MAX (48 << 20)
#define BACKLOG_AGE_MAX GST_SECOND
#define BACKLOG_MIN 4

struct backlog {
	guint64 first, end, bytes;
	struct {
		guint64 sent, size;
	} buffers[STREAM_DEPTH];
};

/* Returns how many to keep, with this one. */
static inline guint backlog_add(struct backlog *backlog, guint64 now, guint64 size)
{
	backlog->buffers[backlog->end % STREAM_DEPTH].sent = now;
	backlog->buffers[backlog->end++ % STREAM_DEPTH].size = size;
	backlog->bytes += size;
	while (backlog->end - backlog->first > BACKLOG_MIN &&
	       (backlog->end - backlog->first == STREAM_DEPTH ||
		backlog->bytes > BACKLOG_BYTES_MAX ||
		now - backlog->buffers[backlog->first % STREAM_DEPTH].sent > BACKLOG_AGE_MAX))
		backlog->bytes -= backlog->buffers[backlog->first++ % STREAM_DEPTH].size;
	return MAX(backlog->end - backlog->first, BACKLOG_MIN);
}
