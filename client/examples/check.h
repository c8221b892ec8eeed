/* The examples' whole policy on errors: say why, and stop. */
#pragma once

#include <err.h>
#include <slabd.h>

static inline int check(int result)
{
	if (result < 0)
		errx(1, "%s", slabd_last_error());
	return result;
}
