/* Upgradable: what the release in $RELEASE stored opens whole under today's daemon. */
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "tests/compat/scene.h"
#include "tests/faults/faults.h"
#include "tests/support/manager.h"
#include "tests/support/queues.h"

#define RELEASED_DAEMON "$RELEASE/build/slabd"
#define RELEASED_SLABCTL "$RELEASE/build/slabctl"
/* Every field that an upgrade must leave as it was. */
#define DESCRIBE_CACHES                                                                             \
	" --json list | jq -c '.caches[] | [.name, .id, .object_size, .align, .prewarm, .reserve, " \
	".limit, .prototype_size, .max_readers, .offer_timeout_ms, .owner, .group, .mode, .zero, "  \
	".no_reap, .poison, .red_zone, .track, .peak_objects, .failed_acquires, .misuses]'"

static struct {
	struct child process;
	uint64_t numbers[32];
	bool has_queues;
} scene;

static void run_the_scene(void *argument)
{
	char path[256];

	snprintf(path, sizeof(path), "%s/scene", getenv("RELEASE"));
	dup2(parent.channel, STDIN_FILENO);
	dup2(parent.channel, STDOUT_FILENO);
	execl(path, "scene", argument, NULL);
}

static uint64_t hear_from_the_scene(void)
{
	char line[1024] = "", *end;
	uint64_t number;

	for (char *next = line; read(scene.process.channel, next, 1) == 1 && *next != '\n';)
		next++;
	number = strtoull(line, &end, 16);
	if (end == line || *end != '\n')
		fail_msg("the release's program said: %s", line);
	return number;
}

/* SIGUSR2 does not replace a supervisor, so that is the release's too, if the release has one. */
static void start_the_release(void)
{
	const bool has_supervisor = strstr(shell(0, RELEASED_DAEMON " --help"), "--supervise");

	scene.has_queues = strstr(shell(0, RELEASED_SLABCTL " --help"), "queues");
	if (supervisor) {
		supervisor_stop();
		supervisor_start_as(has_supervisor ? RELEASED_DAEMON : TODAYS_DAEMON, "");
	}
	manager_install(RELEASED_DAEMON);
	if (!supervisor)
		manager_start_afresh();
	else if (!has_supervisor)
		manager_restart_daemon();
}

static void set_the_scene(const char *argument)
{
	start_the_release();
	scene.process = spawn(run_the_scene, (void *)argument);
	for (int i = 0; (scene.numbers[i] = hear_from_the_scene()); i++)
		;
}

/* The old daemon is stopped first, so that it is the migration that finds the lease and the rest.
 */
static void end_the_scene_and_upgrade(const char *daemon)
{
	kill(fixture.daemon, SIGSTOP);
	EVENTUALLY(strstr(shell(0, "cat /proc/%d/stat", fixture.daemon), ") T "));
	child_kill(scene.process);
	manager_install(daemon);
	manager_kill_daemon();
}

static void assert_filled(const struct slabd_object *object, size_t size, char byte)
{
	const char *bytes = object->data;

	assert_int_equal(object->size, size);
	assert_int_equal(bytes[0], byte);
	assert_memory_equal(bytes, bytes + 1, size - 1);
}

static struct slabd_message expect_message(slabd_cache *cache, slabd_queue *queue, char byte,
					   size_t size)
{
	struct slabd_message message;

	OK(slabd_receive(queue, PATIENCE_MS, &message));
	assert_filled(&message.object, size, byte);
	OK(slabd_release(cache, message.object.handle));
	return message;
}

static void check_queues(slabd_cache *cache, bool has_late_message)
{
	slabd_queue *jobs = queue_open(cache, "jobs"), *news = subscriber(cache, "news", 0, 0);

	struct slabd_message repeat;

	/* A sweep counts first, so one that is killed just then counts again. */
	assert_in_range(queue_count("jobs", "redeliveries"), 1, 2);
	repeat = expect_message(cache, jobs, 'a', 10);
	assert_int_equal(repeat.deliveries, 2);
	assert_int_equal(repeat.sequence, SCENE_FIRST_SEQUENCE);
	assert_int_equal(expect_message(cache, jobs, 'b', 11).sequence, SCENE_FIRST_SEQUENCE + 1);
	assert_int_equal(expect_message(cache, jobs, 'c', 12).sequence, SCENE_FIRST_SEQUENCE + 2);
	if (has_late_message)
		expect_message(cache, jobs, 'k', 13);
	assert_empty(jobs);
	assert_int_equal(expect_message(cache, news, 'y', 21).sequence, 1);
	expect_message(cache, news, 'z', 22);
	assert_empty(news);
	queue_close(jobs);
	queue_close(news);
	OK(slabd_queue_destroy(cache, "jobs"));
	OK(slabd_queue_destroy(cache, "news"));
}

