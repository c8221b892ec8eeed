/* slabd.Object. Arguments are converted before any check, since converting can run Python code. */
#include "native.h"

#include <structmember.h>

#include "library.h"

#define READERS_MAX 1024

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

static int give_back(PyObject *cache, PyObject *lessor, slabd_handle handle, bool has_failed)
{
	slabd_queue *queue;
	int r;

	if (lessor && Py_IS_TYPE(lessor, queue_type) &&
	    (has_failed || !queue_name_if_no_repeats(lessor)))
		return slabd_requeue(queue_of(lessor), handle);
	if (!lessor || !has_failed)
		return slabd_release(cache_of(cache), handle);
	r = slabd_queue_open(cache_of(cache), PyBytes_AsString(lessor), &queue);
	if (r < 0)
		return r == -ENOENT ? slabd_release(cache_of(cache), handle) : r;
	r = slabd_requeue(queue, handle);
	slabd_queue_close(queue);
	return r;
}

PyObject *object_new(PyObject *cache, const struct slabd_message *message, bool borrowed,
		     PyObject *lessor)
{
	struct object *self = (struct object *)PyType_GenericAlloc(object_type, 0);
	PyObject *meta = self ? PyBytes_FromStringAndSize(message->meta, message->meta_size) : NULL;

	if (!meta) {
		if (self)
			instance_free((PyObject *)self);
		give_back(cache, lessor, message->object.handle, true);
		return NULL;
	}
	self->cache = Py_NewRef(cache);
	self->mapping = Py_NewRef(cache_mapping(cache));
	self->lessor = Py_XNewRef(lessor);
	self->object = message->object;
	self->sequence = message->sequence;
	self->meta = meta;
	self->reply_to = message->reply_to;
	self->deliveries = message->deliveries;
	self->dropped = message->dropped;
	self->died = message->flags & SLABD_MESSAGE_DIED;
	self->requeued = message->flags & SLABD_MESSAGE_REQUEUED;
	self->fork_depth = fork_depth;
	self->readonly = borrowed || cache_is_read_only(cache);
	return (PyObject *)self;
}

static bool is_inherited(const struct object *self)
{
	return self->fork_depth != fork_depth;
}

/* What a child has inherited is the only copy that it will get, so that stays. */
static void contents_end(struct object *self)
{
	if (self->views || (is_inherited(self) && self->state != GONE))
		return;
	region_end(&self->region);
	Py_CLEAR(self->copy);
}

static void mark_gone(struct object *self)
{
	self->state = GONE;
	contents_end(self);
	Py_CLEAR(self->lessor);
	Py_CLEAR(self->cache);
}

/* A forked child's copy is its parent's object, and not the child's to release. */
static int let_go(struct object *self)
{
	const bool ours = self->state != GONE && !is_inherited(self) && !self->must_stay;
	const int r =
		ours ? give_back(self->cache, self->lessor, self->object.handle, self->has_failed)
		     : 0;

	mark_gone(self);
	return r;
}

static int let_go_if_unseen(struct object *self)
{
	return self->state == OURS_UNTIL_THE_LAST_VIEW && !self->views && !self->values
		       ? let_go(self)
		       : 0;
}

static int view_end(struct object *self)
{
	if (!--self->views && self->region.kind != REGION_COPY_ON_WRITE && !self->copy)
		contents_end(self);
	if (self->state == GONE)
		contents_end(self);
	return let_go_if_unseen(self);
}

static bool values_detach(struct object *self)
{
	if (!regions_detach(self))
		return false;
	self->values = 0;
	self->detachments++;
	return true;
}

/* Before the object changes, or leaves us. */
static bool check_values_detached(struct object *self)
{
	return !self->values || values_detach(self) || PyErr_NoMemory();
}

/*
 * Sends an unfinished message back while views of it live on. Private ones get their own pages.
 * Shared ones keep the object, and a copy goes back. With no room for that, it waits for them.
 */
static int requeue_under_views(struct object *self)
{
	slabd_cache *cache = cache_of(self->cache);
	slabd_handle copy;
	int r = 0;

	if (self->region.kind != REGION_OBJECT)
		return values_detach(self) ? let_go(self) : 0;
	self->views++;
	if (!self->readonly &&
	    WITHOUT_GIL(library_lease_a_copy(cache, &self->object, &copy)) == 0) {
		r = give_back(self->cache, self->lessor, copy, true);
		Py_CLEAR(self->lessor);
	}
	return view_end(self) ?: r;
}

