/* Clones, borrows that are sent, and envelopes. */
#include "tests/support/queues.h"

#define SIZE (64 * KIB)

static slabd_cache *cache;
static slabd_queue *queue, *all;
static struct slabd_message message;
static struct slabd_object object;

static void make(bool with_classes, uint32_t max_readers)
{
	if (with_classes) {
		queue_close(queue);
		queue_close(all);
		cache_close(cache);
		shell(0, "slabctl destroy --force c");
	}
	cache = CREATE_EITHER("c", with_classes, SIZE, 4, .max_readers = max_readers);
	queue = QUEUE(cache, "q", .depth = 2, .max_deliveries = 2);
	all = QUEUE(cache, "all", BROADCAST);
}

static struct slabd_message expect(slabd_queue *from, uint64_t number, const char *meta)
{
	OK(slabd_receive(from, PATIENCE_MS, &message));
	assert_int_equal(number_in(&message.object), number);
	assert_true(meta_is(&message, meta));
	return message;
}

static void assert_all_is_free(void)
{
	assert_sound("c");
	assert_int_equal(count_of("c", "active_objects"), 0);
	shell(0, "slabctl verify c");
}

static void an_object_is_freed_with_its_last_reference(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		struct slabd_object second, third, refused;
		slabd_handle found;

		make(with_classes, 3);
		object = numbered(cache, 7);
		second = clone_of(cache, &object);
		third = clone_of(cache, &second);
		assert_true(number_in(&third) == 7 && third.size == 8 && third.data != object.data);
		FAILS(slabd_clone(cache, object.handle, 1, &refused), EUSERS, "max_readers, 3");
		FAILS(slabd_clone(cache, object.handle, SIZE + 1, &refused), EINVAL, "a length of");
		FAILS(slabd_offer(cache, object.handle, 1, SLABD_ANYONE), ESTALE,
		      "has been cloned");
		FAILS(slabd_revoke(cache, object.handle), ESTALE, NULL);
		OK(slabd_handle_of(cache, object.data, &found));
		assert_int_equal(found, object.handle);
		OK(slabd_handle_of(cache, second.data, &found));
		assert_int_equal(found, second.handle);

		OK(slabd_release(cache, object.handle) ?: slabd_release(cache, third.handle));
		FAILS(slabd_release(cache, object.handle), ESTALE, NULL);
		FAILS(slabd_clone(cache, third.handle, 1, &refused), ESTALE, NULL);
		assert_int_equal(count_of("c", "active_objects"), 1);
		OK(slabd_release(cache, second.handle));
		assert_all_is_free();
	}
}

static void receive_and_wait(void *from)
{
	REQUIRE(slabd_receive(from, -1, &message) == 0);
	if (message.deliveries == 1)
		clone_of(cache, &message.object);
	tell(parent, 0);
	pause();
}

static void receive_and_die(slabd_queue *from)
{
	const struct child child = spawn(receive_and_wait, from);

	hear(child);
	child_kill(child);
}

static void a_borrow_is_leased_comes_again_and_fails_like_an_object(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		struct slabd_object clone;

		make(with_classes, 0);
		object = numbered(cache, 7);
		clone = clone_of(cache, &object);
		clone.size = 9;
		OK(send_with_meta(queue, &clone, "time", NULL));
		receive_and_die(queue);
		receive_and_die(queue);
		assert_int_equal(queue_count("q", "failed"), 1);
		assert_int_equal(count_of("c", "failed_objects"), 0);
		OK(slabd_release(cache, object.handle));
		assert_int_equal(count_of("c", "failed_objects"), 1);
		shell(0, "slabctl retry c q");
		expect(queue, 7, "time");
		assert_true(message.flags == SLABD_MESSAGE_SHARED && message.object.size == 9);
		assert_int_equal(queue_count("q", "clones"), 1);
		shell(0,
		      "slabctl --json holders c --older-than 0s | jq -e '.holders[0] | .borrowed == 1 and .leased == 1'");
		OK(slabd_requeue(queue, message.object.handle));
		OK(slabd_requeue(queue, expect(queue, 7, "time").object.handle));
		assert_gives_out(cache, 4);
		assert_int_equal(count_of("c", "given_way"), 1);
	}
}

