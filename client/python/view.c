/*
 * The owner of some bytes that Python can see. PyTorch and NumPy may give a buffer back at once and
 * keep only its owner. So these bytes last until their owner is freed, whatever is given back.
 */
#include "native.h"

struct python_view *view_new(PyObject *keeps, char *data, size_t size)
{
	struct python_view *self = (struct python_view *)PyType_GenericAlloc(view_type, 0);

	if (self) {
		self->keeps = Py_XNewRef(keeps);
		self->data = data;
		self->size = (Py_ssize_t)size;
	}
	return self;
}

struct python_view *view_of_copy(const char *data, size_t size)
{
	struct python_view *self = view_new(NULL, NULL, size);

	if (!self)
		return NULL;
	if (posix_memalign(&self->copy, BUFFER_ALIGNMENT, size)) {
		Py_DECREF((PyObject *)self);
		PyErr_NoMemory();
		return NULL;
	}
	self->data = self->copy;
	bytes_copy(self->data, data, size);
	return self;
}

PyObject *aligned_copy(PyObject *module, PyObject *bytes)
{
	const char *data = PyBytes_AsString(bytes);

	return data ? (PyObject *)view_of_copy(data, PyBytes_Size(bytes)) : NULL;
}

static void view_free(struct python_view *self)
{
	const bool is_reusable = region_end(&self->region);

	if (self->role != VIEW_UNCOUNTED)
		object_view_ended(self->keeps, self, is_reusable);
	Py_XDECREF(self->keeps);
	free(self->copy);
	instance_free((PyObject *)self);
}

static int view_get_buffer(struct python_view *self, Py_buffer *buffer, int flags)
{
	return PyBuffer_FillInfo(buffer, (PyObject *)self, self->data, self->size, self->readonly,
				 flags);
}

static PyType_Slot slots[] = { { Py_tp_dealloc, view_free },
			       { Py_bf_getbuffer, view_get_buffer },
			       { 0 } };

PyType_Spec view_spec = { "slabd._native.View", sizeof(struct python_view), 0, TYPE_FLAGS, slots };
