/* detector: prints how bright each frame of video.h's pipeline is. Run as many as you like. */
#include <inttypes.h>
#include <stdio.h>

#include "video.h"

#define DEADLINE_MS 1000

int main(void)
{
	slabd_queue *queue = queue_join(DETECT);
	struct slabd_message message;

	/* A detector that hangs is killed, and its frame then goes to another. */
	if (queue)
		check(slabd_queue_set_deadline(queue, DEADLINE_MS));
	while (queue && goes_on(slabd_receive(queue, -1, &message))) {
		const struct frame *frame = message.meta;
		uint64_t sum = 0;

		for (uint32_t row = 0; row < frame->height; row++)
			for (uint32_t column = 0; column < frame->width; column++)
				sum += frame_row(&message, 0, row)[column];
		printf("frame %" PRId64 " has a brightness of %.1f\n", frame->number,
		       (double)sum / frame->width / frame->height);
		fflush(stdout);
		check(slabd_release(frames, message.object.handle));
	}
	return 0;
}
