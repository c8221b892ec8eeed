/* Any bytes at all, as what a client sends. */
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	harness_init();
	converse(data, size);
	harness_verify();
	harness_reset();
	return 0;
}
