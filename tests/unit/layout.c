#include <sys/mman.h>

#include "proto/shm/cache/hints.h"
#include "tests/support/support.h"

static struct geometry geometry_of(uint64_t object_size, uint64_t align, uint64_t limit)
{
	struct options options = { 0 };
	struct geometry geometry;

	option_set(&options, OPTION(object_size), object_size);
	option_set(&options, OPTION(align), align);
	option_set(&options, OPTION(limit), limit);
	assert_int_equal(options_complete(&options) ?: geometry_compute(&geometry, &options), 0);
	return geometry;
}

static void objects_are_aligned_apart_and_inside_their_slabs(void **state)
{
	uint64_t seed = test_seed();

	for (int round = 0; round < 20000; round++) {
		const uint64_t size = 1 + random_next(&seed) % (2U << random_next(&seed) % 24);
		const uint64_t align = UINT64_C(1) << random_next(&seed) % 22;
		const struct geometry geometry =
			geometry_of(size, align, 2 + random_next(&seed) % 99999);
		const uint32_t index = 1 + random_next(&seed) % (geometry.limit - 1);
		const uint32_t slab = index >> geometry.slab_shift;
		const uint64_t at = object_offset(&geometry, index);

		assert_true(geometry.at[ARRAY_TICKETS] +
				    geometry.limit * (geometry.max_readers * sizeof(uint64_t)) <=
			    geometry.at[ARRAY_PROTOTYPE]);
		assert_int_equal((geometry.at[ARRAY_OBJECTS] + at) % align, 0);
		assert_true(at >= object_offset(&geometry, index - 1) + size);
		assert_in_range(at, slab * geometry.slab_size,
				slab * geometry.slab_size +
					slab_shape(&geometry, 0, slab).slab_size - size);
		assert_true(at + size <= geometry.range_bytes);
		assert_int_equal(geometry.slab_size % page_size(), 0);
		assert_true(geometry.slab_size - (round_up(size, align) << geometry.slab_shift) <=
			    geometry.slab_size / 8);
	}
}

static void hints_come_back_lowest_first_until_their_objects_are_taken(void **state)
{
	static bool hinted[300001];
	const struct geometry geometry = geometry_of(8, 8, sizeof(hinted));
	void *memory = mmap(NULL, geometry.size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t seed = test_seed();
	struct view view;

	view_init(&view, &geometry, memory);
	view.header->slab_end = geometry.slabs;
	for (uint32_t slab = 0; slab < geometry.slabs; slab++)
		view.table[slab] = entry_make(0, slab_shape(&geometry, 0, slab).objects, 0);
	for (int round = 0; round < 3000; round++) {
		const uint32_t from =
			round % 3 ? 0
				  : round_down(random_next(&seed) % sizeof(hinted), LEAF_OBJECTS);
		struct leaf leaf;

		for (uint64_t left = random_next(&seed) % 3; left; left--) {
			const uint32_t index =
				random_next(&seed) % (round % 2 ? 200 : sizeof(hinted));

			hinted[index] = true;
			view.words[index] = word_make(1, FREE, CAUSE_NONE);
			hints_add(&view, index / LEAF_OBJECTS, leaf_bit(index));
		}
		leaf = hints_next(&view, 0, from);
		assert_int_equal(!leaf.bits, !memchr(hinted + from, true, sizeof(hinted) - from));
		if (!leaf.bits)
			continue;
		assert_ptr_equal(&hinted[leaf.first + __builtin_ctz(leaf.bits)],
				 memchr(hinted + from, true, sizeof(hinted) - from));
		hinted[leaf.first + __builtin_ctz(leaf.bits)] = false;
		view.words[leaf.first + __builtin_ctz(leaf.bits)] = word_make(2, HELD, 0);
		hints_correct(&view, leaf);
	}
	munmap(memory, geometry.size);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(objects_are_aligned_apart_and_inside_their_slabs),
		cmocka_unit_test(hints_come_back_lowest_first_until_their_objects_are_taken),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
