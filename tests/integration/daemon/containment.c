/* Contained: a client can damage its own cache, and nothing else. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "tests/support/support.h"

#define DESCRIBE \
	"{\"method\":\"org.varlink.service.GetInterfaceDescription\",\"parameters\":{\"interface\":\"io.slabd\"}}"

/* Growth, reaping and inspection all work for somebody else. */
static void assert_bystander_is_served(void)
{
	slabd_cache *cache = CREATE("bystander", .object_size = 32 * KIB, .limit = 10);

	assert_gives_out(cache, 10);
	OK(slabd_cache_shrink(fixture.link, "bystander"));
	assert_sound("bystander");
	cache_close(cache);
}

static void change_user_if_possible(void)
{
	if (geteuid() == 0)
		become(NOBODY, 0);
}

static void vandalise(void *unused)
{
	uint64_t seed = test_seed(), *file;
	json_t *reply;
	int fds[2], socket;
	size_t size;

	change_user_if_possible();
	socket = raw_connect();
	raw_send(socket, "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"victim\"}}");
	reply = raw_receive(socket, fds);
	size = field_integer(json_object_get(reply, "parameters"), "size");
	REQUIRE(ftruncate(fds[0], 0) < 0 && ftruncate(fds[0], 1L << 40) < 0);
	REQUIRE(fcntl(fds[0], F_ADD_SEALS, F_SEAL_FUTURE_WRITE) < 0);
	REQUIRE(write(fds[1], "", 1) < 0);
	file = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);

	for (int round = 0;; round++) {
		for (size_t i = 0; i < size / sizeof(*file); i++)
			file[i] = round % 3 == 0 ? UINT64_MAX
						 : random_next(&seed) << 32 | random_next(&seed);
		raw_send(
			socket,
			round % 2
				? "{\"method\":\"io.slabd.Grow\",\"parameters\":{\"name\":\"victim\"}}"
				: "{\"method\":\"io.slabd.Shrink\"}");
		json_decref(raw_receive(socket, NULL));
		if (round % 5 == 4)
			fallocate(fds[0], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
				  (off_t)size);
		tell(parent, 0);
	}
}

static void scribbling_truncating_and_sealing_harm_only_that_cache(void **state)
{
	struct child vandal;

	shell(0,
	      "slabctl create victim --size 256 --limit 4096 --reserve 1000 --mode 666 --offer-timeout 1ms");
	vandal = spawn(vandalise, NULL);
	for (int round = 0; round < 20; round++) {
		hear(vandal);
		assert_bystander_is_served();
		OK(slabd_call(fixture.link, "io.slabd.ListCaches", NULL, NULL));
	}
	child_kill(vandal);
	shell(0, "slabctl destroy --force victim");
}

static void *page_that_never_comes;

static void *write_from_that_page(void *fd)
{
	REQUIRE(syscall(SYS_pwrite64, *(int *)fd, page_that_never_comes, 1, 0L) < 0);
	return NULL;
}

/* A write holds the file's lock while it waits for its source. Says whether the kernel lets it. */
static void hold_the_inode_lock(void *unused)
{
	const int faults = (int)syscall(SYS_userfaultfd, 0), socket = raw_connect();
	struct uffdio_register range = { .mode = UFFDIO_REGISTER_MODE_MISSING };
	struct uffd_msg fault;
	pthread_t writer;
	int fds[2];

	if (faults >= 0) {
		raw_send(socket,
			 "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"victim\"}}");
		json_decref(raw_receive(socket, fds));
		page_that_never_comes =
			mmap(NULL, page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		range.range =
			(struct uffdio_range){ (uintptr_t)page_that_never_comes, page_size() };
		REQUIRE(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ UFFD_API }) == 0);
		REQUIRE(ioctl(faults, UFFDIO_REGISTER, &range) == 0);
		REQUIRE(pthread_create(&writer, NULL, write_from_that_page, fds) == 0);
		REQUIRE(read(faults, &fault, sizeof(fault)) == sizeof(fault));
	}
	tell(parent, faults >= 0);
	pause();
}

