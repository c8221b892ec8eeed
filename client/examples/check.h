/* The examples' whole policy on errors: go on after a signal; otherwise say why, and stop. */
#pragma once

#include <err.h>
#include <errno.h>
#include <slabd.h>

static inline int check_result(int result)
{
	if (result < 0)
		errx(1, "%s", slabd_last_error());
	return result;
}

/* A signal handler ends a wait with -EINTR, even if it was installed with SA_RESTART. */
#define uninterrupted(call)                          \
	({                                           \
		int outcome;                         \
		while ((outcome = (call)) == -EINTR) \
			;                            \
		outcome;                             \
	})
#define check(call) check_result(uninterrupted(call))

static inline int is_not_the_end(int result)
{
	return result != -EPIPE && check_result(result) >= 0;
}

/* The same, but the end of a stream is no error. Gives whether the call succeeded. */
#define goes_on(call) is_not_the_end(uninterrupted(call))
