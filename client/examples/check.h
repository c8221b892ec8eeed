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
#define check(call)                                  \
	({                                           \
		int checked;                         \
		while ((checked = (call)) == -EINTR) \
			;                            \
		check_result(checked);               \
	})
