/* slabd.Object. Arguments are converted before any check, since converting can run Python code. */
#pragma once

#include "native.h"

struct object {
	PyObject base;
	/* Kept to the end: numpy.ndarray(buffer=...) keeps us, but gives its view straight back. */
	PyObject *mapping;
	PyObject *cache; /* until it is GONE */
	/*
	 * Until it is acknowledged, the queue that it goes back to. Once one that allows no repeats
	 * is closed, it is only the name, so that the queue can be destroyed.
	 */
	PyObject *lessor;
	PyObject *weak_references;
	struct slabd_object object;
	PyObject *meta;
	uint64_t sequence, reply_to;
	uint32_t deliveries, dropped;
	bool died, requeued;
	bool has_failed; /* its with block ended in an exception */
	bool must_stay; /* its address shows private pages, so only the attachment's end may free it
			 */
	Py_ssize_t views;
	bool has_endless_view; /* one of those; see view_begin() */
	Py_ssize_t values;     /* that were loaded from it, and still share its pages */
	unsigned detachments;  /* how often its values have been given pages of their own */
	/* What its views show: its own bytes, or for a read-only object a private view or copy. */
	struct region region;
	struct python_view *copy;
	unsigned fork_depth;
	bool readonly;
	bool is_being_sent; /* by a thread that waits for room; it counts as a view too */
	enum {
		OURS,
		OURS_UNTIL_THE_LAST_VIEW,
		GONE
	} state;
};

/* object.c. A check that fails has raised. */
bool check_ours(const struct object *self);
bool check_no_views(const struct object *self);
bool check_not_inherited(const struct object *self);
bool check_values_detached(struct object *self);
void mark_gone(struct object *self);
int view_end(struct object *self);

/* handoff.c */
PyObject *method_reply_within(struct object *self, PyObject *arguments);
PyObject *method_clone(struct object *self, PyObject *arguments, PyObject *keywords);
PyObject *method_offer(struct object *self, PyObject *arguments, PyObject *keywords);
PyObject *method_share(struct object *self, PyObject *arguments, PyObject *keywords);
PyObject *method_publish(struct object *self, PyObject *arguments, PyObject *keywords);
