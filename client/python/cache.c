#include "native.h"

#include "library.h"

struct cache {
	PyObject base;
	slabd_cache *cache;
	PyObject *mapping;
	bool read_only;
};

slabd_cache *cache_of(PyObject *self)
{
	return ((struct cache *)self)->cache;
}

bool cache_is_read_only(PyObject *self)
{
	return ((struct cache *)self)->read_only;
}

PyObject *cache_mapping(PyObject *self)
{
	return ((struct cache *)self)->mapping;
}

static void mapping_free(PyObject *capsule)
{
	slabd_cache_close(PyCapsule_GetPointer(capsule, NULL));
}

PyObject *cache_new(slabd_cache *cache, bool read_only)
{
	PyObject *mapping = PyCapsule_New(cache, NULL, mapping_free);
	struct cache *self = mapping ? (struct cache *)PyType_GenericAlloc(cache_type, 0) : NULL;

	if (self) {
		self->cache = cache;
		self->mapping = mapping;
		self->read_only = read_only;
	} else if (mapping) {
		Py_DECREF(mapping);
	} else {
		slabd_cache_close(cache);
	}
	return (PyObject *)self;
}

static void cache_free(PyObject *self)
{
	slabd_cache_detach(cache_of(self));
	Py_DECREF(cache_mapping(self));
	instance_free(self);
}

static PyObject *object_or_error(PyObject *self, int result, const struct slabd_object *object,
				 bool borrowed)
{
	return result < 0 ? raise_error(result)
			  : object_new(self, &(struct slabd_message){ *object }, borrowed, NULL);
}

/* These timeouts stand for slabd_acquire() and slabd_try_acquire(). */
enum {
	UNTIL_GROWN = -2,
	NOT_AT_ALL = -3,
};

static int acquire_largest(slabd_cache *cache, int timeout_ms, struct slabd_object *ret)
{
	if (timeout_ms == UNTIL_GROWN)
		return slabd_acquire(cache, ret);
	return timeout_ms == NOT_AT_ALL ? slabd_try_acquire(cache, ret)
					: slabd_acquire_wait(cache, timeout_ms, ret);
}

static int acquire_size(slabd_cache *cache, size_t size, int timeout_ms, struct slabd_object *ret)
{
	if (timeout_ms == UNTIL_GROWN)
		return slabd_acquire_size(cache, size, ret);
	return slabd_acquire_size_wait(cache, size, timeout_ms == NOT_AT_ALL ? 0 : timeout_ms ?: 1, ret);
}

static PyObject *acquire(PyObject *self, PyObject *number, int timeout_ms)
{
	slabd_cache *cache = cache_of(self);
	struct slabd_object object;
	uint64_t size = 0;
	int r;

	if (number != Py_None && !to_uint64(number, &size))
		return NULL;
	r = WITHOUT_GIL(number == Py_None ? acquire_largest(cache, timeout_ms, &object)
					  : acquire_size(cache, size, timeout_ms, &object));
	return r < 0 ? outcome_of(r) : object_or_error(self, r, &object, false);
}

static PyObject *cache_acquire(PyObject *self, PyObject *size)
{
	return acquire(self, size, UNTIL_GROWN);
}

static PyObject *cache_try_acquire(PyObject *self, PyObject *size)
{
	return acquire(self, size, NOT_AT_ALL);
}

static PyObject *cache_acquire_wait(PyObject *self, PyObject *arguments)
{
	PyObject *size;
	int timeout_ms;

	return PyArg_ParseTuple(arguments, "Oi", &size, &timeout_ms)
		       ? acquire(self, size, timeout_ms)
		       : NULL;
}

static PyObject *take(PyObject *self, PyObject *number, bool borrow)
{
	struct slabd_object object;
	slabd_handle handle;

	if (!to_uint64(number, &handle))
		return NULL;
	return object_or_error(
		self,
		WITHOUT_GIL((borrow ? slabd_borrow : slabd_claim)(cache_of(self), handle, &object)),
		&object, borrow);
}

