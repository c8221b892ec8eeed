/* What each buffer is like on arrival, with GStreamer's harness, against the daemon that this runs
 * under. */
#include <gst/check/gstharness.h>
#include <gst/video/video.h>
#include <setjmp.h>

#include <cmocka.h>

#include "client/gstreamer/backlog.h"

#define GREY "video/x-raw,format=GRAY8,width=4,height=2,framerate=0/1"

static GstHarness *sink, *source;

static void start(const char *source_properties, const char *caps)
{
	g_autofree gchar *line = g_strconcat("slabdsrc name=it stream=s ", source_properties, NULL);
	GstElement *element = gst_object_ref_sink(gst_parse_launch(line, NULL));

	source = gst_harness_new_with_element(element, NULL, "src");
	gst_object_unref(element);
	element = gst_object_ref_sink(gst_parse_launch(
		"slabdsink stream=s sync=false async=false enable-last-sample=false", NULL));
	sink = gst_harness_new_with_element(element, "sink", NULL);
	gst_object_unref(element);
	gst_harness_use_systemclock(source);
	gst_harness_use_systemclock(sink);
	gst_harness_set_src_caps_str(sink, caps);
	gst_harness_play(source);
}

static int stop(void **state)
{
	gst_harness_teardown(sink);
	gst_harness_teardown(source);
	return 0;
}

static guint64 copies_of(GstHarness *harness)
{
	guint64 copies;

	g_object_get(harness->element, "copies", &copies, NULL);
	return copies;
}

/* It comes from the sink's allocator, and its offset and each of its bytes are `number`. */
static GstBuffer *numbered(guint8 number, gsize size, GstBufferFlags flags)
{
	GstBuffer *buffer = gst_harness_create_buffer(sink, size);

	gst_buffer_memset(buffer, 0, number, size);
	GST_BUFFER_OFFSET(buffer) = number;
	GST_BUFFER_FLAG_SET(buffer, flags);
	return buffer;
}

static void push(GstBuffer *buffer)
{
	assert_int_equal(gst_harness_push(sink, buffer), GST_FLOW_OK);
}

static void expect_numbered(guint8 number, gboolean is_after_a_break)
{
	g_autoptr(GstBuffer) buffer = gst_harness_pull(source);

	assert_int_equal(GST_BUFFER_OFFSET(buffer), number);
	assert_int_equal(gst_buffer_memcmp(buffer, 0, &number, 1), 0);
	assert_int_equal(!!GST_BUFFER_IS_DISCONT(buffer), is_after_a_break);
}

static void times_move_to_the_sources_clock_and_flags_arrive(void **state)
{
	const GstBufferFlags flags = GST_BUFFER_FLAG_HEADER | GST_BUFFER_FLAG_MARKER;
	GstBuffer *buffer;

	start("", "any/thing");
	gst_element_set_base_time(sink->element, 7 * GST_SECOND);
	gst_element_set_base_time(source->element, 5 * GST_SECOND);
	buffer = numbered(1, 8, flags);
	GST_BUFFER_PTS(buffer) = GST_SECOND;
	GST_BUFFER_DURATION(buffer) = 40;
	push(buffer);
	buffer = gst_harness_pull(source);
	assert_int_equal(GST_BUFFER_PTS(buffer), 3 * GST_SECOND);
	assert_int_equal(GST_BUFFER_DURATION(buffer), 40);
	assert_int_equal(GST_BUFFER_FLAGS(buffer) & ~GST_BUFFER_FLAG_TAG_MEMORY,
			 flags | GST_BUFFER_FLAG_DISCONT);
	gst_buffer_unref(buffer);
}

static GstBuffer *pull_frame_with_a_wide_stride(void)
{
	GstBuffer *buffer = gst_harness_create_buffer(sink, 16);

	gst_buffer_fill(buffer, 0, "..abcd....efgh..", 16);
	gst_buffer_add_video_meta_full(buffer, 0, GST_VIDEO_FORMAT_GRAY8, 4, 2, 1,
				       (gsize[GST_VIDEO_MAX_PLANES]){ 2 },
				       (gint[GST_VIDEO_MAX_PLANES]){ 8 });
	push(buffer);
	return gst_harness_pull(source);
}

static void strides_arrive_where_they_are_understood(void **state)
{
	g_autoptr(GstBuffer) buffer = NULL;

	start("", GREY);
	gst_harness_add_propose_allocation_meta(source, GST_VIDEO_META_API_TYPE, NULL);
	buffer = pull_frame_with_a_wide_stride();
	assert_int_equal(gst_buffer_get_video_meta(buffer)->stride[0], 8);
	assert_int_equal(gst_buffer_get_video_meta(buffer)->offset[0], 2);
	assert_int_equal(copies_of(sink) + copies_of(source), 0);
}

static void and_elsewhere_the_frame_is_packed(void **state)
{
	g_autoptr(GstBuffer) buffer = NULL;

	start("", GREY);
	buffer = pull_frame_with_a_wide_stride();
	assert_int_equal(gst_buffer_get_size(buffer), 8);
	assert_int_equal(gst_buffer_memcmp(buffer, 0, "abcdefgh", 8), 0);
}

static void a_write_on_either_side_changes_nothing_on_the_other(void **state)
{
	g_autoptr(GstBuffer) sent = NULL;
	g_autoptr(GstBuffer) first = NULL;

	start("", "any/thing");
	sent = numbered(1, 8, 0);
	push(gst_buffer_ref(sent));
	push(gst_buffer_ref(sent));
	first = gst_buffer_make_writable(gst_harness_pull(source));
	assert_int_equal(gst_buffer_memset(first, 0, 2, 8), 8);
	sent = gst_buffer_make_writable(sent);
	assert_int_equal(gst_buffer_memset(sent, 0, 3, 8), 8);
	expect_numbered(1, FALSE);
	assert_int_equal(copies_of(sink), 0);
}

