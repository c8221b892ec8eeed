#include "daemon/config/queues.h"

#include "daemon/cache/registry.h"
#include "daemon/core/log.h"
#include "daemon/migrate/migrate.h"
#include "daemon/queue/destroy.h"

static struct queue *queue_declared_by(const struct declaration *declaration)
{
	const struct cache *cache = registry_find(declaration->name);

	return cache ? queue_find(cache, declaration->queue) : NULL;
}

int queue_declaration_check(const struct declaration *declaration)
{
	const struct queue *queue = queue_declared_by(declaration);

	if (queue && !queue->ready)
		return fail(EBUSY, "queue \"%s\" is being created just now", queue->name);
	if (queue && options_agree(&queue_option_table, queue->name, &queue->view.options,
				   &declaration->queue_options) < 0)
		return fail(EEXIST, "%s; that cannot change, so destroy the queue first",
			    error_last());
	return 0;
}

uint64_t queue_declaration_cost(const struct declaration *declaration)
{
	const struct cache *cache = registry_find(declaration->name);
	const struct geometry at_most = { .limit = UINT32_MAX, .max_readers = READERS_MAX };

	if (queue_declared_by(declaration))
		return 0;
	return queue_cost(cache ? &cache->view.geometry : &at_most, &declaration->queue_options);
}

int queue_declaration_create(struct declaration *declaration, struct waiter *waiter)
{
	struct cache *cache = registry_find(declaration->name);
	struct queue *queue;
	int r;

	declaration->is_deferred = migration_find(declaration->name, 0);
	if (declaration->is_deferred)
		return 0;
	if (!cache || !cache_is_ready(cache))
		return fail(EBUSY, "cache \"%s\" is not there to take queue \"%s\"",
			    declaration->name, declaration->queue);
	if (queue_find(cache, declaration->queue))
		return 0;
	r = queue_create(cache, declaration->queue, &declaration->queue_options, &queue);
	if (r < 0)
		return r;
	declaration->created_id = queue->id;
	queue->declared = true;
	if (waiter)
		list_append(&queue->awaiting_ready, &waiter->link);
	return 1;
}

void queue_declaration_undo(const struct declaration *declaration)
{
	struct queue *queue = queue_declared_by(declaration);

	if (queue && queue->ready && queue->id == declaration->created_id)
		queue_destroy(queue, true, NULL);
}

static void queue_commit(struct queue *queue, const struct declaration *declaration)
{
	struct queue_record *record = queue_record_of(queue);

	if (declaration && queue_declaration_check(declaration) < 0) {
		log_line(LOG_ERR, "%s: %s", declaration->where, error_last());
	} else if (declaration) {
		record->declared = true;
	} else if (record->declared) {
		log_line(
			LOG_NOTICE,
			"queue \"%s\" of cache \"%s\" is no longer declared; it goes, unless it is open or has messages",
			queue->name, queue->cache->name);
		record->declared = false;
		queue_destroy(queue, true, NULL);
	}
}

void queue_declarations_commit(const struct config *config, struct cache *cache)
{
	for (uint32_t number = 1; number < cache->queues_size; number++) {
		struct queue *queue = queue_by_number(cache, number);

		if (queue)
			queue_commit(queue, config_find(config, cache->name, queue->name));
	}
}
