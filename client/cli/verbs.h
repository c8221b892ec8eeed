/* The verbs of slabctl, and what they use of each other. main.c has their table. */
#pragma once

#include "client/cli/invocation.h"
#include "client/cli/table.h"

/* failed.c */
/* Returns 1 if it has released or sent the message, 0 if that is to go back, or an error. */
typedef int failed_fn(slabd_queue *failed, const struct slabd_message *message, void *context);

/* Goes through the messages that have failed so far. */
int failed_visit(slabd_queue *queue, failed_fn *visit, void *context);
/* "slabctl receive CACHE QUEUE/failed". */
int failed_show(const struct invocation *invocation);
int verb_retry(const struct invocation *invocation);

/* holders.c */
extern const struct column holder_columns[];

int verb_holders(const struct invocation *invocation);
int verb_verify(const struct invocation *invocation);

/* list.c */
int verb_list(const struct invocation *invocation);

/* manage.c */
int verb_create(const struct invocation *invocation);
int verb_set(const struct invocation *invocation);
int verb_reload(const struct invocation *invocation);
int verb_destroy(const struct invocation *invocation);
int verb_shrink(const struct invocation *invocation);

/* objects.c */
int verb_put(const struct invocation *invocation);
int verb_get(const struct invocation *invocation);
int verb_rm(const struct invocation *invocation);

/* queues.c */
extern const struct column queue_columns[];

/* Gives an array: the queues of this cache, or with NULL of all. */
int queues_ask(const struct invocation *invocation, const char *cache, json_t **ret);
/* Gives each queue a "rate": the messages sent a second, since an earlier array. */
void queues_add_rates(json_t *queues, const json_t *earlier, int64_t elapsed_ms);
/* A table of the queues, and one of their subscribers if there are any. */
void queues_print(const json_t *queues);

int verb_queues(const struct invocation *invocation);
int verb_create_queue(const struct invocation *invocation);
int verb_destroy_queue(const struct invocation *invocation);
/*
 * Creates the queue that the operands name, with the options on the command line. `ret` may be
 * NULL.
 */
int queue_create_as_asked(const struct invocation *invocation, json_t **ret);

/* show.c */
int verb_show(const struct invocation *invocation);

/* stream.c */
int verb_shutdown(const struct invocation *invocation);
int verb_send(const struct invocation *invocation);
int verb_receive(const struct invocation *invocation);

/* top.c */
int verb_top(const struct invocation *invocation);

/* watch.c */
int verb_monitor(const struct invocation *invocation);
int verb_metrics(const struct invocation *invocation);