static void a_lease_stays_with_the_first_handle(void **state)
{
	make(false, 0);
	object = numbered(cache, 7);
	OK(send_with_meta(queue, &object, "time", NULL));
	receive_and_die(queue);
	expect(queue, 7, "time");
	assert_true(message.flags == (SLABD_MESSAGE_SHARED | SLABD_MESSAGE_DIED) &&
		    message.sequence == 0);
	OK(slabd_release(cache, message.object.handle));

	OK(send_number(cache, queue, 8, 0));
	expect(queue, 8, "");
	object = clone_of(cache, &message.object);
	FAILS(slabd_acknowledge(cache, object.handle), EINVAL, "not leased");
	OK(slabd_acknowledge(cache, message.object.handle));
	OK(slabd_release(cache, message.object.handle) ?: slabd_release(cache, object.handle));
	assert_all_is_free();
}

static void subscribers_forward_what_they_borrow_with_its_envelope(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		slabd_queue *first, *second;
		struct slabd_object clone;

		make(with_classes, 0);
		first = subscriber(cache, "all", 0, 0);
		second = subscriber(cache, "all", 0, 0);
		object = numbered(cache, 7);
		for (int i = 0; i < 2; i++) {
			clone = clone_of(cache, &object);
			OK(send_with_meta(all, &clone, i ? "later" : "earlier", NULL));
		}
		OK(send_with_meta(all, &object, "", NULL));
		OK(slabd_send(queue, expect(first, 7, "earlier").object.handle, 8, 0));
		OK(slabd_release(cache, expect(first, 7, "later").object.handle));
		OK(slabd_send(queue, expect(first, 7, "").object.handle, 8, 0));
		queue_close(first);
		OK(slabd_send(all, expect(second, 7, "earlier").object.handle, 8, 0));
		for (int i = 0; i < 3; i++)
			OK(slabd_release(
				cache,
				expect(second, 7, (const char *[]){ "later", "", "earlier" }[i])
					.object.handle));
		queue_close(second);
		OK(slabd_release(cache, expect(queue, 7, "earlier").object.handle));
		OK(slabd_release(cache, expect(queue, 7, "").object.handle));
		assert_all_is_free();
	}
}

static void a_publications_borrow_can_be_cloned_and_outlives_a_revoke(void **state)
{
	slabd_handle handle;

	make(false, 0);
	handle = numbered(cache, 7).handle;
	OK(slabd_publish(cache, handle, 8, 0) ?: slabd_borrow(cache, handle, &object));
	OK(slabd_send(queue, clone_of(cache, &object).handle, 8, 0)
		   ?: slabd_send(queue, object.handle, 8, 0));
	OK(slabd_revoke(cache, handle));
	expect_number(cache, queue, 7);
	queue_close(queue);
	OK(slabd_queue_destroy(cache, "q"));
	assert_all_is_free();
}

static void receive_a_7(void *unused)
{
	REQUIRE(slabd_queue_subscribe(all, 0, 0) == 0);
	tell(parent, 0);
	REQUIRE(slabd_receive(all, -1, &message) == 0 && number_in(&message.object) == 7);
}

static void a_subscriber_waits_for_a_ticket(void **state)
{
	slabd_queue *impatient;
	struct child child;

	make(false, 2);
	child = spawn(receive_a_7, NULL);
	hear(child);
	impatient = subscriber(cache, "all", 0, 0);
	object = numbered(cache, 7);
	OK(slabd_send(queue, clone_of(cache, &object).handle, 8, 0));
	OK(slabd_send(all, object.handle, 8, 0));
	assert_empty(impatient);
	FAILS(slabd_receive(impatient, 20, &message), ETIMEDOUT, NULL);
	expect_number(cache, queue, 7);
	child_join(child);
	expect_number(cache, impatient, 7);
}