/* A name bound in a `with` block outlives it, so to raise for a view would punish ordinary code. */
static int let_go_after_views(struct object *self, bool is_finished)
{
	const bool is_leased = self->lessor && !is_inherited(self);

	if (self->state != OURS)
		return 0;
	self->state = OURS_UNTIL_THE_LAST_VIEW;
	if (is_finished && is_leased && (self->views || self->values))
		slabd_acknowledge(cache_of(self->cache), self->object.handle);
	if (is_finished)
		Py_CLEAR(self->lessor);
	else if (is_leased && self->has_failed && (self->views || self->values) &&
		 !self->is_being_sent)
		return requeue_under_views(self);
	return let_go_if_unseen(self);
}

static void warn_of_repeat(const struct object *self)
{
	PyObject *type, *value, *traceback;

	PyErr_Fetch(&type, &value, &traceback);
	if (PyErr_WarnFormat(
		    PyExc_ResourceWarning, 1,
		    "message %llu was dropped unreleased, so it will come again; use \"with\" or release()",
		    (unsigned long long)self->sequence) < 0)
		PyErr_WriteUnraisable(NULL);
	PyErr_Restore(type, value, traceback);
}

static void object_free(struct object *self)
{
	if (self->weak_references)
		PyObject_ClearWeakRefs((PyObject *)self);
	if (self->state == OURS && !is_inherited(self) && self->lessor &&
	    Py_IS_TYPE(self->lessor, queue_type) && queue_allows_repeats(self->lessor))
		warn_of_repeat(self);
	self->views = 0;
	let_go(self);
	Py_DECREF(self->mapping);
	Py_DECREF(self->meta);
	instance_free((PyObject *)self);
}

static bool check_ours(const struct object *self)
{
	const bool ours = self->state == OURS && !self->is_being_sent;

	if (!ours)
		PyErr_SetString(PyExc_ValueError, "the object was released or handed on");
	return ours;
}

static bool check_no_views(const struct object *self)
{
	if (self->is_being_sent)
		return check_ours(self);
	if (self->has_endless_view)
		PyErr_SetString(
			PyExc_BufferError,
			"numpy.ndarray(buffer=obj) never says when it is done with the object, so that can only be dropped; use obj.array()");
	else if (self->views)
		PyErr_Format(
			PyExc_BufferError,
			"the object still has %zd view(s); del the arrays and memoryviews over it first",
			self->views);
	return !self->views;
}

static bool check_not_inherited(const struct object *self)
{
	if (is_inherited(self))
		PyErr_SetString(
			PyExc_ValueError,
			"the object belongs to the parent process; send it, or make a view of it before the fork");
	return !is_inherited(self);
}

/*
 * PyTorch ignores the mark that a buffer is read-only, so such an object is seen through private
 * memory. Only one that a device must reach is seen where it lies.
 */
static char *contents_begin(struct object *self)
{
	struct region wanted = { REGION_OBJECT, self->object.data, self->object.size,
				 cache_of(self->cache), self };
	struct python_view *copy;

	if (self->copy || self->region.kind != REGION_NONE)
		return self->copy ? self->copy->data : self->region.start;
	if (!check_not_inherited(self))
		return NULL;
	if (self->readonly && !library_is_for_a_device(wanted.cache, wanted.start))
		wanted.kind = REGION_COPY_ON_WRITE;
	if ((wanted.kind == REGION_OBJECT || wanted.size > COPIED_MAX) &&
	    region_begin(&self->region, wanted))
		return self->region.start;
	/* Another thread may run during the copy, and make one too. */
	copy = view_of_copy(wanted.start, wanted.size);
	if (self->copy)
		Py_XDECREF((PyObject *)copy);
	else
		self->copy = copy;
	return copy ? self->copy->data : NULL;
}

/* These are the flags of numpy.ndarray(buffer=...), which keeps the object and not the view. */
#define FLAGS_OF_AN_ENDLESS_VIEW (PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE)

static struct python_view *view_begin(struct object *self, int flags)
{
	struct python_view *view;

	if (!check_ours(self) || (!self->readonly && !check_values_detached(self)))
		return NULL;
	view = view_new((PyObject *)self, NULL, self->object.size);
	if (!view)
		return NULL;
	view->role = VIEW_OF_OBJECT;
	view->readonly = self->readonly;
	self->views += 1 + (flags == FLAGS_OF_AN_ENDLESS_VIEW && !self->has_endless_view);
	self->has_endless_view |= flags == FLAGS_OF_AN_ENDLESS_VIEW;
	view->data = contents_begin(self);
	return view;
}

static int object_get_buffer(struct object *self, Py_buffer *buffer, int flags)
{
	struct python_view *view = LOCKED(self, view_begin(self, flags));
	int r = -1;

	buffer->obj = NULL;
	if (view && view->data)
		r = PyObject_GetBuffer((PyObject *)view, buffer, flags);
	Py_XDECREF((PyObject *)view);
	return r;
}

