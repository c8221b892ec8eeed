/* The views of a slabd.Object, and when it is given back. */
#include "object.h"

#include <structmember.h>

#include "library.h"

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

void mark_gone(struct object *self)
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

int view_end(struct object *self)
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
bool check_values_detached(struct object *self)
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

bool check_ours(const struct object *self)
{
	const bool ours = self->state == OURS && !self->is_being_sent;

	if (!ours)
		PyErr_SetString(PyExc_ValueError, "the object was released or handed on");
	return ours;
}

bool check_no_views(const struct object *self)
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

bool check_not_inherited(const struct object *self)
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
	{ "offer", METHOD(method_offer), METH_VARARGS | METH_KEYWORDS,
	  "Hands it to one taker, or to anyone. Returns the handle to send." },
	{ "share", METHOD(method_share), METH_VARARGS | METH_KEYWORDS,
	  "Lets each reader borrow it once. Returns how many are alive; send them `handle`." },
	{ "publish", METHOD(method_publish), METH_VARARGS | METH_KEYWORDS,
	  "Lets anyone borrow it until it is revoked. Returns the handle to send." },
	{ "requeue", METHOD(object_requeue), METH_NOARGS,
	  "Gives a received object back to its queue, unfinished." },
	{ "acknowledge", METHOD(object_acknowledge), METH_NOARGS,
	  "Ends the lease: the message will not come again, and the object stays yours." },
	{ "clone", METHOD(method_clone), METH_VARARGS | METH_KEYWORDS,
	  "clone(length=None): a second, read-only reference. This one becomes read-only too." },
	{ "reply", METHOD(object_reply), METH_VARARGS | METH_KEYWORDS,
	  "reply(answer, timeout=None, *, length=None): sends the answer to whoever asked." },
	{ "_reply", METHOD(method_reply_within), METH_VARARGS },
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
