#include "client/lib/queue/wait.h"

#include <poll.h>
#include <sys/sysinfo.h>

#include "client/lib/link/cancel.h"
#include "client/lib/link/link.h"
#include "proto/util/futex.h"

/* So that a sleep of a whole interval always ends in a check. */
#define CHECK_SLACK_MS 100
/* A pause takes 10 to 50 ns, by CPU. */
#define PAUSES_MAX 64
#define REST_US 5
#define REST_DEPTH_MIN 128
#define LOOKS_FOR_A_BATCH 16
#define LOOKS_A_CLOCK_READ 64
#define PAUSE_US 2000
#define WAKE_UP_US 80
/* About what it takes a CPU to wake a process, and to put it to sleep again. */
#define WAKE_UP_COST_US 16
#define CROWD_NAP_MIN_US 200
#define NAPS_A_RUSH 3
#define NAP_SHRINKAGE 256
#define BACKOFF_WAITS_MAX 1023
/* A receiver that waits for the end spends no more than this part of its time on looking. */
#define PAUSES_A_SCAN 50
/* Once in so many waits, a receiver that has stopped standing back tries it again. */
#define STREAM_PROBE_PERIOD 256

/* If that is not above `wanted`, it may be higher than the truth. */
static uint64_t limit_read(const struct queue_view *view, uint64_t wanted)
{
	return view->options.broadcast ? broadcast_limit(view, wanted)
				       : queue_head(view) + view->options.depth;
}

static bool queue_has_room_at(const struct queue_view *view, uint64_t position)
{
	return position < limit_read(view, position);
}

uint64_t queue_limit_refresh(slabd_queue *queue, uint64_t wanted)
{
	const struct queue_view *view = &queue->view;
	const uint32_t joins = atomic_load(&view->header->joins);
	uint64_t limit = limit_read(view, wanted);

	if (wanted >= limit && view->options.broadcast) {
		broadcast_trim(view, queue_end(view), TRIM_FULLY, view->cell_mask);
		limit = limit_read(view, wanted);
	}
	atomic_store_explicit(&queue->limit, limit > wanted ? limit : 0, memory_order_relaxed);
	atomic_store_explicit(&queue->joins, joins, memory_order_release);
	return limit;
}

void queue_ring_if_room(const struct queue_view *view)
{
	if (unlikely(bell_is_armed(&view->header->room)) &&
	    queue_has_room_at(view, queue_end(view)))
		bell_ring_armed(&view->header->room, &view->event);
}

static bool queue_has_messages(const slabd_queue *queue, uint32_t count)
{
	const struct queue_view *view = &queue->view;
	uint64_t position = queue_head(view);

	if (unlikely(backlog_is_pending(queue_backlog(queue))))
		return true;
	if (unlikely(queue->aside_kind == ASIDE_FAILED))
		return false;
	if (queue->subscription.word) {
		const uint64_t cursor =
			atomic_load(&view->progress[queue->subscription.number].cursor);

		position = MAX(position, cursor);
	}
	position += count - 1;
	/* If `head` has passed the position, the cell may be from another lap, so look again. */
	return cell_is_filled(view, atomic_load(queue_cell(view, position)), position) ||
	       queue_head(view) > position;
}

/* Failed messages can be received at any time. */
static bool queue_has_ended(const slabd_queue *queue)
{
	return queue_is_shut(&queue->view) && queue->aside_kind != ASIDE_FAILED;
}

static bool queue_is_ready(slabd_queue *queue, enum direction direction)
{
	uint64_t tail;

	if (queue_has_ended(queue))
		return true;
	if (direction == RECEIVING)
		return queue_has_messages(queue, 1);
	tail = queue_tail(&queue->view);
	return tail < queue_limit_refresh(queue, tail);
}

/*
 * After the last look. Whoever filled or emptied the queue may have stopped before it rang, and
 * then both sides would sleep. A broadcast can be full for a sender while it is empty for a
 * subscriber, so each side rings only if that can help, or they would wake each other for ever.
 */
static void queue_ring_other_side(slabd_queue *queue, enum direction direction)
{
	const struct queue_view *view = &queue->view;
	uint64_t end;

	if (direction == RECEIVING) {
		if (view->options.broadcast && bell_is_armed(&view->header->room))
			broadcast_trim(view, queue_end(view), TRIM_FULLY, view->cell_mask);
		queue_ring_if_room(view);
		return;
	}
	if (!bell_is_armed(&view->header->data))
		return;
	end = queue_end(view);
	if (end == queue->announced_end)
		return;
	bell_ring_armed(&view->header->data, &view->event);
	queue->announced_end = end;
}