/* It is never called. But numpy.frombuffer() keeps the view only if the type has this function. */
static void object_release_buffer(struct object *self, Py_buffer *buffer)
{
}

static int view_ended(struct object *self, const struct python_view *view, bool is_reusable)
{
	self->must_stay |= !is_reusable;
	if (view->role == VIEW_OF_OBJECT)
		return view_end(self);
	self->values -= view->detachments == self->detachments;
	return let_go_if_unseen(self);
}

void object_view_ended(PyObject *self, const struct python_view *view, bool is_reusable)
{
	(void)LOCKED(self, view_ended((struct object *)self, view, is_reusable));
}

slabd_cache *object_cache(PyObject *self)
{
	return cache_of(((struct object *)self)->cache);
}

static struct python_view *reading_begin(struct object *self)
{
	struct python_view *view =
		check_ours(self) && check_not_inherited(self)
			? view_new((PyObject *)self, self->object.data, self->object.size)
			: NULL;

	if (view) {
		view->role = VIEW_OF_OBJECT;
		self->views++;
	}
	return view;
}

struct python_view *object_view_for_reading(PyObject *self)
{
	return LOCKED(self, reading_begin((struct object *)self));
}

/* A write through a view of the object would show in the value, so that is then a copy. */
static struct python_view *value_begin(struct object *self, size_t offset, size_t size,
				       bool in_place)
{
	const struct region wanted = { in_place && !self->readonly ? REGION_IN_PLACE
								   : REGION_COPY_ON_WRITE,
				       (char *)self->object.data + offset, size,
				       cache_of(self->cache), self };
	struct python_view *view =
		self->region.kind == REGION_OBJECT ? NULL : view_new((PyObject *)self, NULL, size);

	if (view && !region_begin(&view->region, wanted))
		Py_CLEAR(view);
	if (!view)
		return NULL;
	view->data = view->region.start;
	view->role = wanted.kind == REGION_IN_PLACE ? VIEW_OF_OBJECT : VIEW_OF_VALUE;
	view->detachments = self->detachments;
	*(view->role == VIEW_OF_VALUE ? &self->values : &self->views) += 1;
	return view;
}

struct python_view *object_view_for_value(PyObject *self, size_t offset, size_t size, bool in_place)
{
	return LOCKED(self, value_begin((struct object *)self, offset, size, in_place));
}

static PyObject *object_release(struct object *self, PyObject *unused)
{
	return LOCKED(self,
		      check_no_views(self) ? none_or_error(let_go_after_views(self, true)) : NULL);
}

/* After a failure the object is still ours. */
static PyObject *requeue(struct object *self)
{
	int r;

	if (!check_ours(self) || !check_no_views(self) || !check_values_detached(self))
		return NULL;
	if (!self->lessor)
		return PyErr_Format(
			PyExc_ValueError,
			"the object did not come from a work queue, or has been acknowledged");
	r = give_back(self->cache, self->lessor, self->object.handle, true);
	if (r == 0)
		mark_gone(self);
	return none_or_error(r);
}

static PyObject *object_requeue(struct object *self, PyObject *unused)
{
	return LOCKED(self, requeue(self));
}

static PyObject *acknowledge(struct object *self)
{
	int r;

	if (!check_ours(self))
		return NULL;
	r = slabd_acknowledge(cache_of(self->cache), self->object.handle);
	if (r == 0)
		Py_CLEAR(self->lessor);
	return none_or_error(r);
}

static PyObject *object_acknowledge(struct object *self, PyObject *unused)
{
	return LOCKED(self, acknowledge(self));
}

static PyObject *object_enter(struct object *self, PyObject *unused)
{
	return LOCKED(self, check_ours(self)) ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *object_exit(struct object *self, PyObject *arguments)
{
	const bool is_finished =
		!PyTuple_Size(arguments) || PyTuple_GetItem(arguments, 0) == Py_None;

	self->has_failed |= !is_finished;
	return none_or_error(LOCKED(self, let_go_after_views(self, is_finished)));
}

static PyObject *object_abandon(struct object *self, PyObject *unused)
{
	return none_or_error(LOCKED(self, let_go_after_views(self, false)));
}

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
static PyObject *object_reply_within(struct object *self, PyObject *arguments)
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

static PyObject *object_clone(struct object *self, PyObject *arguments, PyObject *keywords)
{
	static char *names[] = { "length", NULL };
	uint64_t size = self->object.size;
	PyObject *length = Py_None;

	if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|O", names, &length) ||
	    (length != Py_None && !to_uint64(length, &size)))
		return NULL;
	return LOCKED(self, clone_make(self, size));
}

