#include "library.h"

#include <string.h>
#include <sys/mman.h>

#include "client/lib/attach/attachment.h"
#include "client/lib/link/link.h"
#include "proto/shm/cache/lease.h"
#include "proto/util/bitset.h"

static bool is_among_objects(const slabd_cache *cache, const char *address)
{
	return (uintptr_t)address - (uintptr_t)cache->objects < cache->view.geometry.range_bytes;
}

/* The attachment has no descriptor to map, so this copies a part of its spare, private view. */
char *library_map_private(slabd_cache *cache, const char *start, size_t size)
{
	const char *objects =
		is_among_objects(cache, start) ? cache->objects : cache->mapping.borrowed;
	char *spare = (char *)cache->mapping.spare + cache->view.geometry.at[ARRAY_OBJECTS] +
		      (start - objects);
	char *view = mremap(spare, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);

	if (view == MAP_FAILED)
		return NULL;
	if (mprotect(view, size, PROT_READ | PROT_WRITE) == 0)
		return view;
	munmap(view, size);
	return NULL;
}

bool library_is_for_a_device(slabd_cache *cache, const char *address)
{
	const uint32_t slot = slot_of(cache->peer);

	return is_among_objects(cache, address) &&
	       atomic_load(&cache->view.header->pinning_slots[slot / 64]) & bit_of(slot);
}

uint64_t library_held_bytes(slabd_cache *cache, size_t above)
{
	const struct view *view = &cache->view;
	uint64_t bytes = 0;

	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++) {
		const struct size_class *class = slab_can_be_read(view, slab)
							 ? &cache->classes[slab_class(view, slab)]
							 : NULL;

		if (!class || class->size <= above)
			continue;
		for (uint32_t index = slab_start(&view->geometry, slab);
		     index < slab_stop(view, slab); index++) {
			const enum state state = state_of(atomic_load(&view->words[index]));

			bytes += state == HELD || state == LEASED ? class->stride : 0;
		}
	}
	return bytes;
}

/* A death in between brings the message back twice, and never loses it. */
int library_lease_a_copy(slabd_cache *cache, const struct slabd_object *leased, slabd_handle *ret)
{
	struct slabd_object copy;
	int r = slabd_acquire_size(cache, MAX(leased->size, 1), &copy);

	if (r < 0)
		return r;
	r = records_ensure(cache, handle_index(copy.handle));
	if (r < 0) {
		slabd_release(cache, copy.handle);
		return r;
	}
	memcpy(copy.data, leased->data, leased->size);
	lease_copy_to_object(&cache->view, handle_index(leased->handle), copy.handle);
	slabd_acknowledge(cache, leased->handle);
	*ret = copy.handle;
	return 0;
}

static int descriptor_take(const json_t *reply, struct inbox *inbox, void *ret)
{
	int *fd = inbox_fd_for("fd", reply, inbox);

	if (!fd)
		return -EBADMSG;
	*(int *)ret = take_fd(fd);
	return 0;
}

/* It is an attachment that holds nothing, as a client with no library would make. */
int library_keep_cache(slabd_cache *cache)
{
	int fd = -1;
	struct call call = {
		.method = "io.slabd.Attach",
		.parameters = json_pack("{ss so ss}", "name", cache->name, "id",
					id_to_json(cache->id), "process", "(keeps it open)"),
		.use_fds = descriptor_take,
		.context = &fd,
	};

	return link_call(cache->daemon, &call, NULL) ?: fd;
}
