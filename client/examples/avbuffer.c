/*
 * avbuffer CACHE: wraps packets of many sizes as FFmpeg's AVBufferRefs. FFmpeg may keep and share
 * those as it likes; the object is released when the last reference goes.
 */
#include <libavcodec/defs.h>
#include <libavutil/buffer.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

/* FFmpeg gives back only the address. */
static void buffer_free(void *cache, uint8_t *data)
{
	slabd_handle handle;

	check(slabd_handle_of(cache, data, &handle));
	check(slabd_release(cache, handle));
}

static AVBufferRef *buffer_alloc(slabd_cache *cache, size_t size)
{
	struct slabd_object object;
	AVBufferRef *buffer;

	/* FFmpeg clears, and may read, this much beyond a packet's end. */
	check(slabd_acquire_size(cache, size + AV_INPUT_BUFFER_PADDING_SIZE, &object));
	memset((char *)object.data + size, 0, AV_INPUT_BUFFER_PADDING_SIZE);
	buffer = av_buffer_create(object.data, object.size, buffer_free, cache, 0);
	if (!buffer)
		errx(1, "out of memory");
	return buffer;
}

static void report(slabd_cache *cache, const char *when)
{
	struct slabd_cache_stats stats = { .struct_size = sizeof(stats) };

	check(slabd_cache_get_stats(cache, &stats));
	printf("%s: %llu in use\n", when, (unsigned long long)stats.active_objects);
}

int main(int argc, char **argv)
{
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = 2 << 20,
		.min_object_size = 64,
		.flags = SLABD_CACHE_TEMPORARY,
	};
	AVBufferRef *packets[3], *kept;
	slabd_cache *cache;
	slabd *daemon;

	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, argc > 1 ? argv[1] : "packets", &options, &cache));
	for (int i = 0; i < 3; i++) {
		packets[i] = buffer_alloc(cache, (size_t)100 << 7 * i);
		memset(packets[i]->data, i, packets[i]->size - AV_INPUT_BUFFER_PADDING_SIZE);
	}
	kept = av_buffer_ref(packets[2]);
	report(cache, "three packets");
	for (int i = 0; i < 3; i++)
		av_buffer_unref(&packets[i]);
	report(cache, "one still referred to");
	av_buffer_unref(&kept);
	report(cache, "none");
	slabd_cache_close(cache);
	slabd_disconnect(daemon);
	return 0;
}
