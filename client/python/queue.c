#include "native.h"

struct queue {
	PyObject base;
	slabd_queue *queue;
	PyObject *cache;
	struct slabd_queue_options options;
	PyObject *name; /* as bytes, if it is a work queue that allows no repeats */
};

slabd_queue *queue_of(PyObject *self)
{
	return ((struct queue *)self)->queue;
}

/* It takes a name and, unless it is only to open the queue, a dict of options. */
PyObject *queue_new(PyObject *cache, PyObject *arguments)
{
	struct slabd_queue_options options = { .struct_size = sizeof(options) };
	PyObject *keywords = NULL;
	struct queue *self;
	const char *name;
	int r;

	if (!PyArg_ParseTuple(arguments, "s|O!", &name, &PyDict_Type, &keywords) ||
	    (keywords && !queue_options_from(keywords, &options)) ||
	    !(self = (struct queue *)PyType_GenericAlloc(queue_type, 0)))
		return NULL;
	self->cache = Py_NewRef(cache);
	self->options.struct_size = sizeof(options);
	r = WITHOUT_GIL(keywords ? slabd_queue_create(cache_of(cache), name, &options, &self->queue)
				 : slabd_queue_open(cache_of(cache), name, &self->queue))
		    ?: slabd_queue_get_options(self->queue, &self->options);
	if (r < 0)
		raise_error(r);
	else if (self->options.flags & SLABD_QUEUE_BROADCAST || self->options.max_deliveries > 1 ||
		 strchr(name, '/') || (self->name = PyBytes_FromString(name)))
		return (PyObject *)self;
	Py_DECREF((PyObject *)self);
	return NULL;
}

static void queue_free(PyObject *self)
{
	slabd_queue_close(queue_of(self));
	Py_DECREF(((struct queue *)self)->cache);
	Py_XDECREF(((struct queue *)self)->name);
	instance_free(self);
}

static PyObject *queue_send(PyObject *self, PyObject *arguments)
{
	PyObject *object, *length;
	int timeout_ms;

	if (!PyArg_ParseTuple(arguments, "O!Oi", object_type, &object, &length, &timeout_ms))
		return NULL;
	return object_send(object, queue_of(self), length, timeout_ms);
}

static PyObject *queue_receive(PyObject *self, PyObject *arguments)
{
	const struct queue *queue = (struct queue *)self;
	struct slabd_message message;
	int timeout_ms, r;

	if (!PyArg_ParseTuple(arguments, "i", &timeout_ms))
		return NULL;
	r = WITHOUT_GIL(slabd_receive(queue->queue, timeout_ms, &message));
	if (r < 0)
		return raise_error(r);
	return object_new(queue->cache, &message, message.flags & SLABD_MESSAGE_SHARED, queue->options.flags & SLABD_QUEUE_BROADCAST ? NULL : queue->name ?: self);
}

static PyObject *queue_subscribe(PyObject *self, PyObject *arguments)
{
	uint64_t depth;
	int drop_oldest;

	if (!PyArg_ParseTuple(arguments, "O&p", to_uint64, &depth, &drop_oldest))
		return NULL;
	if (depth > UINT32_MAX)
		return PyErr_Format(PyExc_OverflowError, "depth does not fit in 32 bits");
	return none_or_error(WITHOUT_GIL(
		slabd_queue_subscribe(queue_of(self), depth, drop_oldest ? SLABD_DROP_OLDEST : 0)));
}

static PyObject *number_or_error(int result)
{
	return result < 0 ? raise_error(result) : PyLong_FromLong(result);
}

static PyObject *queue_fd(PyObject *self, PyObject *arguments)
{
	int event;

	if (!PyArg_ParseTuple(arguments, "i", &event))
		return NULL;
	return number_or_error(WITHOUT_GIL(slabd_queue_fd(queue_of(self), event)));
}

static PyObject *queue_count(PyObject *self, PyObject *unused)
{
	return number_or_error(WITHOUT_GIL(slabd_queue_count(queue_of(self))));
}

static PyMethodDef methods[] = {
	{ "send", queue_send, METH_VARARGS },		{ "receive", queue_receive, METH_VARARGS },
	{ "subscribe", queue_subscribe, METH_VARARGS }, { "fd", queue_fd, METH_VARARGS },
	{ "count", queue_count, METH_NOARGS },		{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, queue_free }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec queue_spec = { "slabd._native.Queue", sizeof(struct queue), 0, TYPE_FLAGS, slots };
