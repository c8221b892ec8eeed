/* The plugin's entry point. */
#include "attachment.h"
#include "sink.h"
#include "source.h"

#define PACKAGE "slabd"

GST_DEBUG_CATEGORY(slabd_debug);

static gboolean plugin_init(GstPlugin *plugin)
{
	GST_DEBUG_CATEGORY_INIT(slabd_debug, "slabd", 0, "slabdsink and slabdsrc");
	return gst_element_register(plugin, "slabdsink", GST_RANK_NONE,
				    gst_slabd_sink_get_type()) &&
	       gst_element_register(plugin, "slabdsrc", GST_RANK_NONE, gst_slabd_src_get_type());
}

GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, slabd,
		  "Streams between processes that survive a kill", plugin_init, SLABD_VERSION,
		  "MIT/X11", PACKAGE, "Unknown package origin")
