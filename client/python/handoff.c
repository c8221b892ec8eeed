/* The ways in which a slabd.Object goes to another process. */
#include "object.h"

#define READERS_MAX 1024

static bool hand_off_begin(struct object *self)
{
	if (!check_not_inherited(self) || !check_ours(self) || !check_no_views(self) ||
	    !check_values_detached(self))
		return false;
	self->is_being_sent = true;
	self->views++;
	return true;
}

static bool hand_off_end(struct object *self, int result)
{
	if (result >= 0)
		mark_gone(self);
	self->is_being_sent = false;
	view_end(self);
	return result >= 0;
}

/* Until it is followed by sent(), no other thread can use the object or give it up. */
static bool prepare_to_send(struct object *self, PyObject *length, uint64_t *ret)
{
	*ret = self->object.size;
	return (length == Py_None || to_uint64(length, ret)) && LOCKED(self, hand_off_begin(self));
}

static bool sent(struct object *self, int result)
{
	return LOCKED(self, hand_off_end(self, result));
}

static PyObject *handle_if_sent(struct object *self, int result)
{
	return sent(self, result) ? PyLong_FromUnsignedLongLong(self->object.handle)
				  : raise_error(result);
}

PyObject *object_send(PyObject *object, slabd_queue *queue, PyObject *length,
		      const struct slabd_envelope *envelope, int timeout_ms)
{
	struct object *self = (struct object *)object;
	const slabd_handle handle = self->object.handle;
	uint64_t size;
	int r;

	if (!prepare_to_send(self, length, &size))
		return NULL;
	r = WITHOUT_GIL(envelope ? slabd_send_envelope(queue, handle, size, envelope, timeout_ms)
				 : slabd_send(queue, handle, size, timeout_ms));
	sent(self, r);
	return outcome_of(r);
}

/* The request has a copy of its metadata, so it may have been released. */
PyObject *method_reply_within(struct object *self, PyObject *arguments)
{
	const struct slabd_message request = { .meta = PyBytes_AsString(self->meta),
					       .meta_size = PyBytes_Size(self->meta),
					       .reply_to = self->reply_to };
	struct object *answer;
	PyObject *length;
	int timeout_ms, r;
	uint64_t size;

	if (!PyArg_ParseTuple(arguments, "O!Oi", object_type, &answer, &length, &timeout_ms) ||
	    !prepare_to_send(answer, length, &size))
		return NULL;
	r = WITHOUT_GIL(slabd_reply(cache_of(answer->cache), &request, answer->object.handle, size,
				    timeout_ms));
	sent(answer, r);
	return outcome_of(r);
}

/* A view that can be written through would change what the clone's readers see. */
static PyObject *clone_make(struct object *self, uint64_t length)
{
	struct slabd_message clone = { 0 };
	int r;

	if (!check_ours(self) || (!self->readonly && !check_no_views(self)))
		return NULL;
	r = slabd_clone(cache_of(self->cache), self->object.handle, length, &clone.object);
	if (r < 0)
		return raise_error(r);
	self->readonly = true;
	self->object.data = clone.object.data;
	return object_new(self->cache, &clone, true, NULL);
}

PyObject *method_clone(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "length", NULL };
	uint64_t size = self->object.size;
	PyObject *length = Py_None;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O", names, &length) ||
	    (length != Py_None && !to_uint64(length, &size)))
		return NULL;
	return LOCKED(self, clone_make(self, size));
}

PyObject *method_offer(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "to", "length", NULL };
	slabd_peer taker = SLABD_ANYONE;
	PyObject *length = Py_None;
	uint64_t size;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O&$O", names, to_uint64, &taker,
					 &length) ||
	    !prepare_to_send(self, length, &size))
		return NULL;
	return handle_if_sent(self,
			      slabd_offer(cache_of(self->cache), self->object.handle, size, taker));
}

struct readers {
	size_t count;
	slabd_peer peers[READERS_MAX + 1]; /* one too many is for the library to refuse */
};

static int to_readers(PyObject *iterable, void *ret)
{
	PyObject *iterator = PyObject_GetIter(iterable), *item;
	struct readers *readers = ret;

	readers->count = 0;
	while (!PyErr_Occurred() && readers->count <= READERS_MAX &&
	       (item = PyIter_Next(iterator))) {
		to_uint64(item, &readers->peers[readers->count++]);
		Py_DECREF(item);
	}
	Py_XDECREF(iterator);
	return !PyErr_Occurred();
}

PyObject *method_share(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "readers", "length", NULL };
	PyObject *length = Py_None;
	struct readers readers;
	uint64_t size;
	int r;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&|$O", names, to_readers, &readers,
					 &length) ||
	    !prepare_to_send(self, length, &size))
		return NULL;
	r = slabd_share(cache_of(self->cache), self->object.handle, size, readers.peers,
			readers.count);
	return sent(self, r) ? PyLong_FromLong(r) : raise_error(r);
}

PyObject *method_publish(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "length", "persist", NULL };
	PyObject *length = Py_None;
	int persist = false;
	uint64_t size;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$Op", names, &length, &persist) ||
	    !prepare_to_send(self, length, &size))
		return NULL;
	return handle_if_sent(self, slabd_publish(cache_of(self->cache), self->object.handle, size,
						  persist ? SLABD_PERSIST : 0));
}
