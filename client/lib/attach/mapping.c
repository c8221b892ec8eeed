#include "client/lib/attach/mapping.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "proto/util/error.h"

static void *unmap_failed(void *address, size_t size)
{
	const int saved_errno = errno;

	munmap(address, size);
	errno = saved_errno;
	return NULL;
}

/*
 * Under mlockall(MCL_FUTURE), mmap() would fill the whole range, or be refused by RLIMIT_MEMLOCK.
 * One inaccessible page is neither; once unlocked, it can be stretched.
 */
static void *map_inaccessible(void *where, size_t size, int flags, int fd, uint64_t offset)
{
	const size_t page = page_size();
	void *seed = mmap(NULL, page, PROT_NONE, flags | MAP_NORESERVE, fd, (off_t)offset);
	void *whole;

	if (seed == MAP_FAILED)
		return NULL;
	if (munlock(seed, page) < 0 || madvise(seed, page, MADV_DONTDUMP) < 0)
		return unmap_failed(seed, page);
	whole = mremap(seed, page, size, MREMAP_MAYMOVE | (where ? MREMAP_FIXED : 0), where);
	return whole == MAP_FAILED ? unmap_failed(seed, page) : whole;
}

void *map_private(size_t size)
{
	void *memory = map_inaccessible(NULL, size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory && (mprotect(memory, size, PROT_READ | PROT_WRITE) < 0 ||
		       madvise(memory, size, MADV_DODUMP) < 0))
		return unmap_failed(memory, size);
	return memory;
}

static void *map_shared_aligned(size_t size, int fd, uint64_t offset, bool is_inherited)
{
	const size_t room_size = size + ALIGN_MAX;
	char *room = map_inaccessible(NULL, room_size, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t before;

	if (!room)
		return NULL;
	before = round_up((uintptr_t)room, ALIGN_MAX) - (uintptr_t)room;
	if (!map_inaccessible(room + before, size, MAP_SHARED, fd, offset) ||
	    (!is_inherited && madvise(room + before, size, MADV_DONTFORK) < 0))
		return unmap_failed(room, room_size);

	/* A huge page would make the cache larger than what the daemon charges for. */
	madvise(room + before, size, MADV_NOHUGEPAGE);
	if (before)
		munmap(room, before);
	munmap(room + before + size, ALIGN_MAX - before);
	return room + before;
}

static int fail_address_space(size_t size)
{
	return fail_system(
		"cannot map the cache's %zu bytes of address space three times; give the cache a lower limit or limit_bytes, or raise this process's limit on address space (ulimit -v)",
		size);
}

/* The shared view keeps the descriptor's lock alive, and with it this attachment. */
int mapping_create(struct mapping *mapping, size_t size, int locked_fd, int plain_fd)
{
	const size_t seeds_size = RECORD_VIEWS_MAX * page_size();
	/* This comes first, because for a moment it takes its size twice. */
	void *shared = map_shared_aligned(size, locked_fd, 0, false);
	void *spare = shared ? map_inaccessible(NULL, size, MAP_PRIVATE, plain_fd, 0) : NULL;

	if (!spare) {
		if (shared)
			unmap_failed(shared, size);
		return fail_address_space(size);
	}
	*mapping = (struct mapping){ shared, spare, size };
	mapping->record_seeds =
		map_inaccessible(NULL, seeds_size, MAP_SHARED, locked_fd, size - seeds_size);
	if (!mapping->record_seeds ||
	    madvise(mapping->record_seeds, seeds_size, MADV_DONTFORK) < 0) {
		const int r = fail_address_space(size);

		mapping_destroy(mapping);
		return r;
	}
	return 0;
}

int mapping_add_borrowed(struct mapping *mapping, int plain_fd, uint64_t offset, size_t size)
{
	mapping->borrowed = map_shared_aligned(size, plain_fd, offset, true);
	mapping->borrowed_size = size;
	return mapping->borrowed ? 0 : fail_address_space(mapping->size);
}

void mapping_add_token(struct mapping *mapping, int fd)
{
	mapping->token = map_inaccessible(NULL, page_size(), MAP_SHARED, fd, 0);
	if (mapping->token && madvise(mapping->token, page_size(), MADV_DONTFORK) < 0)
		mapping->token = unmap_failed(mapping->token, page_size());
}

static size_t seeds_left_size(const struct mapping *mapping)
{
	return (RECORD_VIEWS_MAX - mapping->record_view_count) * page_size();
}

char *mapping_add_records(struct mapping *mapping, size_t size)
{
	const size_t before = seeds_left_size(mapping);
	char *start;

	errno = ENOMEM;
	if (!before || !mapping->record_seeds)
		return NULL;
	size = round_up(size, page_size());
	start = mremap(mapping->record_seeds, page_size(), before + size, MREMAP_MAYMOVE);
	if (start == MAP_FAILED)
		return NULL;
	mapping->record_seeds += page_size();
	mapping->record_views[mapping->record_view_count++] =
		(struct record_view){ start, before + size };
	madvise(start, before + size, MADV_NOHUGEPAGE);
	return mprotect(start + before, size, PROT_READ | PROT_WRITE) < 0 ? NULL : start + before;
}

static void mapping_forget_extras(struct mapping *mapping)
{
	mapping->token = mapping->record_seeds = NULL;
	mapping->record_view_count = 0;
}

static void mapping_drop_extras(struct mapping *mapping)
{
	if (mapping->token)
		munmap(mapping->token, page_size());
	if (mapping->record_seeds && seeds_left_size(mapping))
		munmap(mapping->record_seeds, seeds_left_size(mapping));
	for (unsigned i = 0; i < mapping->record_view_count; i++)
		munmap(mapping->record_views[i].start, mapping->record_views[i].size);
	mapping_forget_extras(mapping);
}

void mapping_disown(struct mapping *mapping)
{
	mapping->shared = NULL;
	mapping_forget_extras(mapping);
}

bool mapping_make_private(struct mapping *mapping)
{
	mapping_drop_extras(mapping);
	if (mremap(mapping->spare, mapping->size, mapping->size, MREMAP_MAYMOVE | MREMAP_FIXED,
		   mapping->shared) == MAP_FAILED) {
		mapping->shared = NULL;
		return false;
	}
	mapping->spare = mapping->shared;
	mapping->shared = NULL;
	return true;
}

/* An earlier fork handler may have put something in the hole, such as a thread's stack. */
bool mapping_inherit(struct mapping *mapping)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;

	mapping_forget_extras(mapping);
	if (!mapping->shared)
		return false;
	if (syscall(SYS_mmap, mapping->shared, mapping->size, PROT_NONE, flags, -1, 0L) ==
	    (long)mapping->shared)
		return mapping_make_private(mapping);
	mapping->shared = NULL;
	return false;
}

void mapping_destroy(struct mapping *mapping)
{
	if (mapping->shared)
		munmap(mapping->shared, mapping->size);
	mapping_drop_extras(mapping);
	if (mapping->borrowed)
		munmap(mapping->borrowed, mapping->borrowed_size);
	if (mapping->spare)
		munmap(mapping->spare, mapping->size);
	*mapping = (struct mapping){ 0 };
}
