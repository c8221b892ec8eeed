/* The handlers of the methods, and what they use of each other. call.h has their conventions. */
#pragma once

#include "daemon/methods/call.h"
#include "daemon/queue/queue.h"
#include "daemon/varlink/connection.h"

/* attach.c */
int handle_attach(struct call *call);

/* holders.c */
int handle_list_holders(struct call *call);

/* inspect.c */
int reply_with_new_cache(struct call *call);
int handle_get_memory(struct call *call);
int handle_get_cache(struct call *call);
int handle_find_cache(struct call *call);
int handle_list_caches(struct call *call);

/* Answers with a count of call->cache. */
int reply_with_cache(struct call *call);
/* A cache's name, ID and options. */
json_t *cache_identity(const struct cache *cache);

/* manage.c */
int handle_create_cache(struct call *call);
int handle_set_cache(struct call *call);
int handle_destroy_cache(struct call *call);
int handle_reload(struct call *call);

/* monitor.c */
void monitors_init(void);
int handle_monitor(struct call *call);

/* progress.c */
void progress_init(void);
/* For a call whose cache is set. It lasts until the call ends. */
void progress_follow(struct call *call);

/* proxy.c */
int handle_acquire(struct call *call);
int handle_release(struct call *call);

/* queue_list.c */
int handle_list_queues(struct call *call);
int handle_get_queue(struct call *call);

/* A queue's cache, name, ID and options. */
json_t *queue_identity(const struct queue *queue);
/*
 * The queue of call->cache that the "queue" parameter names. If there is none, it answers the call.
 * With `or_failed`, "NAME/failed" names it too.
 */
struct queue *call_find_queue(struct call *call, bool or_failed);

/* queues.c */
int handle_create_queue(struct call *call);
int handle_open_queue(struct call *call);
int handle_destroy_queue(struct call *call);
int handle_drop_messages(struct call *call);

/* resize.c */
int handle_grow(struct call *call);
int handle_shrink(struct call *call);

/* table.c */
/* Takes the message, and runs the handler of its method. */
void methods_serve(struct connection *connection, json_t *message);

/* upgrade.c */
/* Runs the call's handler, once the cache that it names has been converted if that is old. */
void call_handle(struct call *call);
/* An array with an Upgrade for each cache that has not been converted. */
json_t *upgrades_describe(const struct caller *caller);

/* verify.c */
int handle_verify(struct call *call);

/* waiting.c */
int handle_watch_cache(struct call *call);
int handle_wake_watchers(struct call *call);
int handle_recall_magazines(struct call *call);
