/*
 * The caches that an earlier format left, until each has been converted. That happens in the
 * background, one cache at a time, once no process is attached to it:
 *
 * 1. Check that the host has room for a copy.
 * 2. Build the new files (convert.h), and store them.
 * 3. Mark the old ledger as destroyed. This one store commits the migration.
 * 4. Drop the old files, and restore the new ones as any others.
 *
 * So the daemon may be killed anywhere. If the next one finds both sets of files, the old set
 * counts unless it is marked, and the other is dropped. Until step 3 the old cache is only read.
 */
#pragma once

#include "daemon/cache/open.h"
#include "daemon/core/access.h"
#include "daemon/core/loop.h"
#include "daemon/systemd/store.h"

struct migration;

/* Takes the descriptors of an old cache, which are stored under these names. */
int migration_add(const struct remains *remains, const struct stored_name names[ROLES]);
/* For when the daemon is ready. */
int migrations_start(void);

/* As the registry would find the cache. An `id` of 0 means whichever has the name. */
struct migration *migration_find(const char *name, uint64_t id);
/* Whether a cache has the name, be it of today's format or of an earlier one. */
bool cache_name_is_taken(const char *name);
/* The first migration, or the one after that one. NULL after the last. */
struct migration *migration_next(const struct migration *previous);

const char *migration_name(const struct migration *migration);
uint64_t migration_id(const struct migration *migration);
const struct options *migration_options(const struct migration *migration);
bool migration_waits_for_processes(const struct migration *migration);
/* Fails with why the cache cannot be used yet. Only a caller who may attach is told of processes.
 */
int migration_explain(const struct migration *migration, const struct caller *caller);

/*
 * Gives the cache the next turn, and wakes the waiter when that is over or the cache's processes
 * have not ended within a moment. With NULL, it waits a moment at most for every turn that is due.
 * Only a caller who may attach changes the order of turns. Returns false if there is nothing to
 * wait for.
 */
bool migration_wait(struct migration *migration, const struct caller *caller,
		    struct waiter *waiter);
/* Has the cache destroyed at its turn, unless it is in use or that has begun. Returns whether. */
bool migration_discard(struct migration *migration);
