#include "daemon/migrate/migrate.h"

#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/memory/shrinker.h"
#include "daemon/migrate/convert.h"

/* A process that has just been told to end may take this long to do so. */
#define WAIT_MS 1000
#define POLL_WHILE_WAITED_FOR_MS 20
#define POLL_MS 1000
#define PROCESSES_NAMED 8

enum migration_state {
	MIGRATION_DUE,
	MIGRATION_IN_USE, /* old processes are attached */
	MIGRATION_RUNNING,
	MIGRATION_FAILED, /* until the next tick, or the next call that needs the cache */
};

struct migration {
	struct list link;
	enum migration_state state;
	struct old_cache old;
	struct stored_name stored_names[ROLES];
	uint32_t old_pair;    /* 0 in format 1 */
	char name[NAME_SIZE]; /* as clients know it */
	bool is_unwanted;

	struct account *account; /* which pays for the old files, and not for the copy */
	uint64_t charged;
	struct list waiters; /* each one's topic is the time at which it began to wait */
	struct failure failure;
};

static struct list migrations = LIST_INITIALIZER(migrations);
static struct list waiting_for_all = LIST_INITIALIZER(waiting_for_all);
static struct event *timer;

/* The one migration that is running. */
static struct {
	struct migration *migration;
	struct job job;
	uint64_t bytes;
	struct waiter room_made;
	struct converted *converted;
	bool old_files_are_gone, new_files_are_gone;
} turn;

static struct migration *migration_of(const struct list *link)
{
	return link == &migrations ? NULL : container_of(link, struct migration, link);
}

struct migration *migration_next(const struct migration *previous)
{
	return migration_of(previous ? previous->link.next : migrations.next);
}

struct migration *migration_find(const char *name, uint64_t id)
{
	list_for_each(link, &migrations) {
		struct migration *migration = migration_of(link);

		if ((!id || id == migration_id(migration)) &&
		    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it is an array */
		    (strcmp(migration->name, name) == 0 ||
		     (id && strcmp(migration->old.name, name) == 0)))
			return migration;
	}
	return NULL;
}

bool cache_name_is_taken(const char *name)
{
	return registry_find(name) || migration_find(name, 0);
}

const char *migration_name(const struct migration *migration)
{
	return migration->name;
}

uint64_t migration_id(const struct migration *migration)
{
	return migration->old.identity.id;
}

const struct options *migration_options(const struct migration *migration)
{
	return &migration->old.options;
}

bool migration_waits_for_processes(const struct migration *migration)
{
	return migration->state == MIGRATION_IN_USE;
}

/* Adds them to this thread's error. */
static void processes_name(const struct old_cache *old)
{
	unsigned count = 0;

	for (uint32_t slot = 1; slot < old->slot_end; slot++) {
		char process[PROCESS_NAME_SIZE + 1] = "", escaped[2 * PROCESS_NAME_SIZE];

		if (!old_cache_is_attached(old, slot) || ++count > PROCESSES_NAMED)
			continue;
		memcpy(process, old->slots[slot].process, PROCESS_NAME_SIZE);
		text_escape(escaped, sizeof(escaped), process);
		error_set("%s%s %d (%s)", error_last(), count == 1 ? ":" : ",",
			  old->slots[slot].pid, escaped);
	}
	if (count > PROCESSES_NAMED)
		error_set("%s and %u more", error_last(), count - PROCESSES_NAMED);
}

int migration_explain(const struct migration *migration, const struct caller *caller)
{
	if (migration->state == MIGRATION_FAILED)
		return fail(-migration->failure.error, "%s", migration->failure.sentence);
	if (migration->state != MIGRATION_IN_USE)
		return fail(EBUSY, "cache \"%s\" is from an earlier slabd, and is being converted",
			    migration->name);
	error_set(
		"cache \"%s\" is from an earlier slabd, and cannot be used until the processes that are attached to it have ended",
		migration->name);
	if (!caller || may_attach(caller, &migration->old.options))
		processes_name(&migration->old);
	return -EBUSY;
}

