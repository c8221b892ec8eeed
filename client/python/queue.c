#include "native.h"

struct queue {
	PyObject base;
	slabd_queue *queue;
	PyObject *cache;
	struct slabd_queue_options options;
	bool is_of_failed_messages;
	PyObject *name; /* as bytes, if it is a work queue that allows no repeats */
};

slabd_queue *queue_of(PyObject *self)
{
	return ((struct queue *)self)->queue;
}

PyObject *queue_name_if_no_repeats(PyObject *self)
{
	return ((struct queue *)self)->name;
}

bool queue_allows_repeats(PyObject *self)
{
	const struct queue *queue = (struct queue *)self;

	return queue->options.max_deliveries > 1 && !queue->is_of_failed_messages;
}

/* It takes a name and, unless it is only to open the queue, a dict of options. */
PyObject *queue_new(PyObject *cache, PyObject *arguments)
{
	struct slabd_queue_options options = { .struct_size = sizeof(options) };
	PyObject *keywords = NULL;
	struct queue *self;
	const char *name;
	int r;

	if (!PyArg_ParseTuple(arguments, "z|O!", &name, &PyDict_Type, &keywords) ||
	    (keywords && !queue_options_from(keywords, &options)) ||
	    !(self = (struct queue *)PyType_GenericAlloc(queue_type, 0)))
		return NULL;
	self->cache = Py_NewRef(cache);
	self->options.struct_size = sizeof(options);
	self->is_of_failed_messages = name && strstr(name, "/failed");
	r = WITHOUT_GIL(keywords ? slabd_queue_create(cache_of(cache), name, &options, &self->queue)
				 : slabd_queue_open(cache_of(cache), name, &self->queue))
		    ?: slabd_queue_get_options(self->queue, &self->options);
	if (r < 0)
		raise_error(r);
	else if (self->options.flags & SLABD_QUEUE_BROADCAST || self->options.max_deliveries > 1 ||
		 self->is_of_failed_messages || (self->name = PyBytes_FromString(name ?: "")))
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

/* With neither metadata nor a queue for the answer, the message keeps its envelope. */
static PyObject *queue_send(PyObject *self, PyObject *arguments)
{
	struct slabd_envelope envelope = { .struct_size = sizeof(envelope) };
	PyObject *object, *length, *meta = NULL, *answers = NULL;
	int timeout_ms;

	if (!PyArg_ParseTuple(arguments, "O!Oi|SO!", object_type, &object, &length, &timeout_ms,
			      &meta, queue_type, &answers))
		return NULL;
	envelope.meta = meta ? PyBytes_AsString(meta) : NULL;
	envelope.meta_size = meta ? PyBytes_Size(meta) : 0;
	envelope.reply_to = answers ? queue_of(answers) : NULL;
	return object_send(object, queue_of(self), length, meta ? &envelope : NULL, timeout_ms);
}

static PyObject *queue_set_deadline(PyObject *self, PyObject *arguments)
{
	int timeout_ms;

	return PyArg_ParseTuple(arguments, "i", &timeout_ms)
		       ? none_or_error(slabd_queue_set_deadline(queue_of(self), timeout_ms))
		       : NULL;
}

static PyObject *queue_trim(PyObject *self, PyObject *number)
{
	uint64_t keep;

	return to_uint64(number, &keep) ? none_or_error(WITHOUT_GIL(slabd_queue_trim(
						  queue_of(self), MIN(keep, UINT32_MAX))))
					: NULL;
}

static PyObject *queue_extend(PyObject *self, PyObject *number)
{
	slabd_handle handle;

	return to_uint64(number, &handle)
		       ? none_or_error(WITHOUT_GIL(slabd_extend(queue_of(self), handle)))
		       : NULL;
}

static PyObject *queue_shutdown(PyObject *self, PyObject *unused)
{
	return none_or_error(WITHOUT_GIL(slabd_queue_shutdown(queue_of(self))));
}

static PyObject *queue_stats(PyObject *self, PyObject *unused)
{
	struct slabd_queue_stats stats = { .struct_size = sizeof(stats) };
	const int r = WITHOUT_GIL(slabd_queue_get_stats(queue_of(self), &stats));

	return r < 0 ? raise_error(r)
		     : Py_BuildValue("{sK sK sK sK sK}", "waiting", stats.waiting, "leased",
				     stats.leased, "failed", stats.failed, "senders", stats.senders,
				     "receivers", stats.receivers);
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
		return outcome_of(r);
	return object_new(queue->cache, &message, message.flags & SLABD_MESSAGE_SHARED,
			  queue->options.flags & SLABD_QUEUE_BROADCAST ? NULL : self);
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

/* A broadcast's room depends on its subscribers, so only a send can tell. */
static PyObject *queue_is_full(PyObject *self, PyObject *unused)
{
	const struct slabd_queue_options *options = &((struct queue *)self)->options;

	return PyBool_FromLong(!(options->flags & SLABD_QUEUE_BROADCAST) &&
			       WITHOUT_GIL(slabd_queue_count(queue_of(self))) >=
				       (int)options->depth);
}

static PyMethodDef methods[] = {
	{ "send", queue_send, METH_VARARGS },
	{ "receive", queue_receive, METH_VARARGS },
	{ "subscribe", queue_subscribe, METH_VARARGS },
	{ "fd", queue_fd, METH_VARARGS },
	{ "count", queue_count, METH_NOARGS },
	{ "is_full", queue_is_full, METH_NOARGS },
	{ "set_deadline", queue_set_deadline, METH_VARARGS },
	{ "trim", queue_trim, METH_O },
	{ "extend", queue_extend, METH_O },
	{ "shutdown", queue_shutdown, METH_NOARGS },
	{ "stats", queue_stats, METH_NOARGS },
	{ 0 },
};

static PyType_Slot slots[] = { { Py_tp_dealloc, queue_free }, { Py_tp_methods, methods }, { 0 } };

PyType_Spec queue_spec = { "slabd._native.Queue", sizeof(struct queue), 0, TYPE_FLAGS, slots };
