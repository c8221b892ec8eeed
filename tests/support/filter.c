/* $TEST_FILTER picks a program's tests by name, with * and ?. cmocka has no variable for that. */
#include "tests/support/support.h"

static __attribute__((constructor)) void filter_tests(void)
{
	cmocka_set_test_filter(getenv("TEST_FILTER"));
}