/* Gives up the name and the charge, both of which the new cache needs. */
static void migration_withdraw(struct migration *migration)
{
	list_remove(&migration->link);
	if (migration->charged)
		quota_add(migration->account, RESOURCE_MEMORY, -(int64_t)migration->charged);
	migration->charged = 0;
}

static void migration_free(struct migration *migration)
{
	migration_withdraw(migration);
	account_put(migration->account);
	old_cache_close(&migration->old);
	free(migration);
}

int migration_add(const struct remains *remains, const struct stored_name names[ROLES])
{
	struct migration *migration = calloc(1, sizeof(*migration));
	struct old_cache *old;
	int r;

	if (!migration) {
		close(remains->ledger_fd);
		close(remains->memory_fd);
		return fail_memory();
	}
	old = &migration->old;
	list_init(&migration->link);
	list_init(&migration->waiters);
	r = old_cache_open(old, remains);
	migration->account = r < 0 ? NULL : account_get(old->options.owner);
	if (!migration->account) {
		migration_free(migration);
		return r ?: fail_memory();
	}
	migration->charged = segment_resident_bytes(&(struct segment){ .fd = old->memory_fd });
	quota_add(migration->account, RESOURCE_MEMORY, (int64_t)migration->charged);
	memcpy(migration->stored_names, names, sizeof(migration->stored_names));
	migration->old_pair = remains->pair;
	migration->is_unwanted = old->options.temporary && old->identity.was_attached;
	old->displaced |= cache_name_is_taken(old->name);
	if (old->displaced)
		name_displace(migration->name, old->name, old->identity.id);
	else
		memcpy(migration->name, old->name, NAME_SIZE);
	list_append(&migrations, &migration->link);
	return 0;
}

static void pair_release(uint32_t pair)
{
	if (pair)
		store_release(pair);
}

/* The waiters call again, and find the cache or the reason why there is none. */
static void turn_end(const struct failure *failure)
{
	struct migration *migration = turn.migration;
	struct converted *converted = turn.converted;
	struct list waiters;

	list_init(&waiters);
	list_move_all(&waiters, &migration->waiters);
	if (converted && turn.new_files_are_gone) {
		pair_release(converted->pair);
		for (uint32_t i = 0; i < migration->old.queue_count; i++)
			pair_release(converted->queues[i].pair);
	}
	if (converted)
		converted_close(converted, migration->old.queue_count);
	free(converted);
	turn.migration = NULL;
	turn.converted = NULL;

	if (failure) {
		migration->state = MIGRATION_FAILED;
		failure_capture(
			&migration->failure,
			fail(failure->error == -ENOMEM ? ENOMEM : EIO,
			     "cache \"%s\" is from an earlier slabd, and is left as it is until it can be converted: %s",
			     migration->name, failure->sentence));
		log_limited(LOG_WARNING, "%s", migration->failure.sentence);
	} else {
		migration_free(migration);
	}
	timer_arm(timer, 0);
	waiter_wake_all(&waiters, NULL);
}

/* On a worker. The cache comes last, since a queue that no cache has a record of is dropped. */
static int new_files_store(const struct old_cache *old, const struct converted *converted)
{
	int r = 0;

	for (uint32_t i = 0; i < old->queue_count && r == 0; i++)
		r = keeper->add(KEPT_QUEUE, converted->queues[i].pair,
				converted->queues[i].memory_fd, converted->queues[i].event_fd);
	return r
		       ?: keeper->add(KEPT_CACHE, converted->pair, converted->ledger.fd,
				      converted->segment.fd);
}

static int new_files_drop(const struct old_cache *old, const struct converted *converted)
{
	int r = store_remove(KEPT_CACHE, converted->pair);

	for (uint32_t i = 0; i < old->queue_count && r == 0; i++)
		r = store_remove(KEPT_QUEUE, converted->queues[i].pair);
	return r;
}

