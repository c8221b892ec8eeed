#include "client/lib/link/relay.h"

#include "client/lib/attach/fork.h"
#include "proto/util/error.h"
#include "proto/util/futex.h"

#define SLEEP_US (3600 * INT64_C(1000000))

static void *relay_run(void *argument)
{
	struct relay *relay = argument;

	for (uint32_t seen = relay->first_seen, now; !relay->is_stopping; seen = now) {
		futex_wait(&relay->bell->sleepers, seen, SLEEP_US);
		now = atomic_load(&relay->bell->sleepers);
		/* To arm the bell changes only its lowest bit. */
		if (now >> 1 != seen >> 1)
			bell_event_signal(&relay->event);
	}
	return NULL;
}

int relay_start(struct relay *relay, struct bell *bell)
{
	AUTO_CLOSE int event_fd = bell_event_fd_make();
	sigset_t all, previous;

	if (event_fd < 0)
		return fail_system("cannot make a queue's descriptor");
	*relay = (struct relay){ .bell = bell,
				 .first_seen = atomic_load(&bell->sleepers),
				 .event = kept_fd_make(event_fd) };
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	errno = pthread_create(&relay->thread, NULL, relay_run, relay);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (errno)
		return fail_system("cannot start a thread for a queue's descriptor");
	relay->process = process_identity();
	take_fd(&event_fd);
	return 0;
}

void relay_stop(struct relay *relay)
{
	if (!relay->process)
		return;
	if (relay->process == process_identity()) {
		relay->is_stopping = true;
		/* Other sleepers take this for a ring, look, and sleep again. */
		atomic_fetch_add(&relay->bell->sleepers, 2);
		futex_wake_all(&relay->bell->sleepers);
		pthread_join(relay->thread, NULL);
	}
	kept_fd_close(&relay->event);
	relay->process = 0;
}