static void check_cache_c(bool has_late_message)
{
	const uint64_t *numbers = scene.numbers;
	slabd_cache *cache = cache_open("c");
	struct slabd_object object;

	assert_int_equal(slabd_cache_id(cache), numbers[SCENE_ID]);
	assert_int_not_equal(tag_of(peer_of(cache)), tag_of(numbers[SCENE_PEER]));
	assert_sound("c");
	OK(slabd_claim(cache, numbers[SCENE_OFFERED_TO_ANYONE], &object));
	assert_filled(&object, 100, 'o');
	FAILS(slabd_offer(cache, object.handle, 0, numbers[SCENE_PEER]), ESRCH, "not attached");
	OK(slabd_release(cache, object.handle));
	OK(slabd_borrow(cache, numbers[SCENE_PERSISTENT], &object));
	assert_filled(&object, SCENE_OBJECT_SIZE, 'p');
	OK(slabd_release(cache, object.handle));
	OK(slabd_revoke(cache, numbers[SCENE_PERSISTENT]));
	FAILS(slabd_release(cache, numbers[SCENE_HELD_OBJECT]), ESTALE, NULL);
	FAILS(slabd_claim(cache, numbers[SCENE_OFFERED_TO_ITSELF], &object), ESTALE, "is gone");
	FAILS(slabd_borrow(cache, numbers[SCENE_PUBLISHED], &object), ESTALE, "is gone");
	if (scene.has_queues)
		check_queues(cache, has_late_message);
	assert_gives_out(cache, SCENE_LIMIT);
	cache_close(cache);
}

static void check_the_other_caches(void)
{
	slabd_cache *cache = cache_open("debugged");
	const uint64_t *handle = &scene.numbers[SCENE_SIZES];
	struct slabd_object object;

	FAILS(slabd_cache_verify(cache), EUCLEAN, "(scene) at scene+");
	OK(slabd_claim(cache, scene.numbers[SCENE_OVERRUN], &object));
	assert_string_equal(acquire(cache).data, "new");
	FAILS(slabd_release(cache, object.handle), EUCLEAN, "overrun");
	if (!scene.has_queues)
		return;
	cache = cache_open("classes");
	for (size_t size = 9; size < MIB; size *= 9) {
		OK(slabd_claim(cache, *handle++, &object));
		assert_filled(&object, size, (char)size);
	}
	assert_sound("classes");
}

static void live_caches_and_the_config_carry_over(void **state)
{
	char description[4096];

	shell(0,
	      "sed -E 's/^#([[a-z])/\\1/; /^#?(group|memory|user-)/d' $RELEASE/systemd/slabd.conf | "
	      "sed 's/3 MiB/64 KiB/' >$CONFIG");
	set_the_scene(NULL);
	/* A change makes the ledger switch to its second copy of the options. */
	shell(0, RELEASED_SLABCTL " set debugged --reserve 5 --mode 0640");
	if (scene.has_queues)
		shell(0, "seq 20000 | " RELEASED_SLABCTL " send frames stream");
	snprintf(description, sizeof(description), "%s",
		 shell(0, RELEASED_SLABCTL DESCRIBE_CACHES));
	assert_contains(description, "[\"frames\",");

	end_the_scene_and_upgrade(TODAYS_DAEMON);
	EVENTUALLY(strcmp(shell(0, "slabctl" DESCRIBE_CACHES), description) == 0);
	/* The slabs that had only what the dead process held have not been copied. */
	assert_true(count_of("c", "total_objects") < SCENE_HELD + 4);
	manager_kill_daemon();
	check_cache_c(false);
	check_the_other_caches();
	if (scene.has_queues)
		shell(0, "slabctl receive frames stream | cmp - <(seq 20000)");

	/* Only a cache that is still known to come from the config goes with its declaration. */
	shell(0, ": >$CONFIG; slabctl reload");
	EVENTUALLY(manager_stored_count() == (scene.has_queues ? 6 : 4));
}