static void a_source_that_keeps_its_buffers_never_stalls_the_sink(void **state)
{
	GstBuffer *kept[200];

	start("", "any/thing");
	for (gsize number = 0; number < G_N_ELEMENTS(kept); number++) {
		push(numbered(number, 8, 0));
		kept[number] = gst_harness_pull(source);
	}
	assert_int_equal(copies_of(source), G_N_ELEMENTS(kept) - 4);
	for (gsize number = 0; number < G_N_ELEMENTS(kept); number++) {
		assert_int_equal(gst_buffer_memcmp(kept[number], 7, &(guint8){ number }, 1), 0);
		gst_buffer_unref(kept[number]);
	}
}

static void the_stream_goes_on_after_a_seek(void **state)
{
	GstSegment segment;

	start("lossless=true", "any/thing");
	push(numbered(1, 8, 0));
	expect_numbered(1, TRUE);
	gst_segment_init(&segment, GST_FORMAT_TIME);
	segment.start = segment.time = 60 * GST_SECOND;
	assert_true(gst_harness_push_event(sink, gst_event_new_flush_start()) &&
		    gst_harness_push_event(sink, gst_event_new_flush_stop(TRUE)) &&
		    gst_harness_push_event(sink, gst_event_new_segment(&segment)));
	push(numbered(2, 8, GST_BUFFER_FLAG_DISCONT));
	expect_numbered(2, TRUE);
}

static void empty_buffers_and_long_caps_arrive(void **state)
{
	g_autofree gchar *filler = g_strnfill(100000, 'x');
	g_autofree gchar *text = g_strconcat("any/thing,field=", filler, NULL);
	g_autoptr(GstCaps) sent = gst_caps_from_string(text);
	g_autoptr(GstCaps) received = NULL;
	g_autoptr(GstBuffer) buffer = NULL;

	start("", text);
	push(gst_buffer_new());
	buffer = gst_harness_pull(source);
	received = gst_pad_get_current_caps(source->sinkpad);
	assert_int_equal(gst_buffer_get_size(buffer), 0);
	assert_true(gst_caps_is_equal(sent, received));
}

static void a_paused_source_drops_and_goes_on_at_a_key_frame(void **state)
{
	start("", "any/thing");
	push(numbered(0, 8, 0));
	expect_numbered(0, TRUE);
	gst_element_set_state(source->element, GST_STATE_PAUSED);
	push(numbered(1, 8, 0));
	g_usleep(250 * G_TIME_SPAN_MILLISECOND);
	gst_harness_play(source);
	for (guint8 number = 2; number < 6; number++)
		push(numbered(number, 8, number == 4 ? 0 : GST_BUFFER_FLAG_DELTA_UNIT));
	expect_numbered(4, TRUE);
	expect_numbered(5, FALSE);
}

static GstClockTime time_on_arrival(GstClockTime time)
{
	GstBuffer *buffer = numbered(0, 8, 0);

	GST_BUFFER_PTS(buffer) = time;
	push(buffer);
	buffer = gst_harness_pull(source);
	time = GST_BUFFER_PTS(buffer);
	gst_buffer_unref(buffer);
	return time;
}

static void an_old_buffer_shifts_no_later_one_and_time_never_goes_back(void **state)
{
	start("", "any/thing");
	gst_element_set_base_time(source->element, 5 * GST_SECOND);
	assert_int_equal(time_on_arrival(4 * GST_SECOND), 0);
	assert_int_equal(time_on_arrival(7 * GST_SECOND), 2 * GST_SECOND);
	gst_element_set_base_time(source->element, 8 * GST_SECOND);
	assert_int_equal(time_on_arrival(9 * GST_SECOND), 2 * GST_SECOND);
	assert_int_equal(time_on_arrival(11 * GST_SECOND), 3 * GST_SECOND);
}

static void a_backlog_is_bounded_by_count_bytes_and_age(void **state)
{
	static struct backlog backlog;

	for (guint count = 1; count < 2 * STREAM_DEPTH; count++)
		assert_int_equal(backlog_add(&backlog, 0, 188),
				 CLAMP(count, BACKLOG_MIN, STREAM_DEPTH - 1));
	for (int count = 0; count < 20; count++)
		backlog_add(&backlog, 0, 3 << 20);
	assert_int_equal(backlog_add(&backlog, GST_SECOND, 3 << 20), 16);
	assert_int_equal(backlog_add(&backlog, GST_SECOND + 1, 1), BACKLOG_MIN);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, stop)
	const struct CMUnitTest tests[] = {
		TEST(times_move_to_the_sources_clock_and_flags_arrive),
		TEST(strides_arrive_where_they_are_understood),
		TEST(and_elsewhere_the_frame_is_packed),
		TEST(a_write_on_either_side_changes_nothing_on_the_other),
		TEST(a_source_that_keeps_its_buffers_never_stalls_the_sink),
		TEST(the_stream_goes_on_after_a_seek),
		TEST(empty_buffers_and_long_caps_arrive),
		TEST(a_paused_source_drops_and_goes_on_at_a_key_frame),
		TEST(an_old_buffer_shifts_no_later_one_and_time_never_goes_back),
		cmocka_unit_test(a_backlog_is_bounded_by_count_bytes_and_age),
	};

	gst_init(NULL, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
