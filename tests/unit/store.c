/* The daemon's count of what the service manager can keep, which needs no descriptors to test. */
#include "daemon/systemd/store.h"
#include "tests/support/support.h"

static void every_pair_has_a_name_of_its_own_and_nothing_else_parses(void **state)
{
	static const char *const foreign[] = { "",
					       "l",
					       "l0",
					       "l10",
					       "x1",
					       "l1234",
					       "m1 ",
					       "varlink",
					       "stored",
					       "ledger-1",
					       "queue-0000000000000001" };
	struct stored_key key;

	for (uint64_t pair = 1; pair < PAIRS; pair++) {
		const int role = pair % ROLES;
		const enum kept_kind kind = pair % 3 ? KEPT_CACHE : KEPT_QUEUE;

		assert_true(stored_name_parse(
			stored_name_make(
				(struct stored_key){ .kind = kind, .role = role, .pair = pair })
				.text,
			&key));
		assert_true(key.kind == kind && key.role == role && key.pair == pair);
	}
	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
		assert_false(stored_name_parse(foreign[i], &key));
}

/* Reserves pairs until one is refused, starts a program with their names, and returns how many. */
static uint32_t fill_and_start_a_program(const char *other_names)
{
	static char names[256 * KIB];
	char *end = stpcpy(names, other_names);
	uint32_t count = 0, pair;

	for (; store_reserve(&pair) == 0; count++)
		for (int role = 0; role < ROLES; role++)
			end += sprintf(
				end, ":%s",
				stored_name_make((struct stored_key){ .role = role, .pair = pair })
					.text);
	setenv("LISTEN_FDNAMES", names, true);
	assert_int_equal(system("true"), 0);
	unsetenv("LISTEN_FDNAMES");
	for (pair = 1; pair <= count; pair++)
		store_release(pair);
	return count;
}

static void the_next_daemon_can_always_be_started(void **state)
{
	static char unknown[100 * KIB];

	store_count_listener("varlink");
	assert_int_equal(fill_and_start_a_program("varlink"), 10000);
	assert_true(store_is_empty());

	memset(stpcpy(unknown, "varlink:"), 'x', sizeof(unknown) - sizeof("varlink:"));
	store_count(unknown + strlen("varlink:"), 1);
	assert_in_range(fill_and_start_a_program(unknown), 3000, 4000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_pair_has_a_name_of_its_own_and_nothing_else_parses),
		cmocka_unit_test(the_next_daemon_can_always_be_started),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
