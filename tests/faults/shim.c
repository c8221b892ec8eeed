/* Fails the Nth allocation or system call. Linked into a test, and preloaded into the daemon. */
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "tests/faults/faults.h"

/* The wrappers below treat every argument as a register, so libc's prototypes must stay out. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
int raise(int number);
char *getenv(const char *name);
/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's names for the real allocator */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void __libc_free(void *memory);
/* NOLINTEND(bugprone-reserved-identifier) */

static struct faults own;
struct faults *faults = &own;

static bool fails(int error)
{
	if (faults->countdown <= 0 || --faults->countdown != 0)
		return false;
	if (faults->fatal)
		raise(9 /* SIGKILL */);
	errno = error;
	return true;
}

static bool allocation_fails(void)
{
	return !faults->spare_allocations && fails(ENOMEM);
}

static void *counted(void *memory)
{
	faults->allocations += memory != NULL;
	return memory;
}

void *malloc(size_t size)
{
	return allocation_fails() ? NULL : counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return allocation_fails() ? NULL : counted(__libc_calloc(count, size));
}

void *realloc(void *memory, size_t size)
{
	if (!memory)
		return malloc(size);
	return allocation_fails() ? NULL : __libc_realloc(memory, size);
}

void free(void *memory)
{
	faults->allocations -= memory != NULL;
	__libc_free(memory);
}

#define WRAP(type, name, error)                                                             \
	type name(long a, long b, long c, long d, long e, long f)                           \
	{                                                                                   \
		type (*real)(long, long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
                                                                                            \
		return fails(error) ? -1 : real(a, b, c, d, e, f);                          \
	}

/* F_GETSIG only reads a field of an open file, which cannot fail. */
#define GET_SIGNAL 11

int fcntl(long fd, long command, long argument)
{
	int (*real)(long, long, long) = dlsym(RTLD_NEXT, "fcntl");

	return (int)command != GET_SIGNAL && fails(ENOLCK) ? -1 : real(fd, command, argument);
}

WRAP(int, accept4, ENFILE)
WRAP(int, connect, ENOBUFS)
WRAP(int, epoll_create1, EMFILE)
WRAP(int, eventfd, EMFILE)
WRAP(int, fallocate, ENOSPC)
WRAP(int, fchmod, EIO)
WRAP(int, ftruncate, EIO)
WRAP(int, getsockopt, ENOBUFS)
WRAP(int, inotify_add_watch, ENOSPC)
WRAP(int, madvise, ENOMEM)
WRAP(int, memfd_create, EMFILE)
WRAP(long, mmap, ENOMEM)
WRAP(int, mprotect, ENOMEM)
WRAP(long, mremap, ENOMEM)
WRAP(int, munlock, ENOMEM)
WRAP(int, open, EMFILE)
WRAP(long, pread, EIO)
WRAP(long, pwrite, ENOSPC)
WRAP(long, recvmsg, ENOMEM)
WRAP(long, sendmsg, ENOBUFS)
WRAP(int, socket, EMFILE)
WRAP(int, timerfd_create, EMFILE)

/* The loop reads the clock between the steps of a scan, which makes those places to die too. */
int clock_gettime(long clock, long time)
{
	static int (*real)(long, long);

	if (!real)
		real = dlsym(RTLD_NEXT, "clock_gettime");
	if (faults->fatal)
		fails(0);
	return real(clock, time);
}

static __attribute__((constructor)) void map_controls(void)
{
	enum {
		READ_WRITE_FILE = 2,
		READ_WRITE_PAGES = 3,
		SHARED = 1
	};
	const char *path = getenv("FAULTS");
	int (*close_fd)(int) = dlsym(RTLD_NEXT, "close");
	int fd;

	if (!path)
		return;
	/* NOLINTNEXTLINE(clang-analyzer-unix.API): this is the wrapper above */
	fd = open((long)path, READ_WRITE_FILE, 0, 0, 0, 0);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	faults = (void *)mmap(0, sizeof(*faults), READ_WRITE_PAGES, SHARED, fd, 0);
	close_fd(fd);
}
