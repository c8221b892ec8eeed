/* Requests to the daemon. */
#pragma once

#include <slabd.h>

#include "proto/varlink/wire.h"

#define NO_DEADLINE INT64_MAX
/* The error for a method or a parameter that the daemon does not know. */
#define DAEMON_TOO_OLD EOPNOTSUPP

struct call {
	const char *method;
	json_t *parameters; /* the call's own; NULL stands for a failed allocation */
	const int *fd;	    /* to send along, or NULL */
	int64_t deadline;   /* if not 0, and sooner than the timeout */
	/* Asked every few milliseconds of a wait. Returning true ends the call with -ECANCELED. */
	bool (*give_up)(void *context);
	void *context;
	/*
	 * Given the reply and its descriptors, which are closed unless it takes them. fork() waits
	 * meanwhile.
	 */
	int (*use_fds)(const json_t *reply, struct inbox *inbox, void *context);
	/* Makes it a streaming call. Given each reply but the last; an error ends the call. */
	int (*each)(const json_t *reply, void *context);
	bool once;	    /* it does not wait for a daemon that is away */
	bool verbatim;	    /* the program wrote the call, so it may name what no daemon knows */
	bool interruptible; /* a signal ends the call with -EINTR, and pthread_cancel() acts */
	/* If not NULL, gets the time at which the daemon last reported progress. */
	_Atomic int64_t *progress_us;
	uint64_t link_serial; /* out: of the connection that had the answer */
	bool repeated;	      /* out: an earlier try may have taken effect */

	/* link.c's own: all that the call holds, so that a cancellation can give it back. */
	int callers_cancel_state;
	int64_t callers_deadline;
	char *text;
	struct link *link;
	json_t *message, *reply;
};

/* Rides out signals and a restart of the daemon. `ret` may be NULL. */
int link_call(slabd *daemon, struct call *call, json_t **ret);
/* Sends a call that wants no reply, if that is possible without waiting. Returns whether it was. */
bool link_notify(slabd *daemon, const char *method, json_t *parameters);

/* Whether the connection with this serial number is idle, and its daemon has not hung up. */
bool link_is_unbroken(slabd *daemon, uint64_t serial);
int64_t link_timeout_us(slabd *daemon);
slabd *link_hold(slabd *daemon);
