#include "attachment.h"

#include <errno.h>

#include "record.h"

/* Pages suit any alignment that an element asks for in practice. */
#define OBJECT_ALIGN 4096
/* Each source may have several borrows of one object, which may also wait in the stream several
 * times. */
#define READERS_A_SOURCE (LENT_MAX + 1)
#define READERS_BESIDES (LOSSLESS_DEPTH + 4)
/* A wait for the daemon cannot be interrupted, so once the cache is open those are short. */
#define DAEMON_TIMEOUT_MS 1000

/* What a memory holds or borrows. */
struct hold {
	GstSlabdAttachment *attachment;
	slabd_handle handle;
	gint *lent;  /* NULL unless it is a borrow */
	GMutex lock; /* two sinks may have the same memory */
	gboolean is_sent;
};

G_DEFINE_TYPE(GstSlabdAttachment, gst_slabd_attachment, GST_TYPE_ALLOCATOR)

static GQuark hold_quark;

static void hold_end(gpointer pointer)
{
	struct hold *hold = pointer;

	slabd_release(hold->attachment->cache, hold->handle);
	if (hold->lent) {
		g_atomic_int_add(hold->lent, -1);
		g_atomic_rc_box_release(hold->lent);
	}
	gst_object_unref(hold->attachment);
	g_mutex_clear(&hold->lock);
	g_free(hold);
}

static GstMemory *memory_wrap(GstSlabdAttachment *attachment, const struct slabd_object *object,
			      gsize start, gsize size, gint *lent)
{
	struct hold *hold = g_new0(struct hold, 1);
	GstMemory *memory =
		gst_memory_new_wrapped(lent ? GST_MEMORY_FLAG_READONLY : 0, object->data,
				       object->size, start, size, hold, hold_end);

	hold->attachment = gst_object_ref(attachment);
	hold->handle = object->handle;
	hold->lent = lent;
	g_mutex_init(&hold->lock);
	gst_mini_object_set_qdata(GST_MINI_OBJECT(memory), hold_quark, hold, NULL);
	return memory;
}

GstMemory *attachment_lend(GstSlabdAttachment *attachment, const struct slabd_object *borrow,
			   gsize start, gint *lent)
{
	g_atomic_int_inc(lent);
	return memory_wrap(attachment, borrow, start, borrow->size - start,
			   g_atomic_rc_box_acquire(lent));
}

/* Nothing can interrupt this, so with no room it gives ordinary memory, and the sink does the
 * waiting. */
static GstMemory *attachment_alloc(GstAllocator *allocator, gsize size,
				   GstAllocationParams *parameters)
{
	GstSlabdAttachment *attachment = GST_SLABD_ATTACHMENT(allocator);
	const gsize whole = parameters->prefix + size + parameters->padding;
	struct slabd_object object;

	if (parameters->align >= OBJECT_ALIGN || g_atomic_int_get(&attachment->is_lost) ||
	    slabd_acquire_size(attachment->cache, whole, &object) < 0)
		return gst_allocator_alloc(NULL, size, parameters);
	if (parameters->flags & GST_MEMORY_FLAG_ZERO_PREFIXED)
		memset(object.data, 0, parameters->prefix);
	if (parameters->flags & GST_MEMORY_FLAG_ZERO_PADDED)
		memset((char *)object.data + whole - parameters->padding, 0, parameters->padding);
	return memory_wrap(attachment, &object, parameters->prefix, size, NULL);
}

/*
 * With a second exclusive lock, which is never given back, a writer gets a copy and a pool lets the
 * memory go. A decoder's mapping prevents that lock, so the flags say the same.
 */
static void memory_freeze(GstMemory *memory)
{
	gst_memory_lock(memory, GST_LOCK_FLAG_EXCLUSIVE);
	GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
}

gboolean attachment_clone(GstSlabdAttachment *attachment, GstBuffer *buffer,
			  struct slabd_object *ret, guint32 *ret_start)
{
	GstMemory *memory =
		gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : NULL;
	GstMemory *whole = memory && memory->parent ? memory->parent : memory;
	struct hold *hold =
		whole ? gst_mini_object_get_qdata(GST_MINI_OBJECT(whole), hold_quark) : NULL;
	gboolean is_cloned;

