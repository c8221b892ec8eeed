/*
 * A call of one of io.slabd's methods. Its handler either returns an error, which is sent as the
 * reply, or returns 0 and answers by itself, then or later. Answering frees the call.
 */
#pragma once

#include "daemon/cache/slab.h"
#include "daemon/memory/cost.h"
#include "daemon/varlink/request.h"

struct call {
	struct request request;
	const struct caller *caller;
	json_t *parameters;
	int (*handler)(struct call *call);

	/* For a handler that answers later. */
	struct cache *cache; /* with a reference */
	struct waiter waiter;
	struct walk walk;
	struct list progress_link; /* see progress.c */
	int64_t progress_ms;
	unsigned shrinks;
	bool has_waited; /* for growth that was under way */
	bool has_waited_for_upgrade;
	void (*after_shrink)(struct waiter *waiter, const struct failure *failure);
	void *state; /* the handler's own */
	void (*free_state)(void *state);
};

/* Takes the message. Returns the call and its method's name; or NULL, if it is answered already. */
struct call *call_begin(struct connection *connection, json_t *message, const char **ret_method);
/* Gives the call `size` zeroed bytes of state. */
int call_allocate_state(struct call *call, size_t size);

/* Takes `parameters`, and returns 0. NULL stands for a failed allocation. */
int call_reply(struct call *call, json_t *parameters);
/* Answers with the error if `result` is one. Otherwise the call is left alone. */
void call_fail_if(struct call *call, int result);

/* The call's waiter, set to call `wake`. */
struct waiter *call_waiter(struct call *call,
			   void (*wake)(struct waiter *, const struct failure *));
/* A wake function that answers with nothing, or with the failure. */
void call_wake_to_reply(struct waiter *waiter, const struct failure *failure);

/*
 * Returns true if so much more memory does not fit, and the shrinker is making room. It then calls
 * `wake`. A call gets that chance until a shrink brings nothing.
 */
bool call_make_room(struct call *call, uid_t owner, struct need need,
		    void (*wake)(struct waiter *, const struct failure *));

/* For a method whose reply has descriptors. */
int call_check_can_pass_fds(struct call *call);

/* Sets call->cache from the "name" parameter, and the "id" if there is one. */
int call_find_cache(struct call *call);
/* The same, for a caller who must be allowed to attach to it, or to manage it. */
int call_find_usable_cache(struct call *call);
int call_find_own_cache(struct call *call);
/*
 * The same as for a usable one, but a living "peer" is enough: an attachment outlasts its
 * permission.
 */
int call_find_attached_cache(struct call *call);
/* The class for the "size" parameter, or without one the largest. The cache must be set. */
int call_find_class(const struct call *call, uint32_t *ret);
void call_set_cache(struct call *call, struct cache *cache);

static inline struct call *call_of_waiter(struct waiter *waiter)
{
	return container_of(waiter, struct call, waiter);
}

static inline struct call *call_of_walk(struct walk *walk)
{
	return container_of(walk, struct call, walk);
}
