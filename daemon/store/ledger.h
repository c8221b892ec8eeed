/*
 * What the daemon knows of a cache and cannot trust its clients with. It is a file of its own,
 * which no client is given, and it is all that a restarted daemon has to go by. Every change to it
 * is therefore one store, or is made ready first and put into effect by one.
 *
 *	header | options | counters | slots | queues | slabs | table
 *
 * Options, counters and the offsets of arrays have room to spare, so a new one goes at the end of
 * its list without a new FORMAT, and what an earlier daemon never wrote reads as zero. A daemon
 * leaves a cache untouched if its ledger has a later format, or uses an option that is unknown.
 */
#pragma once

#include "proto/shm/cache/layout.h"

#define ARRAYS_MAX 32
_Static_assert(ARRAYS <= ARRAYS_MAX, "too many arrays");

struct ledger_header {
	uint32_t format; /* this stays first in every format */
	_Atomic uint32_t destroyed;
	uint64_t id;
	char name[NAME_SIZE];
	int64_t created_us; /* by the monotonic clock */
	uint32_t declared;  /* in the config file */
	uint32_t displaced; /* a newer cache has the name; see registry.h */
	uint32_t tick;
	_Atomic uint32_t current_options; /* which of the two copies is in force */
	uint32_t slot_end;		  /* no slot from here on was ever used */
	uint32_t slab_end;		  /* no slab from here on is live */
	uint32_t queue_end;		  /* no queue number from here on was ever used */
	uint64_t memory_size;		  /* this and the next lay out the cache's shared memory */
	uint64_t array_at[ARRAYS_MAX];
};

/* A struct options, and zeros. */
struct stored_options {
	uint64_t words[1 + OPTIONS_MAX];
};

#define COUNTERS_MAX 64

struct counters {
	uint64_t peak_objects;
	uint64_t acquires;
	uint64_t grows;
	uint64_t reaps;
	uint64_t reclaims;
	uint64_t expiries;
	uint64_t declined_growths;
	uint64_t yields; /* slabs, which also count as reaps */

	/* For the ages of held objects, by the monotonic clock. */
	int64_t ticked_ms;
	uint64_t tick_interval_ms;
	uint64_t even_ticks; /* how many in a row have come at that interval */
};

enum slot_state {
	SLOT_UNUSED,
	SLOT_ALIVE,
	SLOT_DEAD,     /* no sweep has begun since it died */
	SLOT_SWEEPING, /* unused once the sweep ends, unless it leaves objects to be wiped */
	SLOT_WIPING,   /* see peers/wipe.h */
};

/* A slot is the number by which words name an attachment. */
struct slot_record {
	_Atomic uint32_t state;
	uint32_t uid;
	uint64_t peer; /* stays when the slot is unused, so that the next peer's ID can differ */
	int32_t pid;
	char process[PROCESS_NAME_SIZE];
	uint32_t closed; /* it ended by closing the cache, and did not die */
};

enum queue_state {
	QUEUE_UNUSED,
	QUEUE_LIVE,
	QUEUE_DESTROYED, /* no sweep has begun since */
	QUEUE_SWEEPING,	 /* unused once the sweep ends, since then no word has its number */
};

/* By the number with which words name the queue. */
struct queue_record {
	_Atomic uint32_t state;
	uint32_t pair; /* of its files, with the keeper */
	uint64_t id;
	char name[NAME_SIZE];
	uint32_t declared;    /* in the config file */
	uint64_t creator;     /* the peer that a nameless queue ends with, or 0 */
	uint64_t options[20]; /* a struct queue_options, and zeros */
};

/* What the reaper remembers of a live slab. */
struct slab_record {
	uint32_t generations; /* their sum at the last count */
	uint8_t used;	      /* since the last tick, as far as a count saw */
	uint16_t seen_used;   /* when a count last saw that; see slab_idle_ms() */
};

/* The table follows the last of the slabs. */
struct ledger_file {
	struct ledger_header header;
	struct stored_options options[2];
	union {
		struct counters counters;
		uint64_t room_for_counters[COUNTERS_MAX];
	};
	struct slot_record slots[SLOTS];
	struct queue_record queues[QUEUE_NUMBERS];
	struct slab_record slabs[];
};

/* An open ledger. */
struct ledger {
	int fd;
	uint64_t size;
	struct ledger_header *header;
	struct stored_options *options;
	struct counters *counters;
	struct slot_record *slots;
	struct queue_record *queues;
	struct slab_record *slabs;
	/*
	 * By slab, as in proto/shm/cache/classes.h. A slab is live while it has an entry, which is
	 * from before its first word is FREE until after its last word is ABSENT. So after a crash
	 * at any point, a live slab only needs its ABSENT words filled, and any other needs
	 * punching.
	 */
	atomic_word *table;
};

/* After an error from either of these, close the ledger. */
int ledger_create(struct ledger *ledger, const char *name, const struct options *options,
		  const struct geometry *geometry);
/* Needs the descriptor. An option that is newer than the cache gets its default. */
int ledger_open(struct ledger *ledger, struct options *ret_options, struct geometry *ret_geometry);
void ledger_close(struct ledger *ledger);

/* Reads the header of a ledger that is not open. Fails if it is of another format. */
int ledger_read_header(int fd, struct ledger_header *ret);
void ledger_save_options(struct ledger *ledger, const struct options *options);
/* Without the records of slabs and queues, which are charged with those. */
#define LEDGER_FIXED_SIZE offsetof(struct ledger_file, queues)
