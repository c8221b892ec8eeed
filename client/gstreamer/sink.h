/* slabdsink: sends each buffer to a stream's sources, with no copy if it came from our allocator.
 */
#pragma once

#include <gst/base/gstbasesink.h>

G_DECLARE_FINAL_TYPE(GstSlabdSink, gst_slabd_sink, GST_SLABD, SINK, GstBaseSink)
