/*
 * slabd._native. A connection, cache or queue here has no close(): it ends with its last reference.
 * An object keeps its cache attached while it is ours, and mapped for as long as it exists. So
 * nothing that Python does can unmap memory that something points into.
 */
#pragma once

#include <pyconfig.h>

/* A free-threaded Python has no stable ABI. */
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030b0000
#endif
#include <Python.h>
#include <errno.h>
#include <slabd.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "region.h"

/*
 * A module that a later Python builds must run on 3.11. There this macro would lose a reference,
 * and an argument format with "#" would be refused.
 */
#undef Py_RETURN_NONE

#define TYPE_FLAGS \
	(Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE)

#define WITHOUT_GIL(call)                                          \
	({                                                         \
		PyThreadState *saved_thread = PyEval_SaveThread(); \
		const int call_result = (call);                    \
		PyEval_RestoreThread(saved_thread);                \
		call_result;                                       \
	})

/* Does for one object what the GIL does for all. Like the GIL, it is let go in WITHOUT_GIL(). */
#ifdef Py_GIL_DISABLED
#define LOCKED(object, expression)                             \
	({                                                     \
		__typeof__(expression) locked_result;          \
		Py_BEGIN_CRITICAL_SECTION((PyObject *)object); \
		locked_result = (expression);                  \
		Py_END_CRITICAL_SECTION();                     \
		locked_result;                                 \
	})
#else
#define LOCKED(object, expression) (expression)
#endif

#define BUFFER_ALIGNMENT 64
/* Up to this size a copy is cheaper than a private view, and it keeps no object in use. */
#define COPIED_MAX (256 << 10)
/* Other threads may run during a longer copy. */
#define COPY_WITH_GIL_MAX (64 << 10)

static inline void bytes_copy(void *to, const void *from, size_t size)
{
	if (size <= COPY_WITH_GIL_MAX)
		memcpy(to, from, size);
	else
		(void)WITHOUT_GIL(!memcpy(to, from, size));
}

extern PyType_Spec connection_spec, cache_spec, queue_spec, object_spec, view_spec;
extern PyTypeObject *connection_type, *cache_type, *queue_type, *object_type, *view_type;

/* module.c */
/* Raises the OSError for a negative errno, with the library's sentence. Returns NULL. */
PyObject *raise_error(int error);
PyObject *none_or_error(int result);
/*
 * A call that may wait returns its negative errno, and Python raises that only when it gives up. If
 * it raised at once, its TimeoutError could not be told from a signal handler's.
 */
#define outcome_of(result) PyLong_FromLong(result)
/* An "O&" converter that, unlike "K", refuses what does not fit. */
int to_uint64(PyObject *number, void *ret);
void instance_free(PyObject *self);

/* options.c. Each sets the members and flags that a dict names, or raises and returns false. */
bool cache_options_from(PyObject *keywords, struct slabd_cache_options *options);
bool queue_options_from(PyObject *keywords, struct slabd_queue_options *options);

/* connection.c */
PyObject *connection_new(PyObject *module, PyObject *arguments);

/* cache.c. Takes the cache, even if it fails. */
PyObject *cache_new(slabd_cache *cache, bool read_only);
slabd_cache *cache_of(PyObject *self);
bool cache_is_read_only(PyObject *self);
/* What keeps the cache's addresses mapped. */
PyObject *cache_mapping(PyObject *self);

/* parts.c */
PyObject *parts_measure(PyObject *module, PyObject *parts);
PyObject *parts_write(PyObject *module, PyObject *arguments);
PyObject *parts_read(PyObject *module, PyObject *arguments);

/* process.c */
PyObject *open_memory_file(PyObject *module, PyObject *unused);
PyObject *open_parent(PyObject *module, PyObject *unused);
PyObject *kill_after(PyObject *module, PyObject *number);

/* view.c */
struct python_view {
	PyObject base;
	PyObject *keeps; /* or NULL */
	char *data;
	Py_ssize_t size;
	bool readonly;
	void *copy; /* if the bytes are its own */
	struct region region;
	/* For all but the first, `keeps` is an object, which counts this view. */
	enum {
		VIEW_UNCOUNTED,
		VIEW_OF_OBJECT, /* while it lasts, the object cannot be handed on */
		VIEW_OF_VALUE,	/* it is given pages of its own if the object is handed on */
	} role;
	unsigned detachments; /* the object's count, when a VIEW_OF_VALUE was made */
};

struct python_view *view_new(PyObject *keeps, char *data, size_t size);
struct python_view *view_of_copy(const char *data, size_t size);
PyObject *aligned_copy(PyObject *module, PyObject *bytes);

/* queue.c */
PyObject *queue_new(PyObject *cache, PyObject *arguments);
slabd_queue *queue_of(PyObject *self);
/* As bytes; or NULL, unless it is a work queue whose messages are delivered once. */
PyObject *queue_name_if_no_repeats(PyObject *self);
bool queue_allows_repeats(PyObject *self);

/* object.c. Takes the object, even if it fails. `lessor` is a queue, its name, or NULL. */
PyObject *object_new(PyObject *cache, const struct slabd_message *message, bool borrowed,
		     PyObject *lessor);
PyObject *object_send(PyObject *self, slabd_queue *queue, PyObject *length,
		      const struct slabd_envelope *envelope, int timeout_ms);
slabd_cache *object_cache(PyObject *self);
/* The object's own bytes, for a reader that will not keep them. */
struct python_view *object_view_for_reading(PyObject *self);
/* Whole pages, as writable memory. NULL, with no exception, means that they must be copied. */
struct python_view *object_view_for_value(PyObject *self, size_t offset, size_t size,
					  bool in_place);
void object_view_ended(PyObject *self, const struct python_view *view, bool is_reusable);

static inline PyObject *number_or_error(int result)
{
	return result < 0 ? raise_error(result) : PyLong_FromLong(result);
}
