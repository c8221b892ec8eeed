/* viewer: looks at the newest frame of video.h's pipeline, ten times a second. It holds nobody
 * back. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "video.h"

int main(void)
{
	slabd_queue *queue = queue_join(PREVIEW);
	struct slabd_message message;

	if (queue)
		check(slabd_queue_subscribe(queue, 1, SLABD_DROP_OLDEST));
	while (queue && goes_on(slabd_receive(queue, -1, &message))) {
		const struct frame *frame = message.meta;

		printf("showing frame %" PRId64 " of %ux%u, after skipping %u\n", frame->number,
		       frame->width, frame->height, message.dropped);
		fflush(stdout);
		check(slabd_release(frames, message.object.handle));
		usleep(100000);
	}
	return 0;
}
