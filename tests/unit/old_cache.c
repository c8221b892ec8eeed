/* What a migration takes from today's code must stay as the releases had it. */
#include "daemon/migrate/old_cache.h"
#include "tests/support/support.h"

/* The numbers are those of 0.1.0 and 0.2.0, with pages of 4 KiB. They must never change. */
static void caches_of_one_size_are_found_where_they_were_stored(void **state)
{
	/* clang-format off */
	static const struct {
		struct options options;
		const char *offsets;
	} known[] = {
		{ { .object_size = 1, .align = 1, .limit = 16777216, .max_readers = 16 },
		  "1 1000 c | 20f000 820f000 1020f000 1820f000 1820f000 | 9820f000 98400000 99400000" },
		{ { .object_size = 64, .align = 64, .limit = 8, .max_readers = 16 },
		  "40 10000 a | 6000 7000 8000 9000 9000 | a000 200000 201000" },
		{ { .object_size = 100, .align = 256, .limit = 9, .max_readers = 3, .prototype_size = 4, .red_zone = 1 },
		  "100 10000 8 | 6000 7000 8000 9000 a000 | b000 200000 201000" },
		{ { .object_size = 256, .align = 64, .limit = 16777216, .max_readers = 16 },
		  "100 10000 8 | 21e000 821e000 1021e000 1821e000 1821e000 | 9821e000 98400000 198400000" },
		{ { .object_size = 2048, .align = 64, .limit = 100000, .max_readers = 1 },
		  "840 11000 5 | a000 ce000 192000 256000 256000 | 31a000 400000 d385000" },
		{ { .object_size = 4096, .align = 64, .limit = 1048576, .max_readers = 16 },
		  "1040 11000 4 | 36000 836000 1036000 1836000 1836000 | 9836000 9a00000 119a00000" },
		{ { .object_size = 4096, .align = 4096, .limit = 4097, .max_readers = 1024 },
		  "1000 10000 4 | 6000 f000 18000 21000 21000 | 2023000 2200000 3201000" },
		{ { .object_size = 65536, .align = 64, .limit = 3, .max_readers = 16, .prototype_size = 65536 },
		  "10000 10000 0 | 6000 7000 8000 9000 9000 | a000 200000 230000" },
		{ { .object_size = 3110400, .align = 64, .limit = 8, .max_readers = 2, .red_zone = 1 },
		  "2f7640 2f8000 0 | 6000 7000 8000 9000 a000 | b000 200000 19c0000" },
		{ { .object_size = 17179869184, .align = 2097152, .limit = 16, .max_readers = 16 },
		  "400000000 400000000 0 | 6000 7000 8000 9000 9000 | a000 200000 4000200000" },
	};
	/* clang-format on */

	skip_if(page_size() != 4 * KIB, "page-size");
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		struct geometry g;
		char offsets[256];

		OK(geometry_compute(&g, &known[i].options));
		old_geometry_lay_out(&g);
		snprintf(offsets, sizeof(offsets), "%lx %lx %x | %lx %lx %lx %lx %lx | %lx %lx %lx",
			 g.stride, g.slab_size, g.slab_shift, g.at[ARRAY_WORDS],
			 g.at[ARRAY_LENGTHS], g.at[ARRAY_FIRST_SEEN], g.at[ARRAY_DEBUG_RECORDS],
			 g.at[ARRAY_TICKETS], g.at[ARRAY_PROTOTYPE], g.at[ARRAY_OBJECTS], g.size);
		assert_string_equal(offsets, known[i].offsets);
	}
}

/* Live caches have these, so they must never change. */
static void caches_with_size_classes_are_found_where_they_were_stored(void **state)
{
	/* clang-format off */
	static const struct {
		struct options options;
		const char *offsets;
	} known[] = {
		{ { .min_object_size = 64, .object_size = 268435456, .align = 64, .limit_bytes = 4294967296, .max_readers = 16 },
		  "84 fe8ffdf74678a740 | 8 40000 | 14f1000 614f1000 | 261600000 661600000" },
		{ { .min_object_size = 1, .object_size = 1500, .align = 1, .limit_bytes = 65536, .max_readers = 1, .red_zone = 1 },
		  "22 282bffba4e5102fc | 8 10 | 6000 ee000 | 200000 240000" },
		{ { .min_object_size = 5000, .object_size = 3110400, .align = 4096, .limit_bytes = 100000000, .max_readers = 1024 },
		  "33 2a5e8b8532256600 | 8 5f5 | 1c000 90d000 | bf400000 d717c000" },
	};
	/* clang-format on */

	skip_if(page_size() != 4 * KIB, "page-size");
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		struct geometry g;
		uint64_t digest = 0;
		char offsets[256];

		OK(geometry_compute(&g, &known[i].options));
		old_geometry_lay_out(&g);
		for (uint32_t number = 0; number < g.classes; number++) {
			const struct size_class class = size_class_of(&g, number);

			digest = ((digest * 31 + class.size) * 31 + class.stride) * 31 +
				 class.slab_size;
		}
		snprintf(offsets, sizeof(offsets), "%u %lx | %x %x | %lx %lx | %lx %lx", g.classes,
			 digest, g.slab_shift, g.slabs, g.at[ARRAY_WORDS], g.at[ARRAY_TICKETS],
			 g.at[ARRAY_OBJECTS], g.size);
		assert_string_equal(offsets, known[i].offsets);
	}
}

/* A ledger stores options by position, and 0.2.0 stored these. */
static void stored_options_keep_their_order(void **state)
{
	char names[512] = "";

	for_each_option(spec)
		snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s ", spec->field);
	assert_ptr_equal(
		strstr(names,
		       "object_size align prewarm reserve limit prototype_size max_readers "
		       "offer_timeout_ms owner group mode zero no_reap poison red_zone track min_object_size limit_bytes temporary "),
		names);
}

static void only_the_names_of_format_1_give_an_id(void **state)
{
	int role = 0;

	assert_int_equal(old_name_parse("memory-00000000000000af", &role), 0xaf);
	assert_int_equal(role, 1);
	assert_int_equal(old_name_parse("ledger-1", &role), 0);
	assert_int_equal(old_name_parse("queue-0000000000000001", &role), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(caches_of_one_size_are_found_where_they_were_stored),
		cmocka_unit_test(caches_with_size_classes_are_found_where_they_were_stored),
		cmocka_unit_test(stored_options_keep_their_order),
		cmocka_unit_test(only_the_names_of_format_1_give_an_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