/* A busy queue must cause no system call, so this asks only when it has stood still for a while. */
static int queue_check_alive(slabd_queue *queue, int64_t now)
{
	const struct queue_view *view = &queue->view;
	int64_t due_ms = queue->next_check_ms;

	if (atomic_load(&view->cache->header->destroyed) ||
	    (atomic_load(&view->header->destroyed) && !queue->is_nameless))
		return fail_destroyed(queue->cache->name);
	if (now / 1000 >= due_ms &&
	    atomic_compare_exchange_strong(&queue->next_check_ms, &due_ms,
					   now / 1000 + CHECK_INTERVAL_MS - CHECK_SLACK_MS)) {
		const uint64_t progress = queue_head(view) + queue_tail(view);

		if (atomic_exchange(&queue->checked_progress, progress) == progress)
			return attachment_check_lost(queue->cache);
	}
	return process_state_of(queue->cache)->loss.lost ? attachment_check_lost(queue->cache) : 0;
}

/* A number that changes whenever anybody receives. */
static uint64_t queue_received(const struct queue_view *view)
{
	uint64_t sum = view->options.broadcast ? 0 : queue_head(view);

	for (uint32_t number = 0, end = subscription_end(view); number < end; number++)
		sum += atomic_load(&view->progress[number].cursor);
	return sum;
}

/* After a pause, that somebody has received since the last look does not show that they still do.
 */
int queue_look_for_receivers(slabd_queue *queue)
{
	const time_t now = time(NULL), then = atomic_exchange(&queue->send_checked_at, now);
	const uint64_t received = queue_received(&queue->view);
	const bool has_moved = atomic_exchange(&queue->received_then, received) != received;
	const int r = has_moved && now - then <= 1 ? 0 : attachment_check_lost(queue->cache);

	queue->is_deserted = r < 0;
	return r;
}

/* Returns whether the queue is ready after all, and then the descriptor stays readable. */
static bool poller_arm(slabd_queue *queue, enum direction direction)
{
	const struct poller *poller = &queue->pollers[direction];

	poller_drain(poller);
	if (poller->relay.process)
		relay_arm(&queue->pollers[direction].relay);
	else
		bell_arm_for_poll(queue_bell(queue, direction));
	if (!queue_is_ready(queue, direction))
		return false;
	poller_make_readable(poller, &queue->view.event);
	return true;
}

static int queue_give_up(slabd_queue *queue, enum direction direction, int error)
{
	const char *why = direction == RECEIVING ? "has no message" : "is full";

	return fail(error, "queue \"%s\" of cache \"%s\" %s%s", queue->name, queue->cache->name,
		    why, error == ETIMEDOUT ? ", and the time is up" : "");
}

static int queue_await_nothing(slabd_queue *queue, enum direction direction)
{
	const struct poller *poller = &queue->pollers[direction];
	int r;

	if (poller->epoll_fd >= 0 && poller_arm(queue, direction))
		return 0;
	queue_ring_other_side(queue, direction);
	r = queue_check_alive(queue, now_us());
	return r ?: queue_give_up(queue, direction, EAGAIN);
}

static void pause_for(int pauses)
{
	while (pauses--)
		cpu_pause();
}

/* For less time than a sender takes to fill the queue. */
static void rest(const struct queue_view *view)
{
	const int64_t end_us = view->options.depth < REST_DEPTH_MIN ? 0 : now_us() + REST_US;

	do
		pause_for(MIN(view->options.depth, PAUSES_MAX / 2));
	while (end_us && now_us() < end_us);
}

/*
 * A receiver on the heels of a stream's sender keeps taking the cache lines that the sender is
 * writing, which slows both. So it stays away for a while, for as long as more than one message
 * comes in that time. A sender whose queue is full has no reason to hurry either.
 */
static bool queue_stand_back(slabd_queue *queue, enum direction direction)
{
	uint32_t countdown = atomic_load_explicit(&queue->stream_probe, memory_order_relaxed);

	if (direction == SENDING) {
		pause_for(MIN(queue->view.options.depth, PAUSES_MAX));
		return queue_is_ready(queue, direction);
	}
	if (!countdown) {
		rest(&queue->view);
		if (queue_has_messages(queue, 2))
			return true;
	}
	atomic_store_explicit(&queue->stream_probe, (countdown ?: STREAM_PROBE_PERIOD) - 1,
			      memory_order_relaxed);
	return false;
}

/*
 * A bulk send moves `tail` when it has finished, and is slowed by looks at its cells before that.
 */
static void queue_spin_for_batch(const struct queue_view *view)
{
	for (int looks = 0; looks < LOOKS_FOR_A_BATCH && queue_tail(view) <= queue_head(view);
	     looks++)
		pause_for(PAUSES_MAX / 4);
}

static bool queue_spin(slabd_queue *queue, enum direction direction)
{
	for (int looks = 0; looks < LOOKS_A_CLOCK_READ; looks++) {
		if (queue_is_ready(queue, direction))
			return true;
		cpu_pause();
	}
	return false;
}

