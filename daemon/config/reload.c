/*
 * A reload reads the files and checks all that can be checked. It then creates the new caches and
 * queues, which is the one step that can still fail, and which can be undone. Only then does it
 * touch the caches that exist.
 */
#include "daemon/config/reload.h"

#include <string.h>

#include "daemon/cache/change.h"
#include "daemon/cache/create.h"
#include "daemon/cache/destroy.h"
#include "daemon/cache/events.h"
#include "daemon/cache/registry.h"
#include "daemon/config/queues.h"
#include "daemon/core/log.h"
#include "daemon/core/worker.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/shrinker.h"
#include "daemon/migrate/migrate.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"

struct config_source config_source;

/* There is one reload at a time. */
static struct {
	bool running;
	enum reload_mode mode;
	struct list waiters;
	struct list next_waiters; /* they asked after this reload may have read the files */
	struct job reading;
	struct config config;
	struct settings previous;
	struct list *position; /* of the declaration whose cache is being created */
	struct waiter creation;
	struct waiter room_made;
} reload = { .waiters = LIST_INITIALIZER(reload.waiters),
	     .next_waiters = LIST_INITIALIZER(reload.next_waiters) };

/* The last config that took effect, for the caches that are converted later. */
static struct config applied = { .declarations = LIST_INITIALIZER(applied.declarations) };

static void reload_begin(enum reload_mode mode);

static struct declaration *declaration_of(struct list *link)
{
	return container_of(link, struct declaration, link);
}

static int fixed_options_check(const struct declaration *declaration,
			       const struct options *existing)
{
	struct options fixed = declaration->options;

	for_each_option(spec)
		if (spec->changeable)
			option_set(&fixed, spec, option_get(existing, spec));
	/* This limit is derived, so the error is to name what it was derived from. */
	if (fixed.min_object_size)
		option_set(&fixed, OPTION(limit), existing->limit);
	if (options_agree(&cache_option_table, declaration->name, existing, &fixed) < 0)
		return fail(EEXIST, "%s; that cannot change, so destroy the cache first",
			    error_last());
	return 0;
}

static int declaration_check(const struct declaration *declaration, const struct cache *cache)
{
	const uint64_t owner = cache->options.owner;

	if (!cache_is_ready(cache) || work_is_pending(cache, WORK_DESTROY))
		return fail(EBUSY, "cache \"%s\" is being created or destroyed just now",
			    cache->name);
	/* Its creator may still be attached, and would see all that the new users write. */
	if (!cache->ledger.header->declared && owner != declaration->options.owner &&
	    !is_administrator(owner))
		return fail(EEXIST, "cache \"%s\" exists, and is user %u's; destroy it first",
			    cache->name, (uid_t)owner);
	return fixed_options_check(declaration, &cache->options);
}

/* Whether every declared cache that exists can be changed as declared, within the budgets. */
static int reload_check_existing(void)
{
	struct booking *bookings;
	size_t count = 0;
	int r = 0;

	if (reload.mode == RELOAD_LENIENT)
		return 0;
	bookings = calloc(reload.config.count + 1, sizeof(*bookings));
	if (!bookings)
		return fail_memory();
	list_for_each(link, &reload.config.declarations) {
		const struct declaration *declaration = declaration_of(link);
		const struct cache *cache = registry_find(declaration->name);
		const struct migration *migration = migration_find(declaration->name, 0);

		if (*declaration->queue)
			r = queue_declaration_check(declaration);
		else if (cache)
			r = declaration_check(declaration, cache)
				    ?: change_book(cache, &declaration->options,
						   &bookings[count++]);
		else if (migration)
			r = fixed_options_check(declaration, migration_options(migration));
		if (r < 0) {
			error_set("%s: %s", declaration->where, error_last());
			break;
		}
	}
	while (count)
		booking_cancel(&bookings[--count]);
	free(bookings);
	return r;
}

static void reload_end(const struct failure *failure)
{
	config_free(&reload.config);
	waiter_wake_all(&reload.waiters, failure);
	reload.running = false;
	if (!list_is_empty(&reload.next_waiters))
		reload_begin(RELOAD_STRICT);
}

static void reload_roll_back(const struct failure *failure)
{
	settings = reload.previous;
	list_for_each(link, &reload.config.declarations) {
		const struct declaration *declaration = declaration_of(link);
		struct cache *cache = registry_find(declaration->name);

		if (*declaration->queue)
			queue_declaration_undo(declaration);
		else if (cache && declaration->created_id == cache->id)
			cache_destroy(cache, false, NULL);
	}
	reload_end(failure);
}

static void cache_undeclare(struct cache *cache)
{
	const bool attached = peers_alive(cache);

	log_line(LOG_NOTICE, "cache \"%s\" is no longer declared; %s", cache->name,
		 attached ? "it stays, being in use" : "it goes, unless objects are in use");
	cache->ledger.header->declared = false;
	if (!attached)
		cache_destroy(cache, false, NULL);
}

static void cache_commit(struct cache *cache)
{
	const struct declaration *declaration = config_find(&applied, cache->name, "");

	queue_declarations_commit(&applied, cache);
	if (!declaration && cache->ledger.header->declared)
		cache_undeclare(cache);
	if (!declaration || !cache_is_ready(cache))
		return;
	if (declaration_check(declaration, cache) < 0 ||
	    change_apply(cache, &declaration->options, NULL) < 0)
		log_line(LOG_ERR, "%s: %s", declaration->where, error_last());
	else
		cache->ledger.header->declared = true;
}

