/* A worker's time limit. The kernel sends the signal, so it also ends one that is stopped. */
#include "native.h"

#include <signal.h>
#include <time.h>

/* Takes nanoseconds, or 0 to cancel. */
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
