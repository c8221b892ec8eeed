#include "daemon/store/segment.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/core/host.h"
#include "daemon/store/memfd.h"

int segment_create(struct segment *segment, const char *cache)
{
	const int fd = memfd_make("slabd", cache, segment->geometry.size);

	if (fd < 0)
		return fd;
	segment->fd = fd;
	return segment_open(segment);
}

int segment_open(struct segment *segment)
{
	if (memfd_size(segment->fd) != segment->geometry.size)
		return fail(EPROTO, "its memory does not have the size that its ledger gives");
	segment->bookkeeping = memfd_map(segment->fd, segment->geometry.at[ARRAY_PROTOTYPE]);
	return segment->bookkeeping ? 0 : fail_host("cannot map a cache's bookkeeping");
}

void segment_close(struct segment *segment)
{
	if (segment->bookkeeping)
		munmap(segment->bookkeeping, segment->geometry.at[ARRAY_PROTOTYPE]);
	if (segment->records)
		munmap(segment->records, segment->records_size);
	close_fd(&segment->fd);
}

int segment_map_records(struct segment *segment, uint32_t objects)
{
	const uint64_t size = array_size_up_to(&segment->geometry, ARRAY_RECORDS, objects);
	void *records = memfd_map_range(segment->fd, segment->geometry.at[ARRAY_RECORDS], size);

	if (!records)
		return fail_host("cannot map the records of its clones");
	if (segment->records)
		munmap(segment->records, segment->records_size);
	segment->records = records;
	segment->records_size = size;
	return 0;
}

uint64_t segment_resident_bytes(const struct segment *segment)
{
	struct stat status;

	return fstat(segment->fd, &status) < 0 ? 0 : status.st_blocks * UINT64_C(512);
}

int segment_watch(const struct segment *segment, int inotify_fd)
{
	int watch = inotify_add_watch(inotify_fd, fd_path(segment->fd).text, IN_CLOSE_WRITE);

	if (watch < 0 && errno == ENOSPC)
		return fail(ENOMEM,
			    "the daemon is out of inotify watches (fs.inotify.max_user_watches)");
	return watch < 0 ? fail_host("cannot watch the cache's memory") : watch;
}

static int range_allocate(const struct segment *segment, uint64_t from, uint64_t to)
{
	return memfd_allocate(segment->fd, from, to) < 0 ? fail_host("allocating its pages failed")
							 : 0;
}

static int range_punch(const struct segment *segment, uint64_t from, uint64_t to)
{
	while (from < to && fallocate(segment->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				      (off_t)from, (off_t)(to - from)) < 0)
		if (errno != EINTR)
			return fail_host("cannot give memory back");
	return 0;
}

static uint64_t slab_offset_in(const struct geometry *geometry, enum array array, uint32_t slab)
{
	return geometry->at[array] + array_size_up_to(geometry, array, slab_start(geometry, slab));
}

int segment_populate_words(const struct segment *segment, uint32_t first_slab, uint32_t end_slab)
{
	return range_allocate(segment, slab_offset_in(&segment->geometry, ARRAY_WORDS, first_slab),
			      slab_offset_in(&segment->geometry, ARRAY_WORDS, end_slab));
}

int segment_populate_objects(const struct segment *segment, struct extent extent)
{
	const uint64_t from = segment->geometry.at[ARRAY_OBJECTS] + extent.offset;

	return range_allocate(segment, from, from + extent.size);
}

int segment_punch_objects(const struct segment *segment, struct extent extent)
{
	const uint64_t from = segment->geometry.at[ARRAY_OBJECTS] + extent.offset;

	return range_punch(segment, from, from + extent.size);
}

int segment_punch_arrays(const struct segment *segment, uint32_t first_slab, uint32_t end_slab)
{
	const struct geometry *geometry = &segment->geometry;
	const uint64_t page = page_size();

	/* A page that a neighbouring slab shares must stay. */
	if (range_punch(segment,
			round_up(slab_offset_in(geometry, ARRAY_HINT_LEAVES, first_slab), page),
			round_down(slab_offset_in(geometry, ARRAY_HINT_LEAVES, end_slab) -
					   sizeof(atomic_word),
				   page)) < 0)
		return host_error();
	for_each_object_array(array) {
		const uint64_t end = slab_offset_in(geometry, array, end_slab);
		const int r = range_punch(
			segment, round_up(slab_offset_in(geometry, array, first_slab), page),
			end_slab == geometry->slabs ? round_up(end, page) : round_down(end, page));

		if (r < 0)
			return r;
	}
	return range_punch(
		segment, round_up(slab_offset_in(geometry, ARRAY_RECORDS, first_slab), page),
		end_slab == geometry->slabs
			? geometry->size
			: round_down(geometry->at[ARRAY_RECORDS] +
					     array_size_up_to(
						     geometry, ARRAY_RECORDS,
						     round_down(slab_start(geometry, end_slab),
								RECORDS_A_ROW)),
				     page));
}

int segment_punch_magazines(const struct segment *segment, uint32_t first, uint32_t end)
{
	const struct geometry *geometry = &segment->geometry;
	const uint64_t at = geometry->at[ARRAY_MAGAZINES];

	return range_punch(segment, at + array_size_up_to(geometry, ARRAY_MAGAZINES, first),
			   at + array_size_up_to(geometry, ARRAY_MAGAZINES, end));
}

/* The header stays, to tell those still attached what happened. */
int segment_punch_everything(const struct segment *segment)
{
	return range_punch(segment, page_size(), segment->geometry.size);
}

/* Through a mapping, because a write could be given a huge page. */
int segment_copy_prototype(const struct segment *segment, int from_fd, uint64_t from)
{
	const uint64_t at = segment->geometry.at[ARRAY_PROTOTYPE];
	const uint64_t size = segment->geometry.prototype_size;
	int r = range_allocate(segment, at, at + size);
	char *bytes;

	if (r < 0 || !size)
		return r;
	bytes = memfd_map_range(segment->fd, at, size);
	if (!bytes)
		return fail_host("mapping it failed");
	r = memfd_read(from_fd, from, bytes, size);
	munmap(bytes, size);
	return r;
}
