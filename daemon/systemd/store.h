/*
 * The service manager's descriptor store, which keeps the two files of each cache and queue open
 * from one daemon to the next. systemd has one, and so has "slabd --supervise".
 *
 * The manager never says that it has dropped a descriptor, and it cannot start a daemon at all if
 * their names are too long together. So we count both, and refuse a cache that would not fit.
 */
#pragma once

#include "daemon/store/keeper.h"

/*
 * The names under which descriptors are stored. A new daemon gets them all in one environment
 * variable, which may have 128 KiB, so they are as short as they can be: a letter for the file's
 * role, and the pair's number in base 62. "l1" and "m1" are the ledger and memory of one cache, and
 * "q2" and "e2" the memory and eventfd of a queue.
 */

#define PAIR_DIGITS_MAX 3
#define PAIRS (62 * 62 * 62)

/* A pair's two files, in the order in which the keeper is given them. */
#define ROLES 2
#define ROLE_LEDGER 0
#define ROLE_MEMORY 1
#define ROLE_QUEUE_MEMORY 0
#define ROLE_QUEUE_EVENT 1

struct stored_name {
	char text[32];
};

/* What a name says. The files of one pair differ only in their role. */
struct stored_key {
	enum kept_kind kind;
	int role;
	uint32_t pair;
};

struct stored_name stored_name_make(struct stored_key key);
/* Returns whether it is a name that slabd would make. */
bool stored_name_parse(const char *name, struct stored_key *ret);

/* Queues count too. */
#define STORED_CACHES_MAX 10000

/* If there is a manager, makes its store the caches' keeper. */
void store_init(void);
/* Counts a name that this daemon was started with; or with a `change` of -1, one that has gone. */
void store_count(const char *name, int change);
/* The listening socket takes no room in the store, but its name is passed with the others. */
void store_count_listener(const char *name);
bool store_is_empty(void);

/* Counts the two names of a new pair. */
int store_reserve(uint32_t *ret_pair);
/* The same for a migration, which may go beyond STORED_CACHES_MAX until it drops the old pair. */
int store_reserve_for_copy(uint32_t *ret_pair);
/* For a pair whose names were among those that this daemon was started with. */
void store_occupy(uint32_t pair);
void store_release(uint32_t pair);

/* These send a message, which the manager acts on later, but in order. They can block. */
int store_drop(const char *name);
int store_remove(enum kept_kind kind, uint32_t pair);