static bool queue_spin_until(slabd_queue *queue, enum direction direction, int64_t end_us)
{
	while (!queue_spin(queue, direction))
		if (now_us() >= end_us)
			return false;
	return true;
}

static void wait_begin(const slabd_queue *queue, struct queue_wait *wait, int64_t now)
{
	if (wait->deadline_us)
		return;
	wait->started_us = now;
	wait->deadline_us =
		wait->timeout_ms < 0 ? NO_DEADLINE : now + wait->timeout_ms * INT64_C(1000);
	wait->spin_end_us = now + (int64_t)queue->view.options.spin_us;
}

static int fail_interrupted(const slabd_queue *queue)
{
	return fail(EINTR, "a signal interrupted the wait for queue \"%s\"", queue->name);
}

static int queue_sleep(slabd_queue *queue, struct bell *bell, uint32_t armed, int64_t timeout_us)
{
	return futex_wait_cancellably(&bell->sleepers, armed, timeout_us) == -EINTR
		       ? fail_interrupted(queue)
		       : 0;
}

static int queue_sleep_in_crew(slabd_queue *queue, struct queue_wait *wait, int64_t timeout_us)
{
	const int type = cancellable_sleep_begin(&timeout_us);
	const int r = crew_sleep(&queue->view.header->data, &wait->member, timeout_us);

	cancellable_sleep_end(type);
	return r < 0 ? fail_interrupted(queue) : 0;
}

/*
 * To wake a crowd of subscribers takes so long that a stream's sender gets out only one message for
 * each round. So in a stream each stays away for about as long as a round takes, and then finds
 * many. One that drops messages never does, since it would miss more.
 */
static void crowd_consider_nap(slabd_queue *queue, const struct queue_wait *wait)
{
	static _Atomic int cpus;
	const int64_t round_us =
		(int64_t)atomic_load(&queue->view.header->data.last_woken) * WAKE_UP_COST_US;

	if (round_us < CROWD_NAP_MIN_US || subscription_drops(queue->subscription.word))
		return;
	if (!cpus)
		cpus = get_nprocs();
	if (now_us() - wait->started_us < NAPS_A_RUSH * round_us / cpus)
		queue->nap_us = round_us / cpus;
}

/* Naps grow shorter, so that before long the crowd is on the bell, and is counted again. */
static int crowd_nap(slabd_queue *queue, int64_t nap_us)
{
	_Atomic uint32_t never_woken = 0;

	queue_ring_other_side(queue, RECEIVING);
	if (futex_wait_cancellably(&never_woken, 0, nap_us) == -EINTR)
		return fail_interrupted(queue);
	queue->nap_us = queue_has_messages(queue, 1) ? nap_us - nap_us / NAP_SHRINKAGE : 0;
	return 0;
}

void queue_wait_end(slabd_queue *queue, struct queue_wait *wait, bool has_received)
{
	const struct queue_view *view = &queue->view;

	atomic_store_explicit(&queue->is_warm, has_received, memory_order_relaxed);
	if (has_received && wait->has_slept && view->options.broadcast)
		crowd_consider_nap(queue, wait);
	if (crew_leave(&view->header->data, &wait->member) && queue_has_messages(queue, 1))
		queue_call_receivers(view, queue_head(view) + 1, 1);
}

/*
 * If a wake-up takes longer than to fill or drain the queue, the two sides sleep by turns. To
 * outlast one wake-up ends that. A spin in vain, as on one CPU, doubles the waits before the next.
 */
static bool queue_outlast_wake_up(slabd_queue *queue, enum direction direction)
{
	struct spin_backoff *backoff = &queue->backoffs[direction];
	int32_t period = backoff->period;

	if (backoff->waits_left > 0) {
		backoff->waits_left--;
		return false;
	}
	for (const int64_t end_us = now_us() + WAKE_UP_US; now_us() < end_us;) {
		pause_for(PAUSES_MAX);
		if (queue_is_ready(queue, direction)) {
			backoff->period = period / 2;
			return true;
		}
	}
	period = MIN(2 * period + 1, BACKOFF_WAITS_MAX);
	backoff->period = period;
	backoff->waits_left = period;
	return false;
}

