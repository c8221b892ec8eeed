/*
 * slabd._native. A connection or cache here has no close(): it ends with its last reference. An
 * object keeps its cache attached while it is ours, and mapped for as long as it exists. So nothing
 * that Python does can unmap memory that something points into.
 */
#pragma once

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <slabd.h>
#include <stdbool.h>
#include <stdlib.h>

#define TYPE_FLAGS \
	(Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE)

#define WITHOUT_GIL(call)                                          \
	({                                                         \
		PyThreadState *saved_thread = PyEval_SaveThread(); \
		const int call_result = (call);                    \
		PyEval_RestoreThread(saved_thread);                \
		call_result;                                       \
	})

extern PyType_Spec connection_spec, cache_spec, object_spec;
extern PyTypeObject *connection_type, *cache_type, *object_type;
/* How many forks lie between the first process and this one. */
extern unsigned fork_depth;

/* module.c */
/* Raises the OSError for a negative errno, with the library's sentence. Returns NULL. */
PyObject *raise_error(int error);
PyObject *none_or_error(int result);
/* An "O&" converter that, unlike "K", refuses what does not fit. */
int to_uint64(PyObject *number, void *ret);
void instance_free(PyObject *self);

/* connection.c */
PyObject *connection_new(PyObject *module, PyObject *arguments);

/* cache.c. Takes the cache, even if it fails. */
PyObject *cache_new(slabd_cache *cache);
slabd_cache *cache_of(PyObject *self);
/* What keeps the cache's addresses mapped. */
PyObject *cache_mapping(PyObject *self);

/* object.c. Takes the object, even if it fails. */
PyObject *object_new(PyObject *cache, const struct slabd_object *object, bool borrowed);