static int old_files_drop(const struct migration *migration)
{
	int r = 0;

	for (int role = 0; role < ROLES && r == 0; role++)
		r = store_drop(migration->stored_names[role].text);
	for (uint32_t i = 0; i < migration->old.queue_count && r == 0; i++)
		r = store_remove(KEPT_QUEUE, migration->old.queues[i].pair);
	return r;
}

/* On a worker: steps 2 to 4. Files that cannot be dropped now are dropped by the next daemon. */
static int turn_convert(struct job *job)
{
	const struct migration *migration = turn.migration;
	int r = turn.converted ? convert(&migration->old, turn.converted) : 0;

	if (r == 0 && turn.converted) {
		r = new_files_store(&migration->old, turn.converted);
		turn.new_files_are_gone =
			r < 0 && new_files_drop(&migration->old, turn.converted) == 0;
	}
	if (r < 0)
		return r;
	atomic_store(migration->old.destroyed, true);
	turn.old_files_are_gone = old_files_drop(migration) == 0;
	return 0;
}

static bool turn_take_queue(const struct remains *remains, uint32_t pair, int *ret_memory_fd,
			    int *ret_event_fd)
{
	struct converted_queue *queue = turn.converted->queues;

	while (queue->pair != pair)
		queue++;
	*ret_memory_fd = take_fd(&queue->memory_fd);
	*ret_event_fd = take_fd(&queue->event_fd);
	return true;
}

static void turn_restore(const char *name)
{
	const struct remains remains = {
		.pair = turn.converted->pair,
		.ledger_fd = take_fd(&turn.converted->ledger.fd),
		.memory_fd = take_fd(&turn.converted->segment.fd),
		.take_queue = turn_take_queue,
		.name_is_taken = cache_name_is_taken,
	};

	if (cache_restore(&remains) < 0) {
		log_line(
			LOG_ERR,
			"cache \"%s\" has been converted, but stays closed until the daemon is restarted: %s",
			name, error_last());
		return;
	}
	log_limited(LOG_INFO, "cache \"%s\": converted from an earlier format", name);
	event_emit(EVENT_MIGRATED, name, 0);
}

static void turn_converted(struct job *job, const struct failure *failure)
{
	struct migration *migration = turn.migration;

	if (failure) {
		turn_end(failure);
		return;
	}
	if (turn.old_files_are_gone) {
		for (int role = 0; role < ROLES && !migration->old_pair; role++)
			store_count(migration->stored_names[role].text, -1);
		pair_release(migration->old_pair);
		for (uint32_t i = 0; i < migration->old.queue_count; i++)
			pair_release(migration->old.queues[i].pair);
	}
	migration_withdraw(migration);
	if (turn.converted)
		turn_restore(migration->name);
	else
		log_limited(LOG_INFO, "cache \"%s\": destroyed", migration->name);
	turn_end(NULL);
}

static int turn_reserve(void)
{
	const uint32_t queue_count = turn.migration->old.queue_count;
	struct converted *converted =
		malloc(sizeof(*converted) + queue_count * sizeof(*converted->queues));
	int r;

	if (!converted)
		return fail_memory();
	*converted = (struct converted){ .ledger.fd = -1, .segment.fd = -1 };
	turn.converted = converted;
	turn.new_files_are_gone = true;
	r = store_reserve_for_copy(&converted->pair);
	for (uint32_t i = 0; i < queue_count; i++) {
		converted->queues[i] = (struct converted_queue){ 0, -1, -1 };
		r = r ?: store_reserve_for_copy(&converted->queues[i].pair);
	}
	return r;
}

static void turn_check_room(struct waiter *waiter, const struct failure *unused)
{
	const int r = room_check(turn.migration->account, (struct need){ .allocated = turn.bytes })
			      ?: turn_reserve();

	if (r < 0)
		turn_end(FAILURE_OF(r));
	else
		job_start(&turn.job, turn_convert, turn_converted);
}

static void turn_measured(struct job *job, const struct failure *failure)
{
	const struct need need = { .allocated = turn.bytes };

	turn.room_made.wake = turn_check_room;
	if (failure)
		turn_end(failure);
	else if (!shrinker_make_room(turn.migration->account, need, need, NULL, &turn.room_made))
		turn_check_room(NULL, NULL);
}