static void a_held_inode_lock_stalls_only_that_caches_growth(void **state)
{
	slabd_cache *victim = CREATE("victim", .object_size = 64 * KIB);
	struct child holder = spawn(hold_the_inode_lock, NULL);
	struct slabd_object object;

	skip_if(!hear(holder), "userfaultfd");
	FAILS(slabd_acquire_wait(victim, 100, &object), ETIMEDOUT, "");
	assert_bystander_is_served();
	assert_int_equal(count_of("victim", "total_objects"), 0);
	child_kill(holder);
	acquire(victim);
}

/* Returns when the daemon has stopped reading, or has hung up. */
static int stuff(const char *call)
{
	int socket = raw_connect();
	struct pollfd writable = { .fd = socket, .events = POLLOUT };

	while (poll(&writable, 1, 200) == 1 &&
	       send(socket, call, strlen(call) + 1, MSG_NOSIGNAL) > 0)
		;
	return socket;
}

static bool is_hung_up(int socket)
{
	return poll(&(struct pollfd){ .fd = socket }, 1, 0) == 1;
}

static void a_connection_that_does_not_read_is_paused_or_dropped_alone(void **state)
{
	AUTO_CLOSE int paused = -1, second = -1, half = raw_connect();

	assert_int_equal(write(half, "{\"method\":", 10), 10);
	paused = stuff(DESCRIBE);
	assert_bystander_is_served();
	assert_false(is_hung_up(paused));

	configure("[daemon]\nuser-unread = 1");
	second = stuff(DESCRIBE);
	EVENTUALLY(is_hung_up(paused));
	assert_false(is_hung_up(second) || is_hung_up(half));
	assert_bystander_is_served();
}

static void flood(void *unused)
{
	json_t *reply;
	int socket = -1;

	become(NOBODY, 0);
	for (int i = 0; i < 600; i++)
		socket = raw_connect();
	reply = raw_receive(socket, NULL);
	REQUIRE(strstr(field_string(json_object_get(reply, "parameters"), "message"),
		       "user-connections"));
	tell(parent, 0);
	pause();
}

static void a_flood_of_connections_is_refused_to_its_user_and_logged_in_moderation(void **state)
{
	need_root();
	daemon_stop();
	daemon_start("ulimit -n 256;", "");
	hear(spawn(flood, NULL));
	assert_bystander_is_served();
	assert_in_range(strtol(shell(0, "wc -l <$TEST_DIRECTORY/log"), NULL, 10), 50, 120);
}

