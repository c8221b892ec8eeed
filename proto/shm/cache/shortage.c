#include "proto/shm/cache/shortage.h"

#define TURN_AFTER_MS 10
#define TURN_LASTS_MS (3 * TURN_RENEWAL_MS)
/* For how long a turn waits for the next release. That doubles with each lapse, for slow streams.
 */
#define PATIENCE_MS 32
#define PATIENCE_DOUBLINGS_MAX 5
#define RESTS_A_LAPSE 3
/* A waiter looks each second, so a longer gap between two failures begins a new wait. */
#define WAIT_GAP_MS 2000

/* Returns its class plus one, or 0. */
static uint32_t turn_holder(const struct view *view)
{
	const struct turn *turn = &view->header->turn;
	const uint32_t holder = turn->class_plus_one;

	return holder && now_ms() < turn->ends_ms ? holder : 0;
}

bool shortage_lasts(const struct view *view)
{
	return bell_is_armed(&view->header->released_bell) || turn_holder(view);
}

void shortage_wake(const struct view *view)
{
	struct bell *bell = &view->header->released_bell;
	const uint32_t pollers = atomic_load(&bell->pollers);

	bell_wake_sleepers(bell);
	if (pollers & 1 && view->wake_pollers && view->wake_pollers(view))
		bell_disarm_pollers(bell, pollers);
}

void shortage_relieve(const struct view *view)
{
	if (likely(!shortage_lasts(view)))
		return;
	atomic_fetch_add(&view->header->releases, 1);
	shortage_wake(view);
}

static void turn_clear(const struct view *view)
{
	view->header->turn.class_plus_one = 0;
	shortage_wake(view);
}

bool turn_request(const struct view *view, uint32_t class, struct class_wait *wait)
{
	struct turn *turn = &view->header->turn;
	const uint32_t holder = turn_holder(view), releases = view->header->releases;
	const int64_t now = now_ms();
	int64_t patience;

	if (now - atomic_exchange(&wait->failed_ms, now) > WAIT_GAP_MS) {
		wait->since_ms = now;
		wait->lapses = 0;
	}
	patience = PATIENCE_MS << MIN(wait->lapses, PATIENCE_DOUBLINGS_MAX);
	if (atomic_exchange(&turn->releases_seen, releases) != releases)
		turn->released_ms = now;
	if (holder && holder != class + 1 && turn->waiting_since_ms <= wait->since_ms)
		return true;
	if (now - turn->released_ms > patience) {
		if (holder == class + 1) {
			turn->rests_until_ms = now + RESTS_A_LAPSE * patience;
			wait->since_ms =
				now; /* so that one which cannot be served lets others try */
			wait->lapses++;
			turn_clear(view);
		}
		return false;
	}
	if (now >= turn->rests_until_ms && now - wait->since_ms >= TURN_AFTER_MS) {
		turn->waiting_since_ms = wait->since_ms;
		turn->ends_ms = now + TURN_LASTS_MS;
		turn->class_plus_one = class + 1;
	}
	return true;
}

void turn_end(const struct view *view, uint32_t class, struct class_wait *wait)
{
	if (likely(!wait->failed_ms))
		return;
	wait->failed_ms = 0;
	if (view->header->turn.class_plus_one == class + 1)
		turn_clear(view);
}

/* A class with one slab of small objects could give the waiter little by holding back. */
bool turn_is_anothers(const struct view *view, uint32_t class)
{
	const uint32_t holder = turn_holder(view);
	struct size_class shape;

	if (likely(!holder) || holder == class + 1)
		return false;
	shape = size_class_of(&view->geometry, class);
	return shape.objects == 1 ||
	       atomic_load(&view->header->live_objects[class]) != shape.objects;
}