static int turn_measure(struct job *job)
{
	return convert_measure(&turn.migration->old, &turn.bytes);
}

static void turn_begin(struct migration *migration)
{
	migration->state = MIGRATION_RUNNING;
	turn.migration = migration;
	if (migration->is_unwanted)
		job_start(&turn.job, turn_convert, turn_converted);
	else
		job_start(&turn.job, turn_measure, turn_measured);
}

static void migration_probe(struct migration *migration)
{
	const bool was_in_use = migration->state == MIGRATION_IN_USE;

	migration->state =
		old_cache_is_attached(&migration->old, 0) ? MIGRATION_IN_USE : MIGRATION_DUE;
	if (migration->state == MIGRATION_IN_USE && !was_in_use) {
		migration_explain(migration, NULL);
		log_line(LOG_WARNING, "%s", error_last());
	}
}

static void waiters_move_overdue(struct list *to, struct list *from)
{
	while (!list_is_empty(from) &&
	       (uint32_t)now_ms() - container_of(from->next, struct waiter, link)->topic >= WAIT_MS)
		list_append(to, list_pop(from));
}

static void migrations_advance(evutil_socket_t fd, short what, void *context)
{
	bool any_in_use = false, any_waiters = false;
	struct list woken;

	list_init(&woken);
	list_for_each(link, &migrations) {
		struct migration *migration = migration_of(link);

		if (!turn.migration &&
		    (migration->state == MIGRATION_DUE || migration->state == MIGRATION_IN_USE))
			migration_probe(migration);
		if (!turn.migration && migration->state == MIGRATION_DUE)
			turn_begin(migration);
		if (migration->state == MIGRATION_FAILED)
			list_move_all(&woken, &migration->waiters);
		if (migration->state == MIGRATION_IN_USE) {
			any_in_use = true;
			waiters_move_overdue(&woken, &migration->waiters);
			any_waiters |= !list_is_empty(&migration->waiters);
		}
	}
	if (!turn.migration)
		list_move_all(&woken, &waiting_for_all);
	waiters_move_overdue(&woken, &waiting_for_all);
	if (any_waiters || !list_is_empty(&waiting_for_all))
		timer_arm(timer, POLL_WHILE_WAITED_FOR_MS);
	else if (any_in_use)
		timer_arm(timer, POLL_MS);
	waiter_wake_all(&woken, NULL);
}

bool migration_wait(struct migration *migration, const struct caller *caller, struct waiter *waiter)
{
	if (list_is_empty(&migrations) || !timer)
		return false;
	waiter->topic = now_ms();
	list_append(migration ? &migration->waiters : &waiting_for_all, &waiter->link);
	if (migration && may_attach(caller, &migration->old.options)) {
		if (migration->state == MIGRATION_FAILED)
			migration->state = MIGRATION_DUE;
		list_remove(&migration->link);
		list_append(migrations.next, &migration->link);
	}
	timer_arm(timer, 0);
	return true;
}

bool migration_discard(struct migration *migration)
{
	if (migration->state == MIGRATION_RUNNING || old_cache_is_attached(&migration->old, 0))
		return false;
	migration->state = MIGRATION_DUE;
	migration->is_unwanted = true;
	return true;
}

static void migrations_retry(const struct cache_event *event)
{
	if (event->kind != EVENT_TICK || list_is_empty(&migrations))
		return;
	list_for_each(link, &migrations)
		if (migration_of(link)->state == MIGRATION_FAILED)
			migration_of(link)->state = MIGRATION_DUE;
	timer_arm(timer, 0);
}

int migrations_start(void)
{
	static struct event_listener listener = { .hear = migrations_retry };

	timer = evtimer_new(loop, migrations_advance, NULL);
	if (!timer)
		return fail_memory();
	events_listen(&listener);
	timer_arm(timer, 0);
	return 0;
}
