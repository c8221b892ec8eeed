/* System calls for a pool's processes. Python lacks them, or does when built for an old glibc. */
#include "native.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

static PyObject *descriptor_or_error(long fd)
{
	return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

PyObject *open_memory_file(PyObject *module, PyObject *unused)
{
	return descriptor_or_error(memfd_create("slabd-workers", MFD_CLOEXEC));
}

/* It is readable once the parent has ended. */
PyObject *open_parent(PyObject *module, PyObject *unused)
{
	return descriptor_or_error(syscall(SYS_pidfd_open, getppid(), 0));
}

/* Takes nanoseconds, or 0 to cancel. The kernel sends the signal, so it ends a stopped process. */
PyObject *kill_after(PyObject *module, PyObject *number)
{
	static timer_t timer;
	static pid_t owner;
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL };
	struct itimerspec when = { 0 };
	uint64_t ns;

	if (!to_uint64(number, &ns))
		return NULL;
	when.it_value = (struct timespec){ (time_t)(ns / 1000000000), (long)(ns % 1000000000) };
	if (owner != getpid() && timer_create(CLOCK_MONOTONIC, &event, &timer) < 0)
		return PyErr_SetFromErrno(PyExc_OSError);
	owner = getpid();
	return timer_settime(timer, 0, &when, NULL) < 0 ? PyErr_SetFromErrno(PyExc_OSError)
							: Py_NewRef(Py_None);
}
