#include "proto/shm/cache/word.h"
#include "tests/support/support.h"

void check_contains(const char *text, const char *part, const char *file, int line)
{
	if (text && strstr(text, part))
		return;
	print_error("\"%s\" is not in \"%s\"\n", part, text);
	_fail(file, line);
}

void check_result(int result, int expected, const char *words, const char *file, int line)
{
	if (result != expected) {
		print_error("%d, not %d; the last error: %s\n", result, expected,
			    slabd_last_error());
		_fail(file, line);
	}
	if (words)
		check_contains(slabd_last_error(), words, file, line);
}

uint64_t random_next(uint64_t *state)
{
	*state += UINT64_C(0x100000001);
	return generation_scatter(*state);
}

uint64_t test_seed(void)
{
	const char *seed = getenv("SEED");

	return seed ? strtoull(seed, NULL, 10) : 1;
}
