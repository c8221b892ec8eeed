#include "client/lib/link/relay.h"

#include "client/lib/attach/identity.h"
#include "proto/util/error.h"
#include "proto/util/futex.h"

#define SLEEP_US (3600 * INT64_C(1000000))

static void *relay_every_ring(void *argument)
{
	struct relay *relay = argument;
	_Atomic uint32_t *sleepers = &relay->source.bell->sleepers;

	for (uint32_t seen = relay->first_seen, now; !relay->is_stopping; seen = now) {
		futex_wait(sleepers, seen, SLEEP_US);
		now = atomic_load(sleepers);
		/* To arm the bell changes only its lowest bit. */
		if (now >> 1 != seen >> 1)
			bell_event_signal(&relay->event);
	}
	return NULL;
}

static bool has_message_at(const struct queue_view *queue, uint64_t position)
{
	return cell_is_filled(queue, atomic_load(queue_cell(queue, position)), position) ||
	       queue_head(queue) > position;
}

/* Repeats, a shutdown and the cache's end ring for everybody. */
static bool has_news_for_all(const struct queue_view *queue)
{
	return backlog_is_pending(&queue->header->aside[ASIDE_REPEAT]) || queue_is_shut(queue) ||
	       atomic_load(&queue->header->destroyed);
}

/* Returns when the poller should look: at a message that no other has been told of, or has left. */
static void crew_await_message(struct relay *relay, bool is_warm)
{
	const struct queue_view *queue = relay->source.crew_of;
	struct bell *bell = relay->source.bell;
	struct crew_member member = { .is_warm = is_warm };

	for (uint64_t left_to_another = UINT64_MAX; !relay->is_stopping;) {
		const uint64_t head = queue_head(queue);
		uint64_t told = atomic_load(&bell->told), next = MAX(head, told);

		crew_arm(bell, &member, next);
		if (has_news_for_all(queue) || relay->is_stopping || head == left_to_another)
			break;
		if (has_message_at(queue, next)) {
			if (atomic_compare_exchange_strong(&bell->told, &told, next + 1))
				break;
			continue;
		}
		left_to_another = has_message_at(queue, head) ? head : UINT64_MAX;
		crew_sleep(bell, &member, left_to_another == head ? STANDBY_NAP_US : SLEEP_US);
	}
	/* The signal answers every request so far, since the poller then looks and asks again. */
	relay->is_wanted = false;
	bell_event_signal(&relay->event);
	crew_leave(bell, &member);
}

/*
 * It is among the sleepers only while its poller waits, or it would use up a call for nothing. A
 * poller that has been woken may be busy with other things, so the call is then passed on.
 */
static void *relay_in_crew(void *argument)
{
	struct relay *relay = argument;
	const struct queue_view *queue = relay->source.crew_of;

	for (bool is_warm = false; !relay->is_stopping;) {
		if (!atomic_exchange(&relay->is_wanted, false)) {
			futex_wait(&relay->is_wanted, false, SLEEP_US);
			continue;
		}
		crew_await_message(relay, is_warm);
		is_warm = true;
		if (!relay->is_stopping)
			futex_wait(&relay->is_wanted, false, STANDBY_NAP_US);
		if (!relay->is_wanted && has_message_at(queue, queue_head(queue))) {
			atomic_store(&relay->source.bell->told, 0);
			queue_call_receivers(queue, queue_head(queue) + 1, 1);
		}
	}
	return NULL;
}

void relay_arm(struct relay *relay)
{
	if (!relay->source.crew_of)
		bell_arm_for_sleep(relay->source.bell);
	else if (!atomic_exchange(&relay->is_wanted, true))
		futex_wake_all(&relay->is_wanted);
}

int relay_start(struct relay *relay, const struct relay_source *source)
{
	AUTO_CLOSE int event_fd = bell_event_fd_make();
	sigset_t all, previous;

	if (event_fd < 0)
		return fail_system("cannot make a queue's descriptor");
	*relay = (struct relay){ .source = *source,
				 .first_seen = atomic_load(&source->bell->sleepers),
				 .event = kept_fd_make(event_fd) };
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	errno = pthread_create(&relay->thread, NULL,
			       source->crew_of ? relay_in_crew : relay_every_ring, relay);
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
		relay->is_wanted = true;
		futex_wake_all(&relay->is_wanted);
		/* Other sleepers take this for a ring, look, and sleep again. */
		if (relay->source.crew_of) {
			crew_wake(relay->source.bell, INT_MAX);
		} else {
			atomic_fetch_add(&relay->source.bell->sleepers, 2);
			futex_wake_all(&relay->source.bell->sleepers);
		}
		pthread_join(relay->thread, NULL);
	}
	kept_fd_close(&relay->event);
	relay->process = 0;
}