/* Creates the queues that were declared while their caches waited to be converted. */
static void deferred_queues_create(void)
{
	list_for_each(link, &applied.declarations) {
		struct declaration *declaration = declaration_of(link);

		if (declaration->is_deferred && queue_declaration_create(declaration, NULL) < 0)
			log_line(LOG_ERR, "%s: %s", declaration->where, error_last());
	}
}

/* A cache that was waiting for its migration has missed every reload so far. */
static void cache_catch_up(const struct cache_event *event)
{
	struct cache *cache = event->kind == EVENT_MIGRATED ? registry_find(event->cache) : NULL;

	if (cache) {
		cache_commit(cache);
		deferred_queues_create();
	}
}

static void reload_commit(void)
{
	static struct event_listener listener;

	if (!listener.hear) {
		listener.hear = cache_catch_up;
		events_listen(&listener);
	}
	config_move(&applied, &reload.config);
	for_each_cache(cache)
		cache_commit(cache);
	deferred_queues_create();
	if (settings.reap_interval_ms != reload.previous.reap_interval_ms)
		tick_restart();
	reload_end(NULL);
}

/* Returns 1 if it has begun to create the cache and will wake the waiter; 0 if the cache exists. */
static int declaration_create(struct declaration *declaration, struct waiter *waiter)
{
	struct cache *cache;
	int r;

	if (cache_name_is_taken(declaration->name))
		return 0;
	r = cache_create(declaration->name, &declaration->options, -1, &cache);
	if (r < 0)
		return r;
	declaration->created_id = cache->id;
	list_append(&cache->awaiting_ready, &waiter->link);
	return 1;
}

/*
 * The current declaration's cache or queue could not be made. Returns whether the reload goes on.
 */
static bool reload_survives(const struct failure *failure)
{
	const char *where = declaration_of(reload.position)->where;

	if (reload.mode == RELOAD_LENIENT) {
		log_line(LOG_ERR, "%s: %s", where, failure->sentence);
		return true;
	}
	reload_roll_back(FAILURE_OF(fail(-failure->error, "%s: %s", where, failure->sentence)));
	return false;
}

static void reload_create_next(struct waiter *waiter, const struct failure *failure)
{
	int r;

	if (failure && !reload_survives(failure))
		return;
	while (reload.position->next != &reload.config.declarations) {
		struct declaration *declaration = declaration_of(reload.position->next);

		reload.position = &declaration->link;
		r = *declaration->queue ? queue_declaration_create(declaration, waiter)
					: declaration_create(declaration, waiter);
		if (r > 0 || (r < 0 && !reload_survives(FAILURE_OF(r))))
			return;
	}

	/* Clients may have changed the other caches since the first check. */
	r = reload_check_existing();
	if (r < 0)
		reload_roll_back(FAILURE_OF(r));
	else
		reload_commit();
}

static void reload_check_and_create(struct waiter *waiter, const struct failure *unused)
{
	const int r = reload_check_existing();

	if (r < 0) {
		reload_roll_back(FAILURE_OF(r));
		return;
	}
	reload.position = &reload.config.declarations;
	reload.creation.wake = reload_create_next;
	reload_create_next(&reload.creation, NULL);
}

static struct need declaration_need(const struct declaration *declaration)
{
	const struct cache *cache = registry_find(declaration->name);

	if (migration_find(declaration->name, 0))
		return need_of_bytes(0);
	if (*declaration->queue)
		return need_of_bytes(queue_declaration_cost(declaration));
	return cache ? change_need(cache, &declaration->options)
		     : cache_creation_need(&declaration->options);
}

/* This errs on the safe side, by supposing that each owner may be charged for all that is new. */
static bool reload_needs_room(void)
{
	struct need all = { 0 };
	bool fits = true;

	list_for_each(link, &reload.config.declarations) {
		const struct need need = declaration_need(declaration_of(link));

		all.charged += need.charged;
		all.allocated += need.allocated;
	}
	list_for_each(link, &reload.config.declarations) {
		struct account *account =
			*declaration_of(link)->queue
				? NULL
				: account_get(declaration_of(link)->options.owner);

		fits &= !account || room_check(account, all) == 0;
		account_put(account);
	}
	return !fits;
}

static void reload_apply(struct job *job, const struct failure *read_failure)
{
	if (read_failure) {
		reload_end(read_failure);
		return;
	}
	reload.previous = settings;
	settings = reload.config.settings;
	reload.room_made.wake = reload_check_and_create;
	if (!reload_needs_room() || !shrinker_take_all(&reload.room_made))
		reload_check_and_create(NULL, NULL);
}

/* On a worker, because a file can be on a slow mount and a user's name in a slow directory. */
static int reload_read(struct job *job)
{
	return config_read(&reload.config, &config_source);
}

static void reload_begin(enum reload_mode mode)
{
	reload.running = true;
	reload.mode = mode;
	list_move_all(&reload.waiters, &reload.next_waiters);
	job_start(&reload.reading, reload_read, reload_apply);
}

void reload_request(enum reload_mode mode, struct waiter *waiter)
{
	list_append(&reload.next_waiters, &waiter->link);
	if (!reload.running)
		reload_begin(mode);
}
