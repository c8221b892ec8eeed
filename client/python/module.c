#include "native.h"

PyTypeObject *connection_type, *cache_type, *queue_type, *object_type, *view_type;

/* For any other errno, OSError chooses its own subclass. */
static struct {
	int error;
	const char *name, *doc;
	PyObject *type;
} exceptions[] = {
	{ ENOSPC, "slabd.CacheFullError", "The cache is at its limit." },
	{ EIDRM, "slabd.CacheGoneError",
	  "The cache was destroyed or lost; open or create it again." },
	{ ESTALE, "slabd.StaleHandleError", "The handle names nothing that the caller may use." },
};

#define EXCEPTIONS (sizeof(exceptions) / sizeof(*exceptions))

PyObject *raise_error(int error)
{
	PyObject *type = PyExc_OSError,
		 *arguments = Py_BuildValue("is", -error, slabd_last_error());

	for (size_t i = 0; i < EXCEPTIONS; i++)
		if (exceptions[i].error == -error)
			type = exceptions[i].type;
	if (arguments)
		PyErr_SetObject(type, arguments);
	Py_XDECREF(arguments);
	return NULL;
}

PyObject *none_or_error(int result)
{
	return result < 0 ? raise_error(result) : Py_NewRef(Py_None);
}

static PyObject *raise_outcome(PyObject *module, PyObject *outcome)
{
	return raise_error((int)PyLong_AsLong(outcome));
}

int to_uint64(PyObject *number, void *ret)
{
	PyObject *integer = PyNumber_Index(number);

	if (!integer)
		return false;
	*(uint64_t *)ret = PyLong_AsUnsignedLongLong(integer);
	Py_DECREF(integer);
	return !PyErr_Occurred();
}

void instance_free(PyObject *self)
{
	PyTypeObject *type = Py_TYPE(self);

	PyObject_Free(self);
	Py_DECREF((PyObject *)type);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **ret)
{
	*ret = (PyTypeObject *)PyType_FromSpec(spec);
	return *ret && PyModule_AddType(module, *ret) == 0;
}

static bool populate(PyObject *module)
{
	for (size_t i = 0; i < EXCEPTIONS; i++) {
		exceptions[i].type = PyErr_NewExceptionWithDoc(
			exceptions[i].name, exceptions[i].doc, PyExc_OSError, NULL);
		if (!exceptions[i].type ||
		    PyModule_AddType(module, (PyTypeObject *)exceptions[i].type) < 0)
			return false;
	}
	return add_type(module, &connection_spec, &connection_type) &&
	       add_type(module, &cache_spec, &cache_type) &&
	       add_type(module, &queue_spec, &queue_type) &&
	       add_type(module, &object_spec, &object_type) &&
	       add_type(module, &view_spec, &view_type);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
	static PyMethodDef functions[] = {
		{ "connect", connection_new, METH_VARARGS },
		{ "measure_parts", parts_measure, METH_O },
		{ "write_parts", parts_write, METH_VARARGS },
		{ "read_parts", parts_read, METH_VARARGS },
		{ "fail", raise_outcome, METH_O },
		{ "open_memory_file", open_memory_file, METH_NOARGS },
		{ "open_parent", open_parent, METH_NOARGS },
		{ "aligned_copy", aligned_copy, METH_O },
		{ "kill_after", kill_after, METH_O },
		{ 0 },
	};
	static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "slabd._native", NULL, -1,
					  functions };
	PyObject *module;

	if (!regions_watch_forks())
		return PyErr_NoMemory();
	module = PyModule_Create(&definition);
	if (module && !populate(module))
		Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
	if (module)
		PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
	return module;
}
