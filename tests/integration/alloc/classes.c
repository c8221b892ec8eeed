/* Objects of many sizes in one cache. */
#include <math.h>

#include "tests/support/queues.h"

static struct slabd_object object;

static struct slabd_object acquire_size(slabd_cache *cache, size_t size)
{
	struct slabd_object taken;

	OK(slabd_acquire_size(cache, size, &taken));
	assert_int_equal(taken.size, size);
	return taken;
}

static void every_size_gets_aligned_bytes_of_its_own_and_wastes_under_a_quarter(void **state)
{
	static struct slabd_object objects[600];

	for (size_t align = 0; align <= 4096; align += 4096) {
		slabd_cache *cache =
			CREATE("c", .object_size = 3000000, .min_object_size = 1, .align = align);
		size_t count = 0;

		for (size_t size = 1; size <= 3000000; size += 1 + size / 23, count++) {
			objects[count] = acquire_size(cache, size);
			assert_int_equal((uintptr_t)objects[count].data % (align ?: 16), 0);
			memset(objects[count].data, (int)count, size);
			FAILS(slabd_offer(cache, objects[count].handle,
					  size + size / 4 + (align ?: 16), SLABD_ANYONE),
			      EINVAL, "length");
		}
		assert_int_equal(acquire(cache).size, 3000000);
		for (size_t i = 0; i < count; i++) {
			const unsigned char *bytes = objects[i].data;

			assert_int_equal(bytes[0] + bytes[objects[i].size - 1], 2 * (i % 256));
		}
		assert_sound("c");
		cache_close(cache);
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

static void a_thousand_packets_take_little_more_than_their_bytes(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = 2 * MIB, .min_object_size = 64);
	uint64_t seed = test_seed();
	double bytes = 0;

	assert_in_range(resident_bytes("c"), 0, 64 * KIB);
	for (int i = 0; i < 1000; i++) {
		const size_t size =
			(size_t)(100 * pow(2 * MIB / 100.0,
					   (double)(random_next(&seed) % 10000) / 10000));

		memset(acquire_size(cache, size).data, 1, size);
		bytes += (double)size;
	}
	OK(slabd_call(fixture.link, "io.slabd.Grow", "{\"name\":\"c\",\"objects\":1}", NULL));
	print_message("%.2fx their bytes,", (double)resident_bytes("c") / bytes);
	assert_true((double)resident_bytes("c") <= 1.75 * bytes);
	OK(slabd_cache_shrink(fixture.link, "c"));
	print_message(" and %.2fx after a shrink\n", (double)resident_bytes("c") / bytes);
	assert_true((double)resident_bytes("c") <= 1.25 * bytes);
}

static void the_widest_usual_cache_attaches_within_96_gib(void **state)
{
	skip_if(SANITIZED, "sanitizer");
	shell(0,
	      "slabctl create c --min-size 64 --size 256M && ulimit -v $((96 << 20)) && echo text | slabctl put c");
}

static void at_the_limit_free_slabs_change_class_at_once(void **state)
{
	static struct slabd_object objects[4 * MIB / 64];
	slabd_cache *cache =
		CREATE("c", .object_size = MIB, .min_object_size = 64, .limit_bytes = 4 * MIB);

	for (size_t turn = 0; turn < 6; turn++) {
		const size_t size = (size_t[]){ 64, MIB, 1024 }[turn % 3];

		for (size_t i = 0; i < 4 * MIB / size; i++)
			objects[i] = acquire_size(cache, size);
		FAILS(slabd_acquire_size(cache, size, &object), ENOSPC, "limit of 4194304 bytes");
		FAILS(slabd_acquire_size_wait(cache, 300, 0, &object), ENOSPC, "limit");
		FAILS(slabd_acquire_size_wait(cache, 300, 5, &object), ETIMEDOUT, "limit");
		assert_in_range(resident_bytes("c"), 4 * MIB, 5 * MIB);
		OK(slabd_release_bulk(cache, objects, 4 * MIB / size));
	}
	FAILS(slabd_acquire_bulk(cache, objects, 5), ENOSPC, "limit");
	OK(slabd_acquire_bulk(cache, objects, 4));
	assert_sound("c");
}

static void wait_for_the_largest(void *cache)
{
	peer_of(cache);
	tell(parent, 0);
	REQUIRE(slabd_acquire_wait(cache, -1, &object) == 0);
}

static void a_release_in_one_class_ends_a_wait_in_another(void **state)
{
	slabd_cache *cache =
		CREATE("c", .object_size = MIB, .min_object_size = 64, .limit_bytes = MIB);
	const slabd_handle small = acquire_size(cache, 100).handle;
	const struct child waiter = spawn(wait_for_the_largest, cache);

	hear(waiter);
	wait_until_asleep(waiter);
	OK(slabd_release(cache, small));
	child_join(waiter);
}

static void hand_offs_and_queues_carry_any_size(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .min_object_size = 64),
		    *other = cache_open("c");
	slabd_queue *queues[] = { QUEUE(cache, "work", .max_deliveries = 2),
				  QUEUE(cache, "all", BROADCAST) };
	slabd_queue *ends[] = { queue_open(other, "work"), subscriber(other, "all", 0, 0) };
	struct slabd_message message;
	slabd_handle found;

	for (size_t size = 10; size <= MIB; size *= 7) {
		for (int way = 0; way < 4; way++) {
			object = acquire_size(cache, size);
			memset(object.data, way + 1, size);
			OK(way < 2    ? slabd_send(queues[way], object.handle, size, 0)
			   : way == 2 ? slabd_offer(cache, object.handle, size, SLABD_ANYONE)
				      : slabd_publish(cache, object.handle, size, 0));
			OK(way < 2 ? slabd_receive(ends[way], 0, &message)
				   : (way == 2 ? slabd_claim : slabd_borrow)(other, object.handle,
									     &message.object));
			assert_int_equal(message.object.size, size);
			assert_int_equal(((char *)message.object.data)[size - 1], way + 1);
			OK(slabd_handle_of(other, (char *)message.object.data + size / 2, &found));
			assert_int_equal(found, message.object.handle);
			FAILS(slabd_handle_of(cache, object.data, &found), ESTALE,
			      "holds or borrows");
			FAILS(slabd_handle_of(cache, message.object.data, &found), EINVAL,
			      "not in this attachment");
			OK(slabd_release(other, message.object.handle));
			slabd_revoke(cache, object.handle);
		}
	}
	assert_int_equal(count_of("c", "active_objects"), 0);
}

