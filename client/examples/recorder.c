/*
 * recorder DIRECTORY: writes each frame of video.h's pipeline to a file of its own, which is named
 * for its number, its time and its size. It prints each name.
 */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "video.h"

/* The file gets its name only when it is whole, so a frame that comes again does no harm. */
static void frame_write(const struct slabd_message *message, const char *name)
{
	const struct frame *frame = message->meta;
	FILE *file = fopen(".part", "w");

	for (int plane = 0; file && plane < PLANES; plane++) {
		const uint32_t halved = plane > 0;

		for (uint32_t row = 0; row < (frame->height + halved) >> halved; row++)
			fwrite(frame_row(message, plane, row), (frame->width + halved) >> halved, 1,
			       file);
	}
	if (!file || ferror(file) || fclose(file) == EOF || rename(".part", name) < 0)
		err(1, "cannot write %s", name);
	puts(name);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	struct slabd_message message;
	slabd_queue *queue;

	if (argc != 2)
		errx(2, "usage: recorder DIRECTORY");
	queue = queue_join(RECORD);
	if (chdir(argv[1]) < 0)
		err(1, "cannot enter %s", argv[1]);
	while (queue && goes_on(slabd_receive(queue, -1, &message))) {
		const struct frame *frame = message.meta;
		char name[96];

		snprintf(name, sizeof(name), "%06" PRId64 "-%" PRId64 "us-%ux%u.yuv", frame->number,
			 frame->microseconds, frame->width, frame->height);
		if (access(name, F_OK) < 0)
			frame_write(&message, name);
		check(slabd_release(frames, message.object.handle));
	}
	return 0;
}
