/* slabd.Object. Arguments are converted before any check, since converting can run Python code. */
#include "native.h"

#include <structmember.h>

#define READERS_MAX 1024

struct object {
	PyObject base;
	/* Kept to the end: numpy.ndarray(buffer=...) keeps us, but gives its view straight back. */
	PyObject *mapping;
	PyObject *cache; /* until it is GONE */
	PyObject *weak_references;
	struct slabd_object object;
	Py_ssize_t views;
	unsigned fork_depth;
	bool borrowed;
	enum {
		OURS,
		OURS_UNTIL_THE_LAST_VIEW,
		GONE
	} state;
};

PyObject *object_new(PyObject *cache, const struct slabd_object *object, bool borrowed)
{
	struct object *self = (struct object *)PyType_GenericAlloc(object_type, 0);

	if (!self) {
		slabd_release(cache_of(cache), object->handle);
		return NULL;
	}
	self->cache = Py_NewRef(cache);
	self->mapping = Py_NewRef(cache_mapping(cache));
	self->object = *object;
	self->fork_depth = fork_depth;
	self->borrowed = borrowed;
	return (PyObject *)self;
}

static void mark_gone(struct object *self)
{
	self->state = GONE;
	Py_CLEAR(self->cache);
}

/* A forked child's copy is its parent's object, and not the child's to release. */
static int let_go(struct object *self)
{
	const bool ours = self->state != GONE && self->fork_depth == fork_depth;
	const int r = ours ? slabd_release(cache_of(self->cache), self->object.handle) : 0;

	mark_gone(self);
	return r;
}

static void object_free(struct object *self)
{
	if (self->weak_references)
		PyObject_ClearWeakRefs((PyObject *)self);
	let_go(self);
	Py_DECREF(self->mapping);
	instance_free((PyObject *)self);
}

static bool check_ours(const struct object *self)
{
	if (self->state != OURS)
		PyErr_SetString(PyExc_ValueError, "the object was released or handed on");
	return self->state == OURS;
}

static bool check_no_views(const struct object *self)
{
	if (self->views)
		PyErr_Format(
			PyExc_BufferError,
			"the object still has %zd view(s); del the arrays and memoryviews over it first",
			self->views);
	return !self->views;
}

static int object_get_buffer(struct object *self, Py_buffer *view, int flags)
{
	view->obj = NULL;
	if (!check_ours(self) ||
	    PyBuffer_FillInfo(view, (PyObject *)self, self->object.data,
			      (Py_ssize_t)self->object.size, self->borrowed, flags) < 0)
		return -1;
	self->views++;
	return 0;
}

static void object_release_buffer(struct object *self, Py_buffer *view)
{
	if (!--self->views && self->state == OURS_UNTIL_THE_LAST_VIEW)
		let_go(self);
}

static PyObject *object_release(struct object *self, PyObject *unused)
{
	return check_no_views(self) ? none_or_error(let_go(self)) : NULL;
}

static PyObject *object_enter(struct object *self, PyObject *unused)
{
	return check_ours(self) ? Py_NewRef((PyObject *)self) : NULL;
}

/* A name bound in the block outlives it, so raising here would punish ordinary code. */
static PyObject *object_exit(struct object *self, PyObject *arguments)
{
	if (!self->views)
		return none_or_error(let_go(self));
	self->state = OURS_UNTIL_THE_LAST_VIEW;
	Py_RETURN_NONE;
}

static bool prepare_to_send(const struct object *self, PyObject *length, uint64_t *ret)
{
	*ret = self->object.size;
	if (self->fork_depth != fork_depth) {
		PyErr_SetString(PyExc_ValueError, "the object belongs to the parent process");
		return false;
	}
	return (length == Py_None || to_uint64(length, ret)) && check_ours(self) &&
	       check_no_views(self);
}

static PyObject *sent(struct object *self, int result)
{
	if (result < 0)
		return raise_error(result);
	mark_gone(self);
	return PyLong_FromUnsignedLongLong(self->object.handle);
}

static PyObject *object_offer(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "to", "length", NULL };
	slabd_peer taker = SLABD_ANYONE;
	PyObject *length = Py_None;
	uint64_t size;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O&$O", names, to_uint64, &taker,
					 &length) ||
	    !prepare_to_send(self, length, &size))
		return NULL;
	return sent(self, slabd_offer(cache_of(self->cache), self->object.handle, size, taker));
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

static PyObject *object_share(struct object *self, PyObject *arguments, PyObject *keywords)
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
	if (r < 0)
		return raise_error(r);
	mark_gone(self);
	return PyLong_FromLong(r);
}

static PyObject *object_publish(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "length", "persist", NULL };
	PyObject *length = Py_None;
	int persist = false;
	uint64_t size;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$Op", names, &length, &persist) ||
	    !prepare_to_send(self, length, &size))
		return NULL;
	return sent(self, slabd_publish(cache_of(self->cache), self->object.handle, size,
					persist ? SLABD_PERSIST : 0));
}

static Py_ssize_t object_length(struct object *self)
{
	return (Py_ssize_t)self->object.size;
}

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

static PyMethodDef methods[] = {
	{ "release", METHOD(object_release), METH_NOARGS,
	  "Gives the object back, if that has not been done." },
	{ "offer", METHOD(object_offer), METH_VARARGS | METH_KEYWORDS,
	  "Hands it to one taker, or to anyone. Returns the handle to send." },
	{ "share", METHOD(object_share), METH_VARARGS | METH_KEYWORDS,
	  "Lets each reader borrow it once. Returns how many are alive; send them `handle`." },
	{ "publish", METHOD(object_publish), METH_VARARGS | METH_KEYWORDS,
	  "Lets anyone borrow it until it is revoked. Returns the handle to send." },
	{ "__enter__", METHOD(object_enter), METH_NOARGS },
	{ "__exit__", METHOD(object_exit), METH_VARARGS },
	{ 0 },
};

static PyMemberDef members[] = {
	{ "handle", T_ULONGLONG, offsetof(struct object, object.handle), READONLY },
	{ "readonly", T_BOOL, offsetof(struct object, borrowed), READONLY },
	{ "__weaklistoffset__", T_PYSSIZET, offsetof(struct object, weak_references), READONLY },
	{ 0 },
};

static PyType_Slot slots[] = {
	{ Py_tp_doc, "A buffer in shared memory. Dropping it releases it." },
	{ Py_tp_dealloc, object_free },
	{ Py_tp_methods, methods },
	{ Py_tp_members, members },
	{ Py_sq_length, object_length },
	{ Py_bf_getbuffer, object_get_buffer },
	{ Py_bf_releasebuffer, object_release_buffer },
	{ 0 },
};

PyType_Spec object_spec = { "slabd.Object", sizeof(struct object), 0, TYPE_FLAGS, slots };
