/*
 * Lays the parts of a value out in one object: a struct table, and then the parts. The first is the
 * pickle. A part to be written is a list of buffers, which are joined.
 *
 * A large buffer has whole pages to itself, so that they can be made private without touching
 * another object. An object is at the same place within a page in every process.
 */
#include "native.h"

#include "library.h"

#define MAGIC UINT64_C(0x316c617664626c73) /* "slbdval1" */

struct table {
	uint64_t magic, count;
	struct part {
		uint64_t offset, size;
	} parts[];
};

static bool has_own_pages(uint64_t number, uint64_t size)
{
	return number && size > COPIED_MAX;
}

/* Returns the size of the pieces together, or -1. With a `room`, it also copies them. */
static Py_ssize_t pieces_join(PyObject *pieces, char *to, uint64_t room)
{
	const Py_ssize_t count = pieces ? PyList_Size(pieces) : -1;
	Py_ssize_t size = 0;

	for (Py_ssize_t i = 0; i < count; i++) {
		PyObject *piece = PyList_GetItem(pieces, i);
		Py_buffer view;

		if (!piece || PyObject_GetBuffer(piece, &view, PyBUF_SIMPLE) < 0)
			return -1;
		if (to && (uint64_t)(size + view.len) <= room)
			bytes_copy(to + size, view.buf, view.len);
		size += view.len;
		PyBuffer_Release(&view);
	}
	return count < 0 ? -1 : size;
}

/* Returns the size that they take wherever their object begins, and how much of that is padding. */
PyObject *parts_measure(PyObject *module, PyObject *parts)
{
	const Py_ssize_t count = PyList_Size(parts);
	uint64_t end = sizeof(struct table) + count * sizeof(struct part), padding = 0;

	for (Py_ssize_t i = 0; i < count; i++) {
		const Py_ssize_t size = pieces_join(PyList_GetItem(parts, i), NULL, 0);

		if (size < 0)
			return NULL;
		end = round_up(end, BUFFER_ALIGNMENT) + size;
		padding += has_own_pages(i, size) ? 2 * page_size() : 0;
	}
	return count < 0 ? NULL : Py_BuildValue("KK", end + padding, padding);
}

static uint64_t page_boundary_from(const void *object, uint64_t offset)
{
	return round_up((uintptr_t)object + offset, page_size()) - (uintptr_t)object;
}

static bool parts_place(PyObject *parts, struct table *table, uint64_t room)
{
	const Py_ssize_t count = PyList_Size(parts);
	uint64_t end = sizeof(*table) + count * sizeof(struct part);

	for (Py_ssize_t i = 0; i < count && end <= room; i++) {
		PyObject *pieces = PyList_GetItem(parts, i);
		const Py_ssize_t size = pieces_join(pieces, NULL, 0);
		const bool is_large = has_own_pages(i, size);
		const uint64_t start =
			is_large ? page_boundary_from(table, end) : round_up(end, BUFFER_ALIGNMENT);

		end = is_large ? page_boundary_from(table, start + size) : start + size;
		if (size < 0 ||
		    (end <= room && pieces_join(pieces, (char *)table + start, size) != size))
			end = UINT64_MAX;
		else
			table->parts[i] = (struct part){ start, size };
	}
	if (end > room && !PyErr_Occurred())
		PyErr_SetString(PyExc_RuntimeError,
				"a value changed its size while it was being stored");
	if (PyErr_Occurred())
		return false;
	*table = (struct table){ MAGIC, count };
	return true;
}

PyObject *parts_write(PyObject *module, PyObject *arguments)
{
	PyObject *parts;
	Py_buffer memory;
	bool done;

	if (!PyArg_ParseTuple(arguments, "Ow*", &parts, &memory))
		return NULL;
	done = parts_place(parts, memory.buf, memory.len);
	PyBuffer_Release(&memory);
	return done ? Py_NewRef(Py_None) : NULL;
}

/*
 * Checks the table, and finds the pages from the first large buffer to the last. There are none if
 * the bytes have been copied to another place within a page.
 */
static bool table_check(const struct slabd_object *object, struct part *ret_pages)
{
	const struct table *table = object->data;
	uint64_t end = 0;
	bool is_aligned = true;

	*ret_pages = (struct part){ 0 };
	if (object->size < sizeof(*table) || table->magic != MAGIC || !table->count ||
	    table->count > (object->size - sizeof(*table)) / sizeof(struct part))
		return false;
	for (uint64_t i = 0; i < table->count; i++) {
		const struct part part = table->parts[i];

		if (part.offset < end || part.offset > object->size ||
		    part.size > object->size - part.offset)
			return false;
		end = part.offset + part.size;
		if (!has_own_pages(i, part.size))
			continue;
		is_aligned &= page_boundary_from(table, part.offset) == part.offset &&
			      page_boundary_from(table, end) <= object->size;
		ret_pages->offset = ret_pages->offset ?: part.offset;
		ret_pages->size = page_boundary_from(table, end) - ret_pages->offset;
	}
	ret_pages->size *= is_aligned;
	return true;
}

/* The pickle is read where it lies, since nothing keeps it. */
static PyObject *parts_list(struct python_view *whole, struct python_view *pages,
			    uint64_t pages_offset)
{
	const struct table *table = (const struct table *)whole->data;
	PyObject *list = PyList_New((Py_ssize_t)table->count);

	for (uint64_t i = 0; list && i < table->count; i++) {
		const struct part part = table->parts[i];
		struct python_view *view;

		if (!i)
			view = view_new((PyObject *)whole, whole->data + part.offset, part.size);
		else if (pages && has_own_pages(i, part.size))
			view = view_new((PyObject *)pages,
					pages->data + (part.offset - pages_offset), part.size);
		else
			view = view_of_copy(whole->data + part.offset, part.size);
		if (!view || PyList_SetItem(list, (Py_ssize_t)i, (PyObject *)view) < 0)
			Py_CLEAR(list);
	}
	return list;
}

/*
 * Returns a list of writable buffers. With `in_place`, a write changes the object. Large ones are
 * views, unless processes already hold more than `views_max` bytes of the cache.
 */
PyObject *parts_read(PyObject *module, PyObject *arguments)
{
	struct python_view *whole, *pages = NULL;
	PyObject *object, *list = NULL;
	struct part large;
	uint64_t views_max;
	int in_place;

	if (!PyArg_ParseTuple(arguments, "O!pO&", object_type, &object, &in_place, to_uint64,
			      &views_max) ||
	    !(whole = object_view_for_reading(object)))
		return NULL;
	if (!table_check(&(struct slabd_object){ 0, whole->data, whole->size }, &large)) {
		PyErr_SetString(
			PyExc_ValueError,
			"the object holds no value: it was not made by dump(), or has been cut short");
	} else {
		if (large.size &&
		    (views_max == UINT64_MAX ||
		     library_held_bytes(object_cache(object), COPIED_MAX) <= views_max))
			pages = object_view_for_value(object, large.offset, large.size, in_place);
		list = PyErr_Occurred() ? NULL : parts_list(whole, pages, large.offset);
	}
	Py_XDECREF((PyObject *)pages);
	Py_DECREF((PyObject *)whole);
	return list;
}
