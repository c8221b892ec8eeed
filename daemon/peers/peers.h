/*
 * Attachments. Each gets a descriptor that carries a lock on the byte numbered by its slot. The
 * client maps it and closes it, so the lock lasts exactly as long as the client can write.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/core/access.h"

struct new_peer {
	uint64_t peer;
	int locked_fd;
	int read_only_fd; /* carries no lock */
};

/* `process` is the client's own word for its name, or NULL. */
int peer_attach(struct cache *cache, const struct caller *caller, const char *process,
		struct new_peer *ret);
/* The record of a peer that is not known to be dead, or NULL. */
const struct slot_record *peer_find(const struct cache *cache, uint64_t peer);
/* Asks the kernel about a slot that was alive, and marks it if it is no longer. */
bool slot_probe(struct cache *cache, uint32_t slot);
uint32_t peers_alive(const struct cache *cache);
/* Leaves only the living among those that keep the cache from being reaped. */
void peers_forget_the_dead(struct cache *cache);
/* Counts and logs what has been taken back from the dead. */
void peers_report_reclaimed(struct cache *cache, uint64_t objects);

/* Charges for the attachments that the ledger says are alive. */
int peers_restore(struct cache *cache);