static void debug_options_guard_from_the_size_that_was_asked_for(void **state)
{
	for (size_t smallest = 0; smallest <= 64; smallest += 64) {
		slabd_cache *cache = CREATE("c", .object_size = 4096, .min_object_size = smallest,
					    .flags = SLABD_CACHE_RED_ZONE | SLABD_CACHE_POISON |
						     SLABD_CACHE_ZERO);

		for (size_t size = 900; size < 904; size++) {
			object = acquire_size(cache, size);
			assert_int_equal(((char *)object.data)[size - 1], 0);
			memset(object.data, 1, size);
			OK(slabd_offer(cache, object.handle, size, SLABD_ANYONE));
			OK(slabd_claim(cache, object.handle, &object));
			OK(slabd_release(cache, object.handle));
		}
		object = acquire_size(cache, 900);
		((char *)object.data)[900] = 1;
		FAILS(slabd_release(cache, object.handle), EUCLEAN, "overrun at offset 900");
		((char *)object.data)[5] = 1;
		FAILS(slabd_cache_verify(cache), EUCLEAN, "write after release at offset 5");
		OK(slabd_cache_destroy(fixture.link, "c"));
	}
}

#define REFUSED(words, ...)                                                                     \
	FAILS(slabd_cache_create(fixture.link, "bad", OPTIONS_OF(__VA_ARGS__), &cache), EINVAL, \
	      words)