static PyObject *cache_claim(PyObject *self, PyObject *number)
{
	return take(self, number, false);
}

static PyObject *cache_borrow(PyObject *self, PyObject *number)
{
	return take(self, number, true);
}

static PyObject *cache_revoke(PyObject *self, PyObject *number)
{
	slabd_handle handle;

	return to_uint64(number, &handle)
		       ? none_or_error(WITHOUT_GIL(slabd_revoke(cache_of(self), handle)))
		       : NULL;
}

static PyObject *cache_peer(PyObject *self, PyObject *unused)
{
	slabd_peer peer;
	int r = WITHOUT_GIL(slabd_cache_peer(cache_of(self), &peer));

	return r < 0 ? raise_error(r) : PyLong_FromUnsignedLongLong(peer);
}

static PyObject *cache_id(PyObject *self, PyObject *unused)
{
	return PyLong_FromUnsignedLongLong(slabd_cache_id(cache_of(self)));
}

static PyObject *cache_range(PyObject *self, PyObject *unused)
{
	void *start;
	size_t size;
	int r = WITHOUT_GIL(slabd_cache_range(cache_of(self), &start, &size));

	return r < 0 ? raise_error(r)
		     : Py_BuildValue("Nn", PyLong_FromVoidPtr(start), (Py_ssize_t)size);
}

static PyObject *cache_keep(PyObject *self, PyObject *unused)
{
	const int fd = WITHOUT_GIL(library_keep_cache(cache_of(self)));

	return fd < 0 ? raise_error(fd) : PyLong_FromLong(fd);
}

static PyObject *cache_prefault(PyObject *self, PyObject *unused)
{
	return none_or_error(WITHOUT_GIL(slabd_cache_prefault(cache_of(self))));
}

static PyObject *cache_reserve(PyObject *self, PyObject *arguments)
{
	PyObject *size_number, *count_number;
	uint64_t size, count;

	if (!PyArg_ParseTuple(arguments, "OO", &size_number, &count_number) ||
	    !to_uint64(size_number, &size) || !to_uint64(count_number, &count))
		return NULL;
	return none_or_error(WITHOUT_GIL(slabd_cache_reserve(cache_of(self), size, count)));
}

static PyObject *cache_fd(PyObject *self, PyObject *unused)
{
	return number_or_error(WITHOUT_GIL(slabd_cache_fd(cache_of(self))));
}

static PyObject *cache_verify(PyObject *self, PyObject *unused)
{
	return none_or_error(WITHOUT_GIL(slabd_cache_verify(cache_of(self))));
}

static PyObject *cache_destroy_queue(PyObject *self, PyObject *arguments)
{
	const char *name;

	if (!PyArg_ParseTuple(arguments, "s", &name))
		return NULL;
	return none_or_error(WITHOUT_GIL(slabd_queue_destroy(cache_of(self), name)));
}

static PyMethodDef methods[] = {
	{ "acquire", cache_acquire, METH_O },
	{ "try_acquire", cache_try_acquire, METH_O },
	{ "acquire_wait", cache_acquire_wait, METH_VARARGS },
	{ "claim", cache_claim, METH_O },
	{ "borrow", cache_borrow, METH_O },
	{ "revoke", cache_revoke, METH_O },
	{ "peer", cache_peer, METH_NOARGS },
	{ "id", cache_id, METH_NOARGS },
	{ "range", cache_range, METH_NOARGS },
	{ "keep", cache_keep, METH_NOARGS },
	{ "prefault", cache_prefault, METH_NOARGS },
	{ "reserve", cache_reserve, METH_VARARGS },
	{ "fd", cache_fd, METH_NOARGS },
	{ "verify", cache_verify, METH_NOARGS },
	{ "queue", queue_new, METH_VARARGS },
	{ "destroy_queue", cache_destroy_queue, METH_VARARGS },
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, cache_free }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec cache_spec = { "slabd._native.Cache", sizeof(struct cache), 0, TYPE_FLAGS, slots };