/* Runs a trial with a fault at the first system call, then at the second, and so on to the last. */
static void try_a_fault_at_each_step(bool fatal, void (*upgrade)(struct faults *, long step))
{
	struct faults *controls = faults_create();
	long step = 0;
	bool struck;

	*controls = (struct faults){ .fatal = fatal, .spare_allocations = true };
	do {
		set_the_scene("only c");
		upgrade(controls, ++step);
		slabd_call(fixture.link, "io.slabd.GetCache", "{\"name\":\"c\"}", NULL);
		struck = atomic_exchange(&controls->countdown, 0) <= 0;
		manager_find_daemon();
		/* A failure may leave work for the next daemon, but must lose nothing. */
		if (!fatal)
			manager_kill_daemon();
		check_cache_c(false);
		EVENTUALLY(manager_stored_count() == 2);
	} while (struck);
	assert_true(step > 30);
	print_message("%s at each of %ld steps\n", fatal ? "killed" : "failed", step - 1);
}

static void count_from_the_daemons_start(struct faults *controls, long step)
{
	controls->countdown = step;
	end_the_scene_and_upgrade(FAULTY_DAEMON);
}

static void count_from_the_end_of_the_scene(struct faults *controls, long step)
{
	manager_install(FAULTY_DAEMON);
	manager_restart_daemon();
	controls->countdown = step;
	child_kill(scene.process);
}

static void the_new_daemon_may_be_killed_at_each_step(void **state)
{
	try_a_fault_at_each_step(true, count_from_the_daemons_start);
}

static void any_system_call_of_a_conversion_may_fail(void **state)
{
	try_a_fault_at_each_step(false, count_from_the_end_of_the_scene);
}

static void a_cache_is_left_to_its_processes_until_they_end(void **state)
{
	slabd_cache *unused;
	char named[64];

	set_the_scene("only c");
	shell(0,
	      "printf '[cache c]\\nsize=16k\\nlimit=128\\nmode=0660\\n[queue c declared]' >$CONFIG");
	manager_install(TODAYS_DAEMON);
	manager_restart_daemon();
	snprintf(named, sizeof(named), "have ended: %d (scene)", scene.process.pid);
	FAILS(slabd_cache_open(fixture.link, "c", &unused), EBUSY, named);
	FAILS(slabd_cache_create(fixture.link, "c", OPTIONS_OF(.object_size = 1), &unused), EBUSY,
	      named);
	assert_contains(shell(0, "slabctl list"), named);
	assert_contains(shell(1, "slabctl destroy --force c"), named);
	assert_contains(shell(1, "sed -i s/16k/8k/ $CONFIG; slabctl reload"), "cannot change");
	shell(0, "sed -i s/8k/16k/ $CONFIG");
	assert_contains(shell(0, "cat $LOG"), named);

	manager_kill_daemon();
	assert_int_equal(write(scene.process.channel, "\n", 1), 1);
	hear_from_the_scene();
	child_kill(scene.process);
	/* No call asks for it. */
	EVENTUALLY(strstr(shell(0, "cat $LOG"), "converted from"));
	check_cache_c(true);
	assert_contains(shell(0, "slabctl --json show c"), "\"0660\"");
	assert_contains(shell(0, "slabctl queues c"), "declared");
}

static void pretend_available(int megabytes)
{
	shell(0, "printf 'MemAvailable: %9d kB\\n' 1<>$TEST_DIRECTORY/meminfo", megabytes * 1024);
}

static void upgrade_on_a_full_host(void)
{
	need_root();
	shell(0, "printf '[daemon]\\nreap-interval=100ms' >$CONFIG; cd $TEST_DIRECTORY; "
		 "echo 'mount --bind $(dirname $0)/meminfo /proc/meminfo; exec $@' >full");
	set_the_scene("only c");
	pretend_available(1);
	end_the_scene_and_upgrade("unshare -m sh $TEST_DIRECTORY/full " TODAYS_DAEMON);
	FAILS(slabd_cache_open(fixture.link, "c", &(slabd_cache *){ NULL }), ENOMEM,
	      "left as it is");
}

static void with_too_little_memory_it_is_tried_again_at_each_tick(void **state)
{
	upgrade_on_a_full_host();
	assert_contains(shell(0, "slabctl list"), "can spare");
	assert_contains(shell(0, "cat $LOG"), "can spare");
	pretend_available(1000);
	EVENTUALLY(strstr(shell(0, "cat $LOG"), "converted from"));
	check_cache_c(false);
}

static void or_it_can_be_destroyed(void **state)
{
	upgrade_on_a_full_host();
	shell(1, "slabctl destroy c");
	shell(0, "slabctl destroy --force c && slabctl --json list | jq -e '. == {caches: []}'");
	EVENTUALLY(manager_stored_count() == 0);
	shell(0, "slabctl metrics | grep -x 'slabd_memory_charged_bytes 0'");
}

