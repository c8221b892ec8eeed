/*
 * What the library does about fork(). A child must not keep its parent's attachment alive, write to
 * its objects, or share its connection:
 *
 * - The shared mapping is not inherited. A handler puts a private view in its place, so that the
 *   child can still read what the parent holds (mapping.c).
 * - The struct process_state and the magazines are wiped, which sends the child's first call down
 * the slow path, where it attaches anew (cache.h, attachment.c).
 * - No fork happens while a passed descriptor is open, since the child would inherit the lock that
 *   says that the attachment is alive (link.c).
 * - An idle connection remembers its process, and a child makes its own (link.c).
 *
 * docs/architecture.md has the order of the library's locks.
 */
#pragma once

#include <slabd.h>

#include "client/lib/attach/identity.h"

/* Installs the handlers, once. */
int fork_watch(void);

/* No thread forks between these two. They also guard the library's few global tables. */
void fork_block(void);
void fork_unblock(void);

/* A tracked cache's objects stay readable in a child. Call these with forks blocked. */
void fork_track(slabd_cache *cache);
void fork_untrack(slabd_cache *cache);
