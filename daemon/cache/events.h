/* How the rest of the daemon hears what happens to caches, without the caches knowing of it. */
#pragma once

#include "proto/util/list.h"

enum event_kind {
	EVENT_CREATED, /* the count is of slabs, for this and the next four */
	EVENT_DESTROYED,
	EVENT_GREW,
	EVENT_REAPED,
	EVENT_YIELDED,	 /* reaped because memory was short */
	EVENT_RECLAIMED, /* the count is of objects, for this and the next */
	EVENT_EXPIRED,
	EVENT_QUEUE_CREATED,
	EVENT_QUEUE_DESTROYED, /* the count is of messages, for this and the next four */
	EVENT_REDELIVERED,
	EVENT_ABANDONED, /* their deliveries were used up */
	EVENT_SKIPPED,	 /* by subscribers that drop */
	EVENT_GAVE_WAY,	 /* failed messages, of any of the queues */
	EVENT_MIGRATED,	 /* from an earlier format, and now ready */
	EVENT_CHARGED,	 /* what the cache counts against the budgets has changed */
	EVENT_DETACHED,	 /* a sweep has ended, so there may be fewer attachments */
	EVENT_PROGRESS,	 /* a growth has allocated more pages */
	EVENT_TICK,	 /* this and the next are of no cache in particular */
	EVENT_PRESSURE,	 /* has begun */
	EVENT_KINDS,
};

/* A message that has failed. The process is NULL if its last holder is no longer known. */
struct failed_message {
	uint64_t sequence;
	int32_t pid;
	const char *process;
};

struct cache_event {
	enum event_kind kind;
	const char *cache;
	const char *queue; /* or NULL */
	uint64_t count;
	const struct failed_message *failed; /* or NULL */
};

struct event_listener {
	struct list link;
	void (*hear)(const struct cache_event *event);
};

void events_listen(struct event_listener *listener);
void event_emit_whole(const struct cache_event *event);

static inline void event_emit_for_queue(enum event_kind kind, const char *cache, const char *queue,
					uint64_t count)
{
	event_emit_whole(&(struct cache_event){
		.kind = kind, .cache = cache, .queue = queue, .count = count });
}

static inline void event_emit(enum event_kind kind, const char *cache, uint64_t count)
{
	event_emit_for_queue(kind, cache, NULL, count);
}