static void only_a_message_that_is_sent_on_keeps_its_envelope(void **state)
{
	slabd_queue *full;

	cache = CREATE("c", .object_size = 8, .limit = 2);
	queue = QUEUE(cache, "q");
	full = QUEUE(cache, "full", .depth = 1);
	OK(send_number(cache, full, 0, 0));
	object = numbered(cache, 7);
	OK(send_with_meta(queue, &object, "first", NULL));
	object = expect(queue, 7, "first").object;
	for (int i = 0; i < 2; i++)
		FAILS(send_with_meta(full, &object, "refused", NULL), EAGAIN, "is full");
	FAILS(slabd_offer(cache, object.handle, 1, 12345), ESRCH, NULL);
	OK(slabd_send(queue, object.handle, 8, 0));
	object = expect(queue, 7, "first").object;
	OK(send_with_meta(queue, &object, "second", NULL));
	OK(slabd_acknowledge(cache, expect(queue, 7, "second").object.handle));
	OK(slabd_send(queue, message.object.handle, 8, 0));
	object = expect(queue, 7, "").object;
	OK(send_with_meta(queue, &object, "third", NULL));
	OK(slabd_release(cache, expect(queue, 7, "third").object.handle));
	OK(send_number(cache, queue, 8, 0));
	expect(queue, 8, "");
}

static void metadata_may_have_4_kib_and_costs_only_when_it_is_used(void **state)
{
	static char meta[4 * KIB + 2];
	int64_t resident;

	FAILS(slabd_cache_create(fixture.link, "c",
				 OPTIONS_OF(.object_size = 8, .max_meta_size = 4 * KIB + 1),
				 &cache),
	      EINVAL, "max_meta_size");
	cache = CREATE("c", .object_size = 8, .max_meta_size = 4 * KIB);
	queue = QUEUE(cache, "q", .depth = 4096);
	memset(meta, 'm', sizeof(meta) - 1);
	object = numbered(cache, 0);
	FAILS(send_with_meta(queue, &object, meta, NULL), EMSGSIZE, "max_meta_size");
	FAILS(slabd_send_envelope(queue, object.handle, 8, &(struct slabd_envelope){ 0 }, 0),
	      EINVAL, "struct_size");
	FAILS(send_with_meta(queue, &object, "", QUEUE(cache, "all", BROADCAST)), EINVAL,
	      "reply_to must be");
	OK(slabd_release(cache, object.handle));
	for (int i = 0; i < 4096; i++)
		OK(send_number(cache, queue, i, 0));
	resident = resident_bytes("c");
	assert_true(resident < (int64_t)MIB);

	/* These lie beyond the first view of the records, which must stay where it is. */
	meta[4 * KIB] = '\0';
	for (int i = 0; i < 4096; i++) {
		object = expect(queue, i, "").object;
		OK(send_with_meta(queue, &object, meta, NULL));
	}
	for (int i = 0; i < 4096; i++)
		OK(slabd_release(cache, expect(queue, i, meta).object.handle));
	OK(slabd_cache_shrink(fixture.link, "c"));
	assert_true(resident_bytes("c") < resident);
}

static void clones_in_a_broadcast_leave_a_reference_for_its_subscribers(void **state)
{
	struct slabd_object clones[2];
	slabd_queue *reader;

	make(false, 3);
	reader = subscriber(cache, "all", 0, 0);
	object = numbered(cache, 7);
	for (int i = 0; i < 2; i++)
		OK(slabd_clone(cache, object.handle, 8, &clones[i]));
	FAILS(slabd_send(all, clones[0].handle, 8, 0), EUSERS, "left for a subscriber");
	OK(slabd_release(cache, clones[1].handle));
	OK(slabd_send(all, clones[0].handle, 8, 0));
	FAILS(slabd_clone(cache, object.handle, 8, &clones[1]), EUSERS, "left for a subscriber");
	expect_number(cache, reader, 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_object_is_freed_with_its_last_reference),
		TEST(a_borrow_is_leased_comes_again_and_fails_like_an_object),
		TEST(a_lease_stays_with_the_first_handle),
		TEST(subscribers_forward_what_they_borrow_with_its_envelope),
		TEST(a_publications_borrow_can_be_cloned_and_outlives_a_revoke),
		TEST(a_subscriber_waits_for_a_ticket),
		TEST(only_a_message_that_is_sent_on_keeps_its_envelope),
		TEST(metadata_may_have_4_kib_and_costs_only_when_it_is_used),
		TEST(clones_in_a_broadcast_leave_a_reference_for_its_subscribers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
