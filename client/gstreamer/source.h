/* slabdsrc: a live source of a stream's buffers, whose memory is the sink's own. */
#pragma once

#include <gst/base/gstpushsrc.h>

G_DECLARE_FINAL_TYPE(GstSlabdSrc, gst_slabd_src, GST_SLABD, SRC, GstPushSrc)
