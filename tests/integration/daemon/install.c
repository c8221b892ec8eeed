/* The project as it is installed and first tried. */
#include "tests/support/support.h"

static void only_versioned_slabd_symbols_are_exported(void **state)
{
	shell(0,
	      "declared=$(grep -oE '\\bslabd_[a-z_]+\\(' client/include/slabd.h | tr -d '(' | cat - <(printf '%%s\\n' slabd_flush_3 slabd_thread_offset_3) | sort -u); "
	      "diff <(echo \"$declared\") <(nm -D --defined-only $BUILD/libslabd.so | "
	      "  awk '$2 != \"A\" { print sub(/@@SLABD_.*/, \"\", $3) ? $3 : \"unversioned\" }' | sort) && "
	      "diff <(echo \"$declared\") <(nm -g --defined-only $BUILD/libslabd.a | awk 'NF == 3 { print $3 }' | sort)");
}

static void the_readmes_program_builds_against_an_installation(void **state)
{
	/* A sanitized library cannot be linked into a plain program. */
	skip_if(SANITIZED, "sanitizer");
	shell(0,
	      "MAKEFLAGS= make -s install BUILD=$BUILD DESTDIR=$TEST_DIRECTORY/root PREFIX=/opt/s && "
	      "tests/support/use-installation $TEST_DIRECTORY/root /opt/s");
}

static void the_system_unit_is_valid_and_hardened(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	shell(0,
	      "MAKEFLAGS= make -s install BUILD=$BUILD PREFIX=$TEST_DIRECTORY/usr DESTDIR=/. && cd $TEST_DIRECTORY/usr/lib/systemd/system && "
	      "grep -x User=slabd slabd.service && "
	      "systemd-analyze verify --man=no ./slabd.service && systemd-analyze security --offline=true --threshold=15 ./slabd.service");
}

static void the_demo_runs_to_its_end(void **state)
{
	const char *output = shell(0, "client/examples/demo.sh $BUILD");

	assert_contains(output, "599 of 600 jobs were done");
	assert_contains(output, "  job 42\n");
	assert_contains(output, "sent 1 message again");
	assert_contains(output, "they are back");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_versioned_slabd_symbols_are_exported),
		TEST(the_readmes_program_builds_against_an_installation),
		TEST(the_system_unit_is_valid_and_hardened),
		TEST(the_demo_runs_to_its_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