static void a_budget_with_room_for_one_copy_is_enough(void **state)
{
	shell(0, "printf '[daemon]\\nmemory=12M' >$CONFIG");
	start_the_release();
	shell(0, "cd $TEST_DIRECTORY; " RELEASED_SLABCTL
		 " create c --size 10M; head -c 10M /dev/urandom >file; " RELEASED_SLABCTL
		 " put c <file >handle");
	shell(0, RELEASED_SLABCTL " create warm --size 4k --prewarm 8 --no-reap");
	shell(0, "printf '\\n[cache c]\\nsize=10M\\n[queue c new]' >>$CONFIG");
	manager_install(TODAYS_DAEMON);
	manager_restart_daemon();
	shell(0, "cd $TEST_DIRECTORY; slabctl get c $(cat handle) | cmp - file");
	EVENTUALLY(strstr(shell(0, "slabctl queues c"), "new"));
	EVENTUALLY(count_of("warm", "total_objects") >= 8);
	assert_in_range(
		strtol(shell(0, "slabctl --json metrics | jq .memory.charged_bytes"), NULL, 10),
		10 * MIB, 11 * MIB);
}

/* With 2,730, the names of format 1 fill the environment. systemd takes a minute over that many. */
static void thousands_of_caches_carry_over(void **state)
{
	const long count = supervisor ? 2730 : 1000;
	struct faults *controls = faults_create();
	int64_t started_ms;

	shell(0, "printf '[daemon]\\nuser-caches = 9999' >$CONFIG");
	start_the_release();
	create_small_caches(0, count);
	shell(0, "printf x | " RELEASED_SLABCTL " put c999 >$TEST_DIRECTORY/handle");

	/* The first new daemon dies part of the way through. */
	*controls = (struct faults){ .countdown = 20 * count,
				     .fatal = true,
				     .spare_allocations = true };
	manager_install(FAULTY_DAEMON);
	started_ms = now_ms();
	manager_kill_daemon();
	assert_string_equal(
		shell(0, "slabctl --timeout 1min get c999 $(cat $TEST_DIRECTORY/handle)"), "x");
	for (int tries = 0;
	     strstr(shell(0, "slabctl --timeout 1min --json list | jq keys"), "upgrades"); tries++)
		assert_true(tries < 200);
	print_message("%ld caches took %" PRId64 " ms\n", count, now_ms() - started_ms);
	assert_true(controls->countdown <= 0);
	assert_int_equal(count_caches(), count);
	EVENTUALLY(manager_stored_count() == 2 * count);
}

static void a_rollback_and_a_second_upgrade_lose_neither_cache(void **state)
{
	slabd_cache *first;

	first = CREATE("c", .object_size = 64 * KIB, .limit = 3);
	manager_install(RELEASED_DAEMON);
	manager_restart_daemon();
	shell(0, RELEASED_SLABCTL " create c --size 1M --limit 5; echo kept | " RELEASED_SLABCTL
				  " put c >$TEST_DIRECTORY/handle");
	manager_install(TODAYS_DAEMON);
	manager_restart_daemon();

	assert_string_equal(shell(0, "slabctl get c $(cat $TEST_DIRECTORY/handle)"), "kept\n");
	assert_gives_out(first, 3);
}

static void libraries_and_daemons_of_different_formats_refuse_each_other(void **state)
{
	CREATE("c", .object_size = 64);
	assert_contains(shell(1, "echo | " RELEASED_SLABCTL " put c"), "version 3");
	EVENTUALLY(count_of("c", "attachments") == 1);
	start_the_release();
	shell(0, RELEASED_SLABCTL " create c --size 64");
	assert_contains(shell(1, "echo | slabctl put c"),
			"is version " SLABD_VERSION
			", and their formats differ; upgrade the daemon");
	assert_contains(shell(1, "echo | slabctl put c"), "daemon is version 0.");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MANAGED_TEST(live_caches_and_the_config_carry_over),
		MANAGED_TEST(a_cache_is_left_to_its_processes_until_they_end),
		MANAGED_TEST(with_too_little_memory_it_is_tried_again_at_each_tick),
		MANAGED_TEST(or_it_can_be_destroyed),
		MANAGED_TEST(a_budget_with_room_for_one_copy_is_enough),
		MANAGED_TEST(a_rollback_and_a_second_upgrade_lose_neither_cache),
		MANAGED_TEST(libraries_and_daemons_of_different_formats_refuse_each_other),
		MANAGED_TEST(thousands_of_caches_carry_over),
		MANAGED_TEST(the_new_daemon_may_be_killed_at_each_step),
		MANAGED_TEST(any_system_call_of_a_conversion_may_fail),
	};

	/* A failed call is the same under either manager. */
	if (getenv("UNITS"))
		cmocka_set_skip_filter("any_system_call_*");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