static PyObject *let_queue_go(struct object *self, PyObject *queue)
{
	PyObject *lessor = self->lessor;
	PyObject *name =
		lessor && Py_IS_TYPE(lessor, queue_type) && (queue == Py_None || queue == lessor)
			? queue_name_if_no_repeats(lessor)
			: NULL;

	if (name) {
		self->lessor = Py_NewRef(name);
		Py_DECREF(lessor);
	}
	return Py_NewRef(Py_None);
}

static PyObject *object_let_queue_go(struct object *self, PyObject *queue)
{
	return LOCKED(self, let_queue_go(self, queue));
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
	return sent(self, r) ? PyLong_FromLong(r) : raise_error(r);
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
	return handle_if_sent(self, slabd_publish(cache_of(self->cache), self->object.handle, size,
						  persist ? SLABD_PERSIST : 0));
}

/* Calls a function that is written in Python, with the object as its first argument. */
static PyObject *call_in_python(const char *module_name, const char *name, PyObject *self,
				PyObject *arguments, PyObject *keywords)
{
	PyObject *module = PyImport_ImportModule(module_name);
	PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
	PyObject *method = function ? PyObject_CallMethod(function, "__get__", "O", self) : NULL;
	PyObject *result = method ? PyObject_Call(method, arguments, keywords) : NULL;

	Py_XDECREF(method);
	Py_XDECREF(function);
	Py_XDECREF(module);
	return result;
}

static PyObject *object_array(PyObject *self, PyObject *arguments, PyObject *keywords)
{
	return call_in_python("slabd._arrays", "array", self, arguments, keywords);
}

static PyObject *object_dlpack(PyObject *self, PyObject *arguments, PyObject *keywords)
{
	return call_in_python("slabd._arrays", "dlpack", self, arguments, keywords);
}

static PyObject *object_reply(PyObject *self, PyObject *arguments, PyObject *keywords)
{
	return call_in_python("slabd._queue", "reply", self, arguments, keywords);
}

static PyObject *object_load(PyObject *self, PyObject *arguments, PyObject *keywords)
{
	return call_in_python("slabd._pickling", "load", self, arguments, keywords);
}

static PyObject *object_dlpack_device(PyObject *self, PyObject *unused)
{
	const int cpu = 1;

	return Py_BuildValue("ii", cpu, 0);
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
	{ "requeue", METHOD(object_requeue), METH_NOARGS,
	  "Gives a received object back to its queue, unfinished." },
	{ "acknowledge", METHOD(object_acknowledge), METH_NOARGS,
	  "Ends the lease: the message will not come again, and the object stays yours." },
	{ "clone", METHOD(object_clone), METH_VARARGS | METH_KEYWORDS,
	  "clone(length=None): a second, read-only reference. This one becomes read-only too." },
	{ "reply", METHOD(object_reply), METH_VARARGS | METH_KEYWORDS,
	  "reply(answer, timeout=None, *, length=None): sends the answer to whoever asked." },
	{ "_reply", METHOD(object_reply_within), METH_VARARGS },
	{ "_let_queue_go", METHOD(object_let_queue_go), METH_O },
	{ "array", METHOD(object_array), METH_VARARGS | METH_KEYWORDS,
	  "array(dtype='uint8', shape=None): a NumPy view, which keeps the object." },
	{ "load", METHOD(object_load), METH_VARARGS | METH_KEYWORDS,
	  "The value that Cache.dump() stored. A write to it reaches nobody else." },
	{ "__dlpack__", METHOD(object_dlpack), METH_VARARGS | METH_KEYWORDS },
	{ "__dlpack_device__", METHOD(object_dlpack_device), METH_NOARGS },
	{ "_abandon", METHOD(object_abandon), METH_NOARGS },
	{ "__enter__", METHOD(object_enter), METH_NOARGS },
	{ "__exit__", METHOD(object_exit), METH_VARARGS },
	{ 0 },
};

static PyMemberDef members[] = {
	{ "handle", T_ULONGLONG, offsetof(struct object, object.handle), READONLY },
	{ "readonly", T_BOOL, offsetof(struct object, readonly), READONLY },
	{ "sequence", T_ULONGLONG, offsetof(struct object, sequence), READONLY },
	{ "deliveries", T_UINT, offsetof(struct object, deliveries), READONLY },
	{ "dropped", T_UINT, offsetof(struct object, dropped), READONLY },
	{ "meta", T_OBJECT, offsetof(struct object, meta), READONLY },
	{ "died", T_BOOL, offsetof(struct object, died), READONLY },
	{ "requeued", T_BOOL, offsetof(struct object, requeued), READONLY },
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