static void bad_sizes_and_options_are_refused_with_the_cause(void **state)
{
	slabd_cache *cache;

	REFUSED("min_object_size (200) is above object_size (100)", .object_size = 100,
		.min_object_size = 200);
	REFUSED("below one object", .object_size = 100, .min_object_size = 10, .limit_bytes = 99);
	REFUSED("give limit_bytes instead", .object_size = 100, .min_object_size = 10, .limit = 5);
	REFUSED("a reserve counts objects of one size", .object_size = 100, .min_object_size = 10,
		.reserve = 5);
	REFUSED("a prewarm counts", .object_size = 100, .min_object_size = 10, .prewarm = 5);
	REFUSED("a prototype is for", .object_size = 100, .min_object_size = 10, .prototype = "a",
		.prototype_size = 1);
	REFUSED("more than limit_bytes", .object_size = 100, .limit = 5, .limit_bytes = 499);
	REFUSED("limit_bytes must be", .object_size = 100, .min_object_size = 10,
		.limit_bytes = 2 * TIB + 1);
	REFUSED("the limit can be", .object_size = 64, .limit_bytes = TIB);
	acquire_size(CREATE("vast", .object_size = 16 * GIB, .min_object_size = 1,
			    .limit_bytes = SANITIZED ? 0 : 2 * TIB),
		     1);
	assert_gives_out(
		CREATE("one", .object_size = 4097, .min_object_size = 10, .limit_bytes = 4097), 1);
	assert_gives_out(CREATE("plain", .object_size = 128, .limit_bytes = 1000), 7);

	cache = CREATE("c", .object_size = 100, .min_object_size = 10);
	FAILS(slabd_acquire_size(cache, 0, &object), EINVAL, "size of 0");
	FAILS(slabd_acquire_size(cache, 101, &object), EMSGSIZE, "above the object_size");
	assert_contains(shell(1, "slabctl set c --reserve 1"), "size classes");
}

static void slabctl_and_the_config_file_know_size_classes(void **state)
{
	configure("[cache c]\nsize = 8 MiB\nMin_Size = 100\nlimit-bytes = 64M");
	shell(0,
	      "head -c 5000 /dev/urandom >$TEST_DIRECTORY/a; cd $TEST_DIRECTORY; slabctl get c $(slabctl put c a) | cmp - a && "
	      "echo line | slabctl send c q && [[ $(slabctl receive c q) == line ]]");
	assert_contains(shell(0, "slabctl show c | tr -s ' '"),
			"\n5 KiB 1 13 13 68 KiB 1 5 KiB 63 KiB\n");
	assert_in_range(resident_bytes("c"), 0, MIB);
	assert_contains(shell(1, "head -c 9M /dev/zero | slabctl put c"), "holds 8388608");
	assert_contains(shell(0, "slabctl list"), " 64 MiB ");
	assert_contains(shell(1, "sed -i s/64M/128M/ $TEST_DIRECTORY/*.conf && slabctl reload"),
			"exists with limit_bytes");
}

static void a_caches_options_can_make_another(void **state)
{
	struct slabd_cache_options options = { sizeof(options) };

	OK(slabd_cache_get_options(
		CREATE("c", .object_size = MIB, .min_object_size = 64, .limit_bytes = MIB),
		&options));
	options.limit_bytes *= 2;
	assert_gives_out(cache_create("double", &options), 2);
}

static void a_refusal_names_no_reap_if_that_is_the_cause(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .min_object_size = 64,
				    .limit_bytes = MIB, .flags = SLABD_CACHE_NO_REAP);

	OK(slabd_release(cache, acquire_size(cache, 100).handle));
	FAILS(slabd_acquire(cache, &object), ENOSPC, "no-reap");
}

static int compare_addresses(const void *a, const void *b)
{
	const char *first = ((const struct slabd_object *)a)->data,
		   *second = ((const struct slabd_object *)b)->data;

	return (first > second) - (first < second);
}

/* Keeps only as many as it takes to leave no gap of that size between them. */
static size_t thin_out(slabd_cache *cache, struct slabd_object *held, size_t count, size_t gap)
{
	size_t kept = 1;

	qsort(held, count, sizeof(*held), compare_addresses);
	for (size_t i = 1; i < count; i++) {
		const char *end = (char *)held[kept - 1].data + held[kept - 1].size;

		if (i == count - 1 || (char *)held[i + 1].data >= end + gap)
			held[kept++] = held[i];
		else
			OK(slabd_release(cache, held[i].handle));
	}
	return kept;
}

