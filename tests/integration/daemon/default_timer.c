#include "tests/support/support.h"

static void idle_slabs_go_at_the_second_tick_of_30_seconds(void **state)
{
	int64_t started, waited;

	daemon_stop();
	started = now_ms();
	daemon_start("", "");
	CREATE("idle", .object_size = MIB, .prewarm = 32);
	assert_true(resident_bytes("idle") >= (int64_t)(32 * MIB));

	while (resident_bytes("idle") >= (int64_t)MIB && now_ms() - started < 85000)
		usleep(100000);
	waited = now_ms() - started;
	assert_in_range(waited, 60000, 84999);
}

int main(void)
{
	const struct CMUnitTest tests[] = { TEST(idle_slabs_go_at_the_second_tick_of_30_seconds) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