static void unread_descriptors_are_bounded_and_stay_on_their_users_account(void **state)
{
	AUTO_CLOSE int socket = -1;
	slabd_cache *cache;

	configure("[daemon]\nuser-attachments = 2");
	CREATE("c", .object_size = 1);
	socket = stuff("{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	FAILS(slabd_cache_open(fixture.link, "c", &cache), EDQUOT, "user-attachments");
	configure("[daemon]");
	close_fd(&socket);
	EVENTUALLY(count_of("c", "attachments") == 1);

	socket = stuff("{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	assert_int_equal(count_of("c", "attachments"), 2);
}

static void a_connection_that_ends_with_descriptors_unread_still_counts(void **state)
{
	AUTO_CLOSE int socket = raw_connect();

	CREATE("c", .object_size = 1);
	raw_send(socket, "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	shutdown(socket, SHUT_WR);
	EVENTUALLY(is_hung_up(socket));
	configure("[daemon]\nuser-connections = 2");
	assert_contains(shell(1, "slabctl list"), "user-connections");
}

/* The last close of this socket waits a minute for data that its own listener never reads. */
static int lingering_socket(int *listener)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	static char bytes[64 * KIB];
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	*listener = socket(AF_INET, SOCK_STREAM, 0);
	assert_int_equal(bind(*listener, (struct sockaddr *)&address, sizeof(address))
				 ?: listen(*listener, 1),
			 0);
	getsockname(*listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	while (send(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ true, 60 }, sizeof(struct linger));
	return fd;
}

static void a_descriptor_that_blocks_when_closed_does_not_block_the_daemon(void **state)
{
	AUTO_CLOSE int listener = -1, socket = raw_connect();
	int fd = lingering_socket(&listener);

	kill(fixture.daemon, SIGSTOP);
	assert_int_equal(wire_send(socket, "?", 2, &fd, 1), 2);
	close(fd);
	kill(fixture.daemon, SIGCONT);
	json_decref(raw_receive(socket, NULL));
	assert_bystander_is_served();
}

static void run_out_of_descriptors(const char *set_limit)
{
	slabd_cache *first, *cache;
	int sockets[80];
	char name[16];
	int r = 0;

	daemon_stop();
	shell(0,
	      "printf '[daemon]\\nuser-caches=99\\nuser-connections=99\\nuser-attachments=99' >$TEST_DIRECTORY/slabd.conf");
	daemon_start(set_limit, "");
	first = CREATE("first", .object_size = 64 * KIB, .limit = 3);
	for (int i = 0; r == 0; i++) {
		snprintf(name, sizeof(name), "c%d", i);
		r = slabd_cache_create(fixture.link, name, OPTIONS_OF(.object_size = 1), &cache);
		slabd_cache_close(r ? NULL : cache);
	}
	FAILS(r, EMFILE, "too few descriptors");
	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
		sockets[i] = raw_connect();
	assert_contains(shell(1, "slabctl --timeout 20s list"), "out of descriptors");
	assert_gives_out(first, 3);

	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
		close(sockets[i]);
	EVENTUALLY(system("slabctl destroy c0 2>/dev/null") == 0);
}

static void running_out_of_descriptors_is_an_error_to_whoever_asked(void **state)
{
	/* A sanitizer needs descriptors of its own. */
	skip_if(SANITIZED, "sanitizer");
	/* A cache takes two, so under one of these the caches could take every last one. */
	run_out_of_descriptors("ulimit -n 64;");
	run_out_of_descriptors("ulimit -n 65;");
}

static void a_small_cgroup_limit_is_an_error_and_not_a_kill(void **state)
{
	const char *make_cgroup =
		"if [ -d /sys/fs/cgroup/memory ]; then root=/sys/fs/cgroup/memory file=memory.limit_in_bytes; "
		"else root=/sys/fs/cgroup file=memory.max; fi; "
		"group=$root/${TEST_DIRECTORY##*/}; mkdir $group && echo 64M >$group/$file && ln -s $group $TEST_DIRECTORY/cgroup";
	struct slabd_object object;
	slabd_cache *cache;
	int count = 0, r;

	need_root();
	skip_if(SANITIZED, "sanitizer");
	skip_if(system(make_cgroup) != 0, "cgroup");
	daemon_stop();
	daemon_start("echo $$ >$TEST_DIRECTORY/cgroup/cgroup.procs;", "");
	cache = CREATE("c", .object_size = MIB);
	for (; (r = slabd_acquire(cache, &object)) == 0; count++)
		memset(object.data, 1, MIB);
	FAILS(r, ENOMEM, "budget of 40 MiB");
	assert_int_equal(count, 39);
	daemon_stop();
	shell(0, "rmdir $(readlink $TEST_DIRECTORY/cgroup)");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TICKING_TEST(scribbling_truncating_and_sealing_harm_only_that_cache, "2ms"),
		TEST(a_held_inode_lock_stalls_only_that_caches_growth),
		TEST(a_connection_that_does_not_read_is_paused_or_dropped_alone),
		TEST(a_flood_of_connections_is_refused_to_its_user_and_logged_in_moderation),
		TEST(unread_descriptors_are_bounded_and_stay_on_their_users_account),
		TEST(a_connection_that_ends_with_descriptors_unread_still_counts),
		TEST(a_descriptor_that_blocks_when_closed_does_not_block_the_daemon),
		TEST(running_out_of_descriptors_is_an_error_to_whoever_asked),
		TEST(a_small_cgroup_limit_is_an_error_and_not_a_kill),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