static void scattered_slabs_are_not_mistaken_for_the_limit(void **state)
{
	const size_t sizes[] = { 64 * KIB, 256 * KIB, MIB, 2 * MIB, 4 * MIB, 8 * MIB, 40 * MIB };
	slabd_cache *cache = CREATE("c", .object_size = 64 * MIB, .min_object_size = 64,
				    .limit_bytes = 64 * MIB);
	static struct slabd_object held[2000];
	size_t count = 0;

	for (size_t i = 0; i + 1 < ARRAY_SIZE(sizes); i++) {
		while (slabd_acquire_size(cache, sizes[i], &held[count]) == 0)
			count++;
		count = thin_out(cache, held, count, sizes[i + 1]);
	}
	FAILS(slabd_acquire_size(cache, 40 * MIB, &object), ENOMEM, "no gap");
	EVENTUALLY(slabd_acquire_size_wait(cache, 40 * MIB, 0, &object) == -ENOMEM);
	OK(slabd_release_bulk(cache, held, count));
	acquire_size(cache, 40 * MIB);
}

static void the_protocol_acquires_by_size(void **state)
{
	slabd_cache *cache = CREATE("c", .object_size = MIB, .min_object_size = 64);
	const slabd_peer peer = peer_of(cache);
	char parameters[128], *text;
	json_t *reply;

	acquire(cache);
	OK(slabd_cache_range(cache, &object.data, &object.size));
	snprintf(parameters, sizeof(parameters),
		 "{\"name\":\"c\",\"size\":3000,\"peer\":\"%016lx\"}", (unsigned long)peer);
	OK(slabd_call(fixture.link, "io.slabd.Acquire", parameters, &text));
	reply = json_loads(text, 0, NULL);
	OK(slabd_handle_of(cache,
			   (char *)cache_view(cache)->header -
				   cache_view(cache)->geometry.at[ARRAY_HEADER] +
				   field_integer(reply, "offset"),
			   &object.handle));
	assert_int_equal(object.handle, field_id(reply, "handle"));
	assert_int_equal(count_of("c", "used_bytes"), MIB + 3072);
	json_decref(reply);
	free(text);
}

static void the_ffmpeg_example_releases_with_the_last_reference(void **state)
{
	assert_string_equal(
		shell(0, "avbuffer"),
		"three packets: 3 in use\none still referred to: 1 in use\nnone: 0 in use\n");
}

/* A client can take the first object before the daemon has worked out a mark for its class. */
static void a_class_that_has_no_slab_has_no_mark(void **state)
{
	const struct view *view =
		cache_view(CREATE("c", .object_size = MIB, .min_object_size = 64));

	for (uint32_t class = 0; class < view->geometry.classes; class ++)
		assert_int_equal(view->header->grow_marks[class], NO_GROW_MARK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_gets_aligned_bytes_of_its_own_and_wastes_under_a_quarter),
		TEST(a_thousand_packets_take_little_more_than_their_bytes),
		TEST(the_widest_usual_cache_attaches_within_96_gib),
		TEST(at_the_limit_free_slabs_change_class_at_once),
		TEST(a_release_in_one_class_ends_a_wait_in_another),
		TEST(hand_offs_and_queues_carry_any_size),
		TEST(debug_options_guard_from_the_size_that_was_asked_for),
		TEST(bad_sizes_and_options_are_refused_with_the_cause),
		TEST(slabctl_and_the_config_file_know_size_classes),
		TEST(a_caches_options_can_make_another),
		TEST(a_refusal_names_no_reap_if_that_is_the_cause),
		TEST(scattered_slabs_are_not_mistaken_for_the_limit),
		TEST(the_protocol_acquires_by_size),
		TEST(the_ffmpeg_example_releases_with_the_last_reference),
		TEST(a_class_that_has_no_slab_has_no_mark),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
