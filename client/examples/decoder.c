/*
 * decoder VIDEO: decodes straight into shared memory, and feeds the pipeline of video.h. After a
 * restart it begins again, and the recorder passes over the frames that it has.
 */
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/imgutils.h>

#include "video.h"

#define ALIGNMENT 64

static slabd_queue *queues[3];

static int av_check(int result)
{
	if (result < 0)
		errx(1, "%s", av_err2str(result));
	return result;
}

/* FFmpeg gives back only the address. */
static slabd_handle handle_of(const void *data)
{
	slabd_handle handle;

	check(slabd_handle_of(frames, data, &handle));
	return handle;
}

static void buffer_free(void *unused, uint8_t *data)
{
	check(slabd_release(frames, handle_of(data)));
}

static int buffer_get(AVCodecContext *codec, AVFrame *frame, int flags)
{
	int width = frame->width, height = frame->height, alignments[AV_NUM_DATA_POINTERS], size;
	struct slabd_object object;

	if (frame->format != AV_PIX_FMT_YUV420P)
		errx(1, "the video must be yuv420p");
	avcodec_align_dimensions2(codec, &width, &height, alignments);
	size = av_check(av_image_get_buffer_size(frame->format, width, height, ALIGNMENT));
	check(slabd_acquire_size_wait(frames, size + AV_INPUT_BUFFER_PADDING_SIZE, -1, &object));
	av_image_fill_arrays(frame->data, frame->linesize, object.data, frame->format, width,
			     height, ALIGNMENT);
	frame->buf[0] = av_buffer_create(object.data, object.size, buffer_free, NULL, 0);
	return frame->buf[0] ? 0 : AVERROR(ENOMEM);
}

/* The decoder goes on reading the frame, to predict later ones. */
static void frame_send(const AVFrame *decoded, AVRational time_base)
{
	static int64_t number;
	const AVBufferRef *buffer = decoded->buf[0];
	struct frame frame = {
		number++, av_rescale_q(decoded->best_effort_timestamp, time_base, AV_TIME_BASE_Q),
		decoded->width, decoded->height
	};
	const struct slabd_envelope envelope = { sizeof(envelope), &frame, sizeof(frame) };
	struct slabd_object clone;

	for (int plane = 0; plane < PLANES; plane++) {
		frame.offsets[plane] = decoded->data[plane] - buffer->data;
		frame.strides[plane] = decoded->linesize[plane];
	}
	for (int i = 0; i < 3; i++) {
		check(slabd_clone(frames, handle_of(buffer->data), buffer->size, &clone));
		if (!queues[i] || !goes_on(slabd_send_envelope(queues[i], clone.handle, clone.size,
							       &envelope, -1)))
			check(slabd_release(frames, clone.handle));
	}
}

static void decode(AVFormatContext *input)
{
	const AVCodec *kind;
	const AVStream *stream = input->streams[av_check(
		av_find_best_stream(input, AVMEDIA_TYPE_VIDEO, -1, -1, &kind, 0))];
	AVCodecContext *codec = avcodec_alloc_context3(kind);
	AVPacket *packet = av_packet_alloc();
	AVFrame *frame = av_frame_alloc();

	if (!codec || !packet || !frame)
		errx(1, "out of memory");
	av_check(avcodec_parameters_to_context(codec, stream->codecpar));
	codec->get_buffer2 = buffer_get;
	av_check(avcodec_open2(codec, kind, NULL));
	for (int more = 1; more; av_packet_unref(packet)) {
		more = av_read_frame(input, packet) == 0;
		if (!more || packet->stream_index == stream->index)
			av_check(avcodec_send_packet(codec, more ? packet : NULL));
		while (avcodec_receive_frame(codec, frame) == 0)
			frame_send(frame, stream->time_base);
	}
	av_frame_free(&frame);
	av_packet_free(&packet);
	avcodec_free_context(&codec);
}

int main(int argc, char **argv)
{
	AVFormatContext *input = NULL;

	if (argc != 2)
		errx(2, "usage: decoder VIDEO");
	av_check(avformat_open_input(&input, argv[1], NULL, NULL));
	av_check(avformat_find_stream_info(input, NULL));
	queues[0] = queue_join(RECORD);
	queues[1] = queue_join(DETECT);
	queues[2] = queue_join(PREVIEW);
	decode(input);
	for (int i = 0; i < 3; i++)
		if (queues[i])
			check(slabd_queue_shutdown(queues[i]));
	avformat_close_input(&input);
	return 0;
}
