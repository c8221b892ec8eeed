/* Nobody's memory or descriptor is written by another. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "tests/support/queues.h"

#define SIZE (64 * KIB)

static slabd_cache *cache;
static struct slabd_object object;
static int pages[2];

/* A pipe keeps a reference to a page that is spliced into it, as a read under way does. */
static void pin_a_page_and_wait(void *unused)
{
	REQUIRE(slabd_acquire_size(cache, SIZE, &object) == 0);
	memset(object.data, 'o', SIZE);
	REQUIRE(vmsplice(pages[1], &(struct iovec){ (char *)object.data + SIZE / 2, 1 }, 1, 0) ==
		1);
	tell(parent, 0);
	pause();
}

static char pinned_byte(void)
{
	char byte = 0;

	assert_int_equal(read(pages[0], &byte, 1), 1);
	return byte;
}

static void a_dead_holders_pages_are_replaced_before_its_object_is_used_again(void **state)
{
	assert_int_equal(pipe(pages), 0);
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		const char *name = with_classes ? "classes" : "plain";
		struct child child;
		int64_t resident;

		cache = CREATE_EITHER(name, with_classes, SIZE, 1);
		child = spawn(pin_a_page_and_wait, NULL);
		hear(child);
		resident = resident_bytes(name);
		child_kill(child);
		OK(slabd_acquire_size_wait(cache, SIZE, PATIENCE_MS, &object));
		assert_true(resident_bytes(name) >= resident);
		memset(object.data, 'n', SIZE);
		assert_int_equal(pinned_byte(), 'o');
		assert_sound(name);
	}
}

static void a_registered_range_keeps_its_pages_while_its_attachment_lasts(void **state)
{
	slabd_cache *registering;
	struct child child;

	assert_int_equal(pipe(pages), 0);
	cache = CREATE("c", .object_size = SIZE, .limit = 1);
	registering = cache_open("c");
	OK(slabd_cache_range(registering, &object.data, &object.size));
	child = spawn(pin_a_page_and_wait, NULL);
	hear(child);
	child_kill(child);
	OK(slabd_cache_shrink(fixture.link, "c"));
	object = acquire(cache);
	memset(object.data, 'n', SIZE);
	assert_int_equal(pinned_byte(), 'n');
	OK(slabd_release(cache, object.handle));

	cache_close(registering);
	OK(slabd_cache_shrink(fixture.link, "c"));
	assert_int_equal(count_of("c", "slabs"), 0);
}

/* The kernel's write fails where the program's own would fault. */
static void assert_is_read_only(const struct slabd_object *borrow)
{
	AUTO_CLOSE int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
	slabd_handle handle;

	assert_int_equal(read(zeros, borrow->data, 1), -1);
	assert_int_equal(number_in(borrow), 7);
	OK(slabd_handle_of(cache, borrow->data, &handle));
	assert_int_equal(handle, borrow->handle);
	OK(slabd_release(cache, handle));
}

static void every_borrow_is_mapped_read_only(void **state)
{
	for (int with_classes = 0; with_classes < 2; with_classes++) {
		struct slabd_message message;
		slabd_queue *all;
		slabd_handle handle;
		slabd_peer self;

		cache = CREATE_EITHER(with_classes ? "classes" : "plain", with_classes, SIZE, 4);
		self = peer_of(cache);
		handle = numbered(cache, 7).handle;
		assert_int_equal(slabd_share(cache, handle, 8, &self, 1), 1);
		OK(slabd_borrow(cache, handle, &object));
		assert_is_read_only(&object);

		handle = numbered(cache, 7).handle;
		OK(slabd_publish(cache, handle, 8, 0));
		OK(slabd_borrow(cache, handle, &object));
		assert_is_read_only(&object);

		all = QUEUE(cache, "all", BROADCAST);
		OK(slabd_queue_subscribe(all, 0, 0));
		OK(send_number(cache, all, 7, 0));
		OK(slabd_receive(all, 0, &message));
		assert_int_equal(message.flags, SLABD_MESSAGE_SHARED);
		assert_is_read_only(&message.object);
	}
}

#define DESCRIPTORS 64

static void replace_every_descriptor(void *unused)
{
	struct slabd_message message;
	slabd_queue *queue;
	eventfd_t count;

	REQUIRE(slabd_queue_create(cache, "q", NULL, &queue) == 0 &&
		slabd_queue_fd(queue, POLLIN) >= 0);
	REQUIRE(slabd_release(cache, numbered(cache, 0).handle) == 0);
	closefrom(3);
	for (int fd = 3; fd < DESCRIPTORS; fd++)
		REQUIRE(eventfd(5, EFD_NONBLOCK) == fd);
	REQUIRE(slabd_receive(queue, 0, &message) == -EAGAIN);
	REQUIRE(send_number(cache, queue, 0, 0) == 0);
	slabd_queue_close(queue);
	for (int fd = 3; fd < DESCRIPTORS; fd++)
		REQUIRE(eventfd_read(fd, &count) == 0 && count == 5);
}

static void a_programs_own_eventfds_are_left_alone(void **state)
{
	cache = CREATE("c", .object_size = 64, .reserve = 8);
	child_join(spawn(replace_every_descriptor, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_dead_holders_pages_are_replaced_before_its_object_is_used_again),
		TEST(a_registered_range_keeps_its_pages_while_its_attachment_lasts),
		TEST(every_borrow_is_mapped_read_only),
		TEST(a_programs_own_eventfds_are_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