	if (!hold || hold->attachment != attachment || memory->offset > G_MAXUINT32)
		return FALSE;
	g_mutex_lock(&hold->lock);
	is_cloned = slabd_clone(attachment->cache, hold->handle, memory->offset + memory->size,
				ret) == 0;
	if (is_cloned && !hold->is_sent && !hold->lent)
		memory_freeze(whole);
	hold->is_sent |= is_cloned;
	g_mutex_unlock(&hold->lock);
	if (is_cloned) {
		GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_TAG_MEMORY);
		*ret_start = memory->offset;
	}
	return is_cloned;
}

static int cache_open_or_create(slabd *daemon, const char *name, guint sources, guint64 limit_bytes,
				slabd_cache **ret)
{
	const struct slabd_cache_options options = {
		.struct_size = sizeof(options),
		.object_size = MIN(limit_bytes, G_GUINT64_CONSTANT(1) << 31),
		.min_object_size = OBJECT_ALIGN,
		.align = OBJECT_ALIGN,
		.limit_bytes = limit_bytes,
		.max_readers = sources * READERS_A_SOURCE + READERS_BESIDES,
		.max_meta_size = sizeof(struct record),
		.flags = SLABD_CACHE_TEMPORARY,
	};
	int r = slabd_cache_open(daemon, name, ret);

	if (r == -ENOENT || r == -EIDRM)
		r = slabd_cache_create(daemon, name, &options, ret);
	return r == -EEXIST ? slabd_cache_open(daemon, name, ret) : r;
}

static int attachment_new(const char *name, guint sources, guint64 limit_bytes,
			  GstSlabdAttachment **ret)
{
	struct slabd_cache_options options = { sizeof(options) };
	slabd_cache *cache;
	slabd *daemon;
	int r = slabd_connect(NULL, &daemon);

	if (r < 0)
		return r;
	r = cache_open_or_create(daemon, name, sources ?: SOURCES_DEFAULT,
				 limit_bytes ?: LIMIT_BYTES_DEFAULT, &cache);
	if (r == 0) {
		slabd_set_timeout(daemon, DAEMON_TIMEOUT_MS);
		slabd_cache_get_options(cache, &options);
		*ret = gst_object_ref_sink(g_object_new(gst_slabd_attachment_get_type(), NULL));
		(*ret)->cache = cache;
		(*ret)->limit_bytes = options.limit_bytes;
		(*ret)->sources = MAX(options.max_readers, READERS_BESIDES + READERS_A_SOURCE) -
				  READERS_BESIDES;
		(*ret)->sources /= READERS_A_SOURCE;
	}
	slabd_disconnect(daemon);
	return r;
}

int attachment_get(const char *name, guint sources, guint64 limit_bytes, GstSlabdAttachment **ret)
{
	static GMutex lock;
	static GHashTable *by_name; /* of GWeakRef */
	GWeakRef *known;
	int r = 0;

	g_mutex_lock(&lock);
	by_name = by_name ?: g_hash_table_new(g_str_hash, g_str_equal);
	known = g_hash_table_lookup(by_name, name);
	if (!known) {
		known = g_new0(GWeakRef, 1);
		g_hash_table_insert(by_name, g_strdup(name), known);
	}
	*ret = g_weak_ref_get(known);
	if (*ret && g_atomic_int_get(&(*ret)->is_lost))
		gst_clear_object(ret);
	if (!*ret) {
		r = attachment_new(name, sources, limit_bytes, ret);
		g_weak_ref_set(known, *ret);
	}
	g_mutex_unlock(&lock);
	return r;
}

static void attachment_finalize(GObject *object)
{
	slabd_cache_close(GST_SLABD_ATTACHMENT(object)->cache);
	G_OBJECT_CLASS(gst_slabd_attachment_parent_class)->finalize(object);
}

static void gst_slabd_attachment_class_init(GstSlabdAttachmentClass *class)
{
	hold_quark = g_quark_from_static_string("slabd-hold");
	G_OBJECT_CLASS(class)->finalize = attachment_finalize;
	GST_ALLOCATOR_CLASS(class)->alloc = attachment_alloc;
}

static void gst_slabd_attachment_init(GstSlabdAttachment *attachment)
{
}
