/* What a cache with a debug option records in shared memory, for the daemon to show. */
#pragma once

#include "proto/shm/cache/word.h"

#define PROCESS_NAME_SIZE 16
#define CALL_SITE_SIZE 64
#define RED_ZONE_SIZE 16
#define MISUSES_KEPT 16

/* The texts may have been scribbled on, and need not end. */
struct track {
	int32_t pid;
	char process[PROCESS_NAME_SIZE];
	char site[CALL_SITE_SIZE]; /* module+offset, for addr2line; only with tracking */
};

struct debug_record {
	/* The generations for which the object was last poisoned, and had its red zone filled. */
	_Atomic uint32_t poisoned, guarded;
	_Atomic uint32_t reported[2]; /* and for which each kind of misuse was last recorded */
	uint64_t slack;		      /* how many bytes of the object its owner did not ask for */
	struct track acquired, released;
};

enum misuse_kind {
	MISUSE_NONE,
	MISUSE_WRITE_AFTER_RELEASE,
	MISUSE_OVERRUN,
};

struct misuse {
	_Atomic uint32_t kind; /* written last */
	uint64_t handle;
	uint64_t offset;
	int64_t found_ms;
	struct track suspect;
};

static inline const char *misuse_name(uint32_t kind)
{
	return kind == MISUSE_OVERRUN ? "overrun" : "write after release";
}

/* What the suspect did last. */
static inline const char *misuse_suspect(uint32_t kind)
{
	return kind == MISUSE_OVERRUN ? "acquired" : "released";
}
