#include "daemon/store/memfd.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/core/host.h"
#include "proto/options/options.h"

/*
 * The last descriptors are kept for connections, so that a full daemon can still be asked to
 * destroy a cache.
 */
#define DESCRIPTORS_FOR_CLIENTS 16
/* Without F_SEAL_SEAL, a client could add the seal that forbids punching. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int descriptor_leaves_room(int fd)
{
	if (fd < getdtablesize() - DESCRIPTORS_FOR_CLIENTS)
		return 0;
	return fail(
		EMFILE,
		"the daemon has too few descriptors left; destroy a cache or a queue, or raise its limit (LimitNOFILE=, ulimit -Hn)");
}

int memfd_make(const char *kind, const char *name, uint64_t size)
{
	char label[NAME_SIZE + 16];
	AUTO_CLOSE int fd = -1;

	snprintf(label, sizeof(label), "%s:%s", kind, name);
	fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || fchmod(fd, 0600) < 0 || ftruncate(fd, (off_t)size) < 0 ||
	    fcntl(fd, F_ADD_SEALS, SEALS) < 0)
		return fail_host("cannot make a sparse file of %s for \"%s\"",
				 size_label(size).text, name);
	return descriptor_leaves_room(fd) ?: take_fd(&fd);
}

int memfd_reopen(int fd, int flags)
{
	const int reopened = open(fd_path(fd).text, flags | O_CLOEXEC | O_NONBLOCK);

	return reopened < 0 ? fail_host("cannot reopen the cache's memory") : reopened;
}

uint64_t memfd_size(int fd)
{
	struct stat status;

	return fstat(fd, &status) < 0 ? 0 : status.st_size;
}

void *memfd_map_range(int fd, uint64_t offset, uint64_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd,
			    (off_t)offset);

	if (memory == MAP_FAILED)
		return NULL;
	/* A core dump would fill every hole. */
	madvise(memory, size, MADV_DONTDUMP);
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

static int allocate_by_mapping(int fd, uint64_t from, uint64_t to)
{
	const uint64_t start = round_down(from, page_size());
	void *memory = memfd_map_range(fd, start, to - start);
	int r, error;

	if (!memory)
		return -1;
	r = madvise(memory, to - start, MADV_POPULATE_WRITE);
	error = errno == EFAULT ? ENOMEM : errno;
	munmap(memory, to - start);
	errno = error;
	return r;
}

/*
 * Where the host gives shared memory huge pages, which st_blksize tells, fallocate() would take
 * 2 MiB for each small range. Only a mapping can decline them.
 */
int memfd_allocate(int fd, uint64_t from, uint64_t to)
{
	struct stat status;
	int r;

	if (from >= to)
		return 0;
	if (fstat(fd, &status) == 0 && (uint64_t)status.st_blksize > page_size())
		return allocate_by_mapping(fd, from, to);
	do
		r = fallocate(fd, 0, (off_t)from, (off_t)(to - from));
	while (r < 0 && errno == EINTR);
	return r;
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

int memfd_read(int fd, uint64_t offset, void *ret, uint64_t size)
{
	for (uint64_t done = 0; done < size;) {
		const ssize_t got =
			pread(fd, (char *)ret + done, size - done, (off_t)(offset + done));

		if (got <= 0)
			return got ? fail_host("reading a file failed")
				   : fail(EINVAL, "the file is shorter than it should be");
		done += got;
	}
	return 0;
}