int queue_pause(slabd_queue *queue, struct queue_wait *wait, int64_t at_least_us)
{
	const struct poller *poller = &queue->pollers[RECEIVING];
	const int64_t now = now_us(),
		      pause_us = MIN(MAX(at_least_us, PAUSE_US), CHECK_INTERVAL_MS * INT64_C(1000));
	struct bell *bell = queue_bell(queue, RECEIVING);
	const int r = queue_check_alive(queue, now);

	if (r < 0)
		return r;
	if (!wait->timeout_ms && poller->epoll_fd >= 0) {
		poller_drain(poller);
		poller_expire_in(poller, pause_us);
	}
	wait_begin(queue, wait, now);
	if (now >= wait->deadline_us)
		return queue_give_up(queue, RECEIVING, wait->timeout_ms ? ETIMEDOUT : EAGAIN);
	pthread_testcancel();
	return queue_sleep(queue, bell, atomic_load(&bell->sleepers),
			   MIN(pause_us, wait->deadline_us - now));
}

/* A lease that ends rings no bell, so a receiver of a queue that is shut looks at the words. */
static COLD int queue_await_end(slabd_queue *queue, enum direction direction,
				struct queue_wait *wait)
{
	const struct queue_view *view = &queue->view;
	const int64_t started_us = now_us();

	if (atomic_load(&view->cache->header->destroyed))
		return fail_destroyed(queue->cache->name);
	while (!queue_seal(view))
		;
	if (direction == RECEIVING && queue_has_messages(queue, 1))
		return 0;
	if (direction == RECEIVING && !view->options.broadcast) {
		atomic_store(&view->roles[slot_of(queue->peer)].at_end, true);
		if (queue_may_refill(view))
			return queue_pause(queue, wait, (now_us() - started_us) * PAUSES_A_SCAN);
	}
	return fail(EPIPE, "queue \"%s\" of cache \"%s\" has been shut down", queue->name,
		    queue->cache->name);
}

int queue_await(slabd_queue *queue, enum direction direction, struct queue_wait *wait)
{
	struct bell *bell = queue_bell(queue, direction);
	int64_t now, round_end, nap_us;
	uint32_t armed = 0;
	bool spinning;
	int r;

	if (queue_has_ended(queue))
		return queue_await_end(queue, direction, wait);
	if (!wait->timeout_ms)
		return queue_await_nothing(queue, direction);
	if (queue->view.options.spin_us && !wait->begun) {
		wait->begun = true;
		if (wait->in_bulk)
			queue_spin_for_batch(&queue->view);
		else if (queue_stand_back(queue, direction))
			return 0;
		if (queue_spin(queue, direction))
			return 0;
	}
	if (!wait->begun && (direction == SENDING || wait->in_bulk)) {
		wait->begun = true;
		if (queue_outlast_wake_up(queue, direction))
			return 0;
	}
	now = now_us();
	wait_begin(queue, wait, now);
	nap_us = MIN(atomic_load(&queue->nap_us), wait->deadline_us - now);
	if (direction == RECEIVING && nap_us >= CROWD_NAP_MIN_US && !queue->view.options.spin_us)
		return crowd_nap(queue, nap_us);
	round_end = MIN(wait->deadline_us, now + CHECK_INTERVAL_MS * INT64_C(1000));
	spinning = now < wait->spin_end_us;
	if (spinning) {
		if (queue_spin_until(
			    queue, direction,
			    MIN(wait->spin_end_us, now + deadlines_note_wait(round_end - now))))
			return 0;
	} else if (now < round_end) {
		if (queue_has_crew(queue, direction))
			crew_arm(bell, &wait->member, queue_head(&queue->view));
		else
			armed = bell_arm_for_sleep(bell);
		if (queue_is_ready(queue, direction))
			return 0;
	}

	queue_ring_other_side(queue, direction);
	r = queue_check_alive(queue, now);
	if (r < 0)
		return r;
	if (now >= wait->deadline_us)
		return queue_give_up(queue, direction, ETIMEDOUT);
	pthread_testcancel();
	if (spinning)
		return 0;
	wait->has_slept = true;
	return queue_has_crew(queue, direction) ? queue_sleep_in_crew(queue, wait, round_end - now)
						: queue_sleep(queue, bell, armed, round_end - now);
}

int slabd_queue_fd(slabd_queue *queue, int event)
{
	const enum direction direction = event == POLLIN ? RECEIVING : SENDING;
	struct poller *poller = &queue->pollers[direction];
	int r;

	if (event != POLLIN && event != POLLOUT)
		return fail(
			EINVAL,
			"the event must be POLLIN or POLLOUT, not %#x; each has a descriptor of its own",
			event);
	r = direction == SENDING && queue->aside_kind == ASIDE_FAILED
		    ? queue_take_role(queue, SENDING)
		    : queue_ensure(queue);
	if (r < 0)
		return r;
	pthread_mutex_lock(&queue->lock);
	if (poller->epoll_fd < 0) {
		r = queue_open_poller(queue, direction);
		if (r == 0 && !poller_arm(queue, direction))
			queue_ring_other_side(queue, direction);
	}
	pthread_mutex_unlock(&queue->lock);
	return r ?: poller->epoll_fd;
}
