/* Reading slabd.conf and the conf.d beside it. */
#pragma once

#include <limits.h>

#include "daemon/core/settings.h"
#include "proto/options/queue.h"
#include "proto/util/list.h"

/* Of a cache, or of one of its queues. The options are complete. */
struct declaration {
	struct list link;
	char name[NAME_SIZE];  /* the cache's */
	char queue[NAME_SIZE]; /* empty for a cache */
	struct options options;
	struct queue_options queue_options;
	uint64_t created_id; /* of the cache or queue, if this reload made it */
	bool is_deferred;    /* a queue whose cache has yet to be converted */
	char where[];	     /* file:line */
};

struct config {
	struct settings settings;
	struct list declarations;    /* the caches first */
	void *names;		     /* of the declarations, as a tsearch() tree */
	unsigned count, queue_count; /* of all declarations, and of those of queues */
};

/* Where the config is, and what the command line says over it. */
struct config_source {
	char path[PATH_MAX]; /* empty: there is none */
	bool optional;
	bool may_be_pipe; /* as with "--config <(...)", which can be read only once */
	uint64_t reap_interval_ms;
	uint64_t default_log_level;
};

void config_choose_default(struct config_source *source);
/* The config must be freed even after an error, which gives file, line and cause. */
int config_read(struct config *config, const struct config_source *source);
void config_free(struct config *config);
/* Frees what `to` had, and leaves `from` empty. */
void config_move(struct config *to, struct config *from);
/* `queue` is "" for the cache itself. */
struct declaration *config_find(const struct config *config, const char *name, const char *queue);
