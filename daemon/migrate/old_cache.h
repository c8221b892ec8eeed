/*
 * Reading what an earlier release stored.
 *
 *	format	release	what differs
 *	1	0.1.0	no queues or size classes; files are stored as "ledger-ID" and "memory-ID"
 *	2	0.2.0	the ledger has sections
 *
 * Words, handles, the order of options and the shapes of slabs are the same as today's. If one of
 * those changes, its old form must move here. tests/unit/old_cache.c has the released geometries.
 */
#pragma once

#include "daemon/store/ledger.h"
#include "proto/shm/queue/ring.h"

struct remains;

/* Enough of a ledger, of any format, to choose between stored caches. */
struct identity {
	uint32_t format; /* 0 if it is a later one, or cannot be read */
	uint64_t id;
	int64_t created_us;
	bool was_attached, destroyed;
};

struct identity identity_read(int ledger_fd);
/* For the name of a file of format 1: gives its role, and returns its cache's ID. Otherwise 0. */
uint64_t old_name_parse(const char *name, int *ret_role);

struct old_slot {
	uint32_t state, uid;
	uint64_t peer;
	int32_t pid;
	char process[16];
	uint32_t unused;
};

struct old_slab {
	uint32_t generations;
	uint8_t live;
	uint8_t unused[3];
};

struct old_queue {
	uint32_t number, pair;
	uint64_t id;
	char name[NAME_SIZE];
	bool declared;
	struct queue_options options;
	int fd;
};

struct old_cache {
	int ledger_fd, memory_fd;
	void *ledger;
	uint64_t ledger_size;

	struct identity identity;
	char name[NAME_SIZE];
	bool declared, displaced, has_had_queues;
	struct options options;
	struct counters counters;
	struct geometry
		geometry; /* its offsets are the old file's, and lack the table and the hints */

	/* These point into the ledger. */
	_Atomic uint32_t *destroyed;
	const struct old_slot *slots;
	const struct old_slab *slabs;
	const uint64_t *table; /* or NULL */
	uint32_t slot_end, slab_end;

	struct old_queue *queues;
	uint32_t queue_count;
};

/* Takes the descriptors, and those of the cache's queues. Close it even after an error. */
int old_cache_open(struct old_cache *old, const struct remains *remains);
void old_cache_close(struct old_cache *old);
/* Replaces today's offsets with those that a release would have chosen. */
void old_geometry_lay_out(struct geometry *geometry);

/* Whether a process is still attached under this slot; or with slot 0, under any. */
bool old_cache_is_attached(const struct old_cache *old, uint32_t slot);
/* A live slab's entry, as in today's table. */
uint64_t old_slab_entry(const struct old_cache *old, uint32_t slab);

/* These fill in today's structs. */
int old_read_header(const struct old_cache *old, struct header *ret);
int old_read_debug_record(const struct old_cache *old, uint32_t index, struct debug_record *ret);
/* Puts what the old ring lists into an unused one, at the same positions, with the counters. */
int old_read_queue(const struct old_cache *old, const struct old_queue *queue,
		   const struct queue_view *ret);
