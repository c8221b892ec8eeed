/* A reload's steps for declared queues. Each comes after the same step for the caches. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/config/parse.h"
#include "daemon/core/loop.h"

/* Whether the queue, if it exists, is as declared. */
int queue_declaration_check(const struct declaration *declaration);
/* The memory that it would take, which is none if it exists. */
uint64_t queue_declaration_cost(const struct declaration *declaration);
/* Returns 1 if it has begun to create the queue and will wake the waiter, if any; else 0. */
int queue_declaration_create(struct declaration *declaration, struct waiter *waiter);
void queue_declaration_undo(const struct declaration *declaration);
/* Marks the declared queues as such. One that no longer is goes, unless it is in use. */
void queue_declarations_commit(const struct config *config, struct cache *cache);
