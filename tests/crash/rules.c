/*
 * Quick tests for the rules of crash safety that no other quick test needs; tests/rules/table says
 * which test pins which rule. Each plants what a killed process would leave, or stops a real one in
 * mid-call.
 */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include "client/lib/queue/queue.h"
#include "daemon/store/ledger.h"
#include "proto/shm/cache/hints.h"
#include "proto/shm/cache/shortage.h"
#include "proto/shm/cache/sweep.h"
#include "proto/util/futex.h"
#include "tests/support/manager.h"
#include "tests/support/queues.h"
#include "tests/support/stepper.h"

static slabd_cache *cache, *leaver;
static slabd_queue *queue;
static const struct view *view;
static slabd_peer tester, client_peer, addressee;
static slabd_handle handle;
static struct slabd_object object;

/* The reserve keeps a shrink from reaping. With one object, every use is of the same word. */
static void create(size_t objects)
{
	cache = CREATE("c", .object_size = 64, .limit = objects, .reserve = objects,
		       .max_readers = 2);
	view = cache_view(cache);
	tester = peer_of(cache);
}

static enum state first_state(void)
{
	return state_of(atomic_load(&view->words[0]));
}

/* A shrink waits for the sweep. */
static void wait_until_swept(slabd_peer peer)
{
	EVENTUALLY(!peer_is_alive(view, peer));
	OK(slabd_cache_shrink(fixture.link, "c"));
}

static void leave(slabd_cache *attachment)
{
	const slabd_peer peer = peer_of(attachment);

	cache_close(attachment);
	wait_until_swept(peer);
}

static void sweep(void)
{
	leave(cache_open("c"));
}

static void plant_held(uint32_t slot)
{
	assert_true(object_acquire(&view->words[0], held_under(slot, 0)));
}

static int reopen_to_write(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	fd = open(path, O_RDWR | O_CLOEXEC);
	assert_true(fd >= 0);
	return fd;
}

/* For a cache of one slab. */
#define LEDGER_SIZE (sizeof(struct ledger_file) + sizeof(struct slab_record) + sizeof(atomic_word))

static void ledger_unmap(void *ledger)
{
	munmap(ledger, LEDGER_SIZE);
}

static struct ledger_file *ledger_map(void)
{
	AUTO_CLOSE int readable = daemon_file("slabd-ledger", "c");
	AUTO_CLOSE int fd = reopen_to_write(readable);
	void *ledger = mmap(NULL, LEDGER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert_ptr_not_equal(ledger, MAP_FAILED);
	close_at_teardown(ledger, ledger_unmap);
	return ledger;
}

/* What a killed client leaves. */

static void a_dead_senders_ticket_does_not_keep_the_next_share_alive(void **state)
{
	create(1);
	atomic_store(&tickets_of(view, 0)[1], word_make(1, OFFERED, tag_of(tester)));
	handle = acquire(cache).handle;
	assert_int_equal(slabd_share(cache, handle, 0, &tester, 1), 1);
	OK(slabd_borrow(cache, handle, &object));
	OK(slabd_release(cache, object.handle));
	assert_gives_out(cache, 1);
}

static void a_sweep_frees_what_its_last_reader_let_go_half_way(void **state)
{
	create(1);
	assert_int_equal(slabd_share(cache, acquire(cache).handle, 0, &tester, 1), 1);
	atomic_store(tickets_of(view, 0), word_make(1, FREE, CAUSE_RELEASED));
	sweep();
	assert_gives_out(cache, 1);
}

static void a_sweep_restores_hints_that_were_lost_or_half_added(void **state)
{
	create(8192);
	assert_int_equal(view->geometry.hint_levels, 3);
	atomic_store(&view->hints[0][0], 0);
	atomic_store(&view->hints[2][0], 0);
	sweep();
	assert_int_equal(hints_count(view, 0, UINT64_MAX), 8192);
}

static void a_late_offer_does_not_reach_the_next_peer_in_the_slot(void **state)
{
	slabd_cache *successor;

	create(1);
	leaver = cache_open("c");
	addressee = peer_of(leaver);
	leave(leaver);
	successor = cache_open("c");
	assert_int_equal(slot_of(peer_of(successor)), slot_of(addressee));
	handle = acquire(cache).handle;
	object_offer(view, handle, tag_of(addressee), true);
	FAILS(slabd_claim(successor, handle, &object), ESTALE, NULL);
}

static void a_joiner_is_not_misled_by_a_tail_that_lags(void **state)
{
	create(2);
	queue = QUEUE(cache, "q", BROADCAST);
	OK(send_number(cache, queue, 0, 0));
	assert_int_equal(queue_head(&queue->view), 1);
	atomic_store(&queue->view.header->tail, 0);
	OK(slabd_queue_subscribe(queue, 0, 0));
	OK(send_number(cache, queue, 1, 0));
	assert_int_equal(expect_number(cache, queue, 1).dropped, 0);
}

/* Noticing a death. These watch the word, since a request may itself make the daemon look. */

static void a_slot_is_not_given_out_before_it_is_swept(void **state)
{
	const uint32_t slot = 2;
	struct ledger_file *ledger;

	create(1);
	ledger = ledger_map();
	child_stop((struct child){ .pid = fixture.daemon });
	ledger->header.slot_end = slot + 1;
	ledger->slots[slot].state = SLOT_DEAD;
	plant_held(slot);
	kill(fixture.daemon, SIGCONT);
	cache_open("c");
	sweep();
	assert_int_equal(first_state(), FREE);
}

static void a_lock_that_outlasts_the_report_of_its_close_is_probed_again(void **state)
{
	AUTO_CLOSE int socket = raw_connect();
	int64_t reported_ms;
	int fds[2];

	create(1);
	raw_send(socket, "{\"method\":\"io.slabd.Attach\",\"parameters\":{\"name\":\"c\"}}");
	json_decref(raw_receive(socket, fds));
	plant_held(slot_of(tester) + 1);
	reported_ms = now_ms();
	sweep();
	assert_int_equal(first_state(), HELD);
	assert_int_equal(fcntl(fds[0], F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK }), 0);
	/* The daemon rightly stops probing after a second or so, which a busy host can take. */
	if (now_ms() - reported_ms < 1000)
		EVENTUALLY(first_state() == FREE);
	close(fds[0]);
	close(fds[1]);
}

static void hold_one_and_fork(void *unused)
{
	REQUIRE(slabd_acquire(cache, &object) == 0);
	/* The new process lives until the test hangs up. */
	if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
		poll(&(struct pollfd){ .fd = parent.channel }, 1, 3 * PATIENCE_MS);
		syscall(SYS_exit_group, 0);
	}
	tell(parent, 0);
	pause();
}

static void a_token_reports_a_death_though_a_forked_child_lives(void **state)
{
	struct child holder;

	create(1);
	for (int i = 0; i < 32; i++)
		cache_open("c");
	holder = spawn(hold_one_and_fork, NULL);
	hear(holder);
	assert_contains(shell(0, "cat /proc/%d/maps", holder.pid), "slabd-token");
	kill(holder.pid, SIGKILL);
	EVENTUALLY(first_state() == FREE);
}

static void a_death_is_noticed_though_its_report_was_lost(void **state)
{
	const long room = strtol(shell(0, "cat /proc/sys/fs/inotify/max_queued_events"), NULL, 10);
	struct child holder;
	int others[2];

	create(1);
	create_small_caches(0, 2);
	others[0] = daemon_file("slabd", "c0");
	others[1] = daemon_file("slabd", "c1");
	holder = spawn(hold_one, cache);
	hear(holder);
	child_stop((struct child){ .pid = fixture.daemon });
	/* The kernel merges equal reports in a row, so these alternate. */
	for (long i = 0; i <= room; i++)
		close(reopen_to_write(others[i % 2]));
	child_kill(holder);
	kill(fixture.daemon, SIGCONT);
	close(others[0]);
	close(others[1]);
	EVENTUALLY(first_state() == FREE);
}

/* A client that is stopped at each instruction of a call in turn, and then goes on. */

static struct race {
	void (*prepare)(void);	      /* in the tester */
	void (*prepare_client)(void); /* it may choose the handle */
	void (*call)(void);
	void (*meddle)(void); /* in the tester, while the client is stopped */
	void (*check)(void);  /* in the tester, before the client's exit brings a sweep */
} race;

/* Whether each side got what they race for. */
static bool client_won, tester_won;

static void client(void *unused)
{
	view = cache_view(cache);
	if (race.prepare_client)
		race.prepare_client();
	tell(parent, peer_of(cache));
	tell(parent, handle);
	stepper_perform(race.call);
	tell(parent, client_won);
	hear(parent);
}

static struct child client_start(void)
{
	struct child child;

	/* The sanitizers' own instructions would outnumber ours many times. */
	skip_if(SANITIZED, "sanitizer");
	if (race.prepare)
		race.prepare();
	child = spawn(client, NULL);
	client_peer = hear(child);
	handle = hear(child);
	return child;
}

static long trial(const struct plan *plan)
{
	const struct child child = client_start();
	const long done = stepper_advance(child, plan);

	race.meddle();
	if (done == plan->steps)
		stepper_finish_call(child);
	ptrace(PTRACE_CONT, child.pid, NULL, NULL);
	client_won = hear(child);
	race.check();
	child_kill(child);
	wait_until_swept(client_peer);
	return done;
}

static void run_race(struct race described)
{
	race = described;
	stepper_try_every_instruction("", (struct coverage){ 0 }, trial);
	assert_sound("c");
}

#define RACE(...) run_race((struct race){ __VA_ARGS__ })

static void hold(void)
{
	REQUIRE(slabd_acquire_wait(cache, PATIENCE_MS, &object) == 0);
	handle = object.handle;
}

static void take_if_free(void)
{
	tester_won = slabd_try_acquire(cache, &object) == 0;
}

static void keep_what_was_taken(void)
{
	if (tester_won)
		OK(slabd_release(cache, object.handle));
}

static void only_one_won(void)
{
	assert_int_not_equal(client_won, tester_won);
	keep_what_was_taken();
}

static void invite_a_leaver(void)
{
	leaver = cache_open("c");
	addressee = peer_of(leaver);
}

static void offer_to_the_leaver(void)
{
	if (slabd_offer(cache, handle, 0, addressee) == -ESRCH)
		REQUIRE(slabd_release(cache, handle) == 0);
}

static void share_with_the_leaver(void)
{
	REQUIRE(slabd_share(cache, handle, 0, &addressee, 1) >= 0);
}

static void leave_and_take(void)
{
	leave(leaver);
	take_if_free();
}

static void it_is_free_again(void)
{
	keep_what_was_taken();
	assert_int_equal(first_state(), FREE);
}

static void a_stopped_sender_frees_its_offer_to_the_dead_and_nothing_else(void **state)
{
	create(1);
	RACE(invite_a_leaver, hold, offer_to_the_leaver, leave_and_take, it_is_free_again);
}

static void a_stopped_sender_frees_its_share_with_the_dead(void **state)
{
	create(1);
	RACE(invite_a_leaver, hold, share_with_the_leaver, leave_and_take, it_is_free_again);
}

static void offer_to_anyone(void)
{
	hold();
	OK(slabd_offer(cache, handle, 0, SLABD_ANYONE));
}

static void claim_in_the_client(void)
{
	client_won = object_claim(&view->words[0], handle, cache->peer, tag_of(cache->peer));
}

static void claim_in_the_tester(void)
{
	tester_won = slabd_claim(cache, handle, &object) == 0;
}

static void revoke_in_the_client(void)
{
	client_won = object_revoke(view, handle);
}

static void a_stopped_claim_does_not_take_what_another_has_claimed(void **state)
{
	create(1);
	RACE(offer_to_anyone, NULL, claim_in_the_client, claim_in_the_tester, only_one_won);
}

static void a_stopped_revoke_does_not_free_what_another_has_claimed(void **state)
{
	create(1);
	RACE(offer_to_anyone, NULL, revoke_in_the_client, claim_in_the_tester, only_one_won);
}

static void unmake(void)
{
	client_won = object_unmake(&view->words[0]);
}

static void take_the_word(void)
{
	const uint64_t seen = object_acquire(&view->words[0], held_under(slot_of(tester), 0));

	tester_won = seen;
	object.handle = handle_after(seen, 0);
}

static void only_one_won_and_it_is_made_again(void)
{
	only_one_won();
	object_make(&view->words[0], 1);
}

static void a_stopped_reaper_does_not_close_what_has_been_acquired(void **state)
{
	create(1);
	RACE(NULL, NULL, unmake, take_the_word, only_one_won_and_it_is_made_again);
}

static void share_with_the_tester(void)
{
	object_share(view, handle, &tester, 1);
}

static void read_the_share(void)
{
	OK(slabd_borrow(cache, handle, &object));
	OK(slabd_release(cache, object.handle));
}

static void a_sweep_does_not_free_a_stopped_senders_share(void **state)
{
	create(1);
	RACE(NULL, hold, share_with_the_tester, sweep, read_the_share);
}

static void publish(void)
{
	hold();
	OK(slabd_publish(cache, handle, 0, 0));
}

static void borrow(void)
{
	client_won =
		ticket_borrow(view, handle, cache->peer, tag_of(cache->peer), &object.handle) == 0;
}

static void revoke_and_take(void)
{
	OK(slabd_revoke(cache, handle));
	take_if_free();
}

static void revoke_and_publish_again(void)
{
	revoke_and_take();
	if (tester_won)
		OK(slabd_publish(cache, object.handle, 0, 0));
}

static void only_one_won_and_it_is_revoked(void)
{
	assert_int_not_equal(client_won, tester_won);
	if (tester_won)
		OK(slabd_revoke(cache, object.handle));
}

static void a_stopped_reader_does_not_borrow_what_has_been_freed(void **state)
{
	create(1);
	RACE(publish, NULL, borrow, revoke_and_take, only_one_won);
}

static void a_stopped_reader_does_not_borrow_the_next_use(void **state)
{
	create(1);
	RACE(publish, NULL, borrow, revoke_and_publish_again, only_one_won_and_it_is_revoked);
}

static void become_the_last_reader(void)
{
	hold();
	REQUIRE(slabd_share(cache, handle, 0, &(slabd_peer){ peer_of(cache) }, 1) == 1);
	REQUIRE(slabd_borrow(cache, handle, &object) == 0);
}

static void let_the_ticket_go(void)
{
	ticket_release(view, object.handle);
}

static void sweep_and_take(void)
{
	sweep();
	take_if_free();
}

static void a_stopped_last_reader_does_not_free_the_next_use(void **state)
{
	create(1);
	RACE(NULL, become_the_last_reader, let_the_ticket_go, sweep_and_take, it_is_free_again);
}

static struct bell *bell(void)
{
	return &view->header->released_bell;
}

/* It has a count of one, so it is readable until a ringer has woken the pollers. */
static struct kept_fd event = { .fd = -1 };

static bool pollers_were_woken(void)
{
	return !poll(&(struct pollfd){ .fd = event.fd, .events = POLLIN }, 1, 0);
}

static void begin_to_poll(void)
{
	kept_fd_close(&event);
	event = kept_fd_make(eventfd(1, EFD_CLOEXEC | EFD_SEMAPHORE));
	bell_arm_for_poll(bell());
}

static void ring(void)
{
	bell_ring(bell(), &event);
}

static void poll_again_if_woken(void)
{
	tester_won = pollers_were_woken();
	if (tester_won)
		bell_arm_for_poll(bell());
	else
		assert_true(bell_is_armed(bell()));
}

static void it_is_armed_for_whoever_polls(void)
{
	assert_int_equal(bell_is_armed(bell()), tester_won);
}

static void a_stopped_ringer_disarms_no_poller_that_it_has_not_woken(void **state)
{
	create(1);
	RACE(begin_to_poll, NULL, ring, poll_again_if_woken, it_is_armed_for_whoever_polls);
	kept_fd_close(&event);
}

static void join(void)
{
	REQUIRE(broadcast_join(&queue->view, subscription_make(cache->peer, 8, false)) == 0);
}

static void send_two(void)
{
	OK(send_number(cache, queue, 0, 0) ?: send_number(cache, queue, 1, 0));
}

static void the_joiner_has_missed_nothing(void)
{
	assert_true(atomic_load(&queue->view.progress[0].cursor) >= queue_head(&queue->view));
}

static void a_stopped_joiner_does_not_start_at_what_has_been_trimmed(void **state)
{
	create(4);
	queue = QUEUE(cache, "q", BROADCAST, .depth = 8, .retain = 1);
	RACE(NULL, NULL, join, send_two, the_joiner_has_missed_nothing);
}

/* As a subscriber leaves it that has moved its cursor and not yet trimmed. */
static void pass_one_message(void)
{
	OK(send_number(cache, queue, 0, 0));
	atomic_fetch_add(&queue->view.progress[0].cursor, 1);
}

static void trim(void)
{
	broadcast_trim(&queue->view, queue_tail(&queue->view), TRIM_FULLY, 1);
}

/* The last message has the cell of the one that was passed. */
static void go_round_the_ring(void)
{
	for (uint64_t i = 0; i < queue->view.cell_mask; i++) {
		OK(send_number(cache, queue, 0, 0));
		expect_number(cache, queue, 0);
	}
	OK(send_number(cache, queue, 1, 0));
}

static void the_last_message_is_there(void)
{
	struct slabd_message message;

	OK(slabd_receive(queue, 0, &message));
	OK(slabd_release(cache, message.object.handle));
}

static void subscribe(void)
{
	create(4);
	queue = QUEUE(cache, "q", BROADCAST, .depth = 8);
	OK(slabd_queue_subscribe(queue, 0, 0));
}

static void a_stopped_trim_does_not_withdraw_a_message_of_the_next_lap(void **state)
{
	subscribe();
	RACE(pass_one_message, NULL, trim, go_round_the_ring, the_last_message_is_there);
}

/* A process that is stopped at the first instruction after some write. */

static void step(pid_t pid, int request)
{
	int status;

	assert_int_equal(ptrace(request, pid, NULL, NULL), 0);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);
}

static struct child client_stopped_before(void (*call)(void))
{
	struct child child;

	race = (struct race){ .call = call };
	child = client_start();
	stepper_advance(child, &(struct plan){ .request = PTRACE_SINGLESTEP });
	return child;
}

static void a_trim_that_dies_as_it_moves_head_leaks_nothing(void **state)
{
	struct child child;

	subscribe();
	pass_one_message();
	child = client_stopped_before(trim);
	while (!queue_head(&queue->view))
		step(child.pid, PTRACE_SINGLESTEP);
	child_kill(child);
	sweep();
	assert_gives_out(cache, 4);
}

static void sleep_on_the_bell(void *unused)
{
	view = cache_view(cache);
	futex_wait(&bell()->sleepers, bell_arm_for_sleep(bell()), PATIENCE_MS * INT64_C(1000));
	pause();
}

static void a_ringer_that_stops_as_it_disarms_leaves_no_sleeper(void **state)
{
	struct child ringer, sleeper;

	create(1);
	ringer = client_stopped_before(ring);
	sleeper = spawn(sleep_on_the_bell, NULL);
	EVENTUALLY(bell_is_armed(bell()));
	wait_until_asleep(sleeper);
	while (bell_is_armed(bell()))
		step(ringer.pid, PTRACE_SINGLESTEP);
	assert_int_equal(syscall(SYS_futex, &bell()->sleepers, FUTEX_WAKE, 1, NULL, NULL, 0), 0);
}

static void *fork_when_told(void *unused)
{
	hear(parent);
	if (!fork()) {
		tell(parent, getpid());
		poll(&(struct pollfd){ .fd = parent.channel }, 1, 3 * PATIENCE_MS);
		_exit(0);
	}
	return NULL;
}

/* The thread lives only within the call, or it could take a SIGSTOP that is for the stepper. */
static void attach_beside_a_forker(void)
{
	pthread_t forker;

	REQUIRE(pthread_create(&forker, NULL, fork_when_told, NULL) == 0);
	REQUIRE(slabd_cache_open(fixture.link, "c", &leaver) == 0);
	REQUIRE(pthread_join(forker, NULL) == 0);
}

static bool has_the_cache_open(pid_t pid)
{
	return strstr(shell(0, "ls -l /proc/%d/fd", pid), "memfd:slabd:c");
}

static void a_fork_during_an_attach_does_not_inherit_the_lock(void **state)
{
	struct child child;

	create(1);
	child = client_stopped_before(attach_beside_a_forker);
	while (!has_the_cache_open(child.pid))
		step(child.pid, PTRACE_SYSCALL);
	tell(child, 0);
	EVENTUALLY(poll(&(struct pollfd){ .fd = child.channel, .events = POLLIN }, 1, 0) ||
		   strstr(shell(0, "cat /proc/%d/task/*/wchan || true", child.pid), "futex"));
	stepper_finish_call(child);
	assert_false(has_the_cache_open((pid_t)hear(child)));
}

/*
 * Steps the daemon's loop through a request, until `is_done` says so or finds something wrong. To
 * save time it goes by system calls until `is_near`, which must come before the first write.
 */
static void follow_the_daemon(const char *request, bool (*is_near)(int socket),
			      bool (*is_done)(const struct ledger_file *))
{
	const struct ledger_file *ledger;
	int socket;

	skip_if(SANITIZED, "sanitizer");
	ledger = ledger_map();
	socket = raw_connect();
	assert_int_equal(ptrace(PTRACE_ATTACH, fixture.daemon, NULL, NULL), 0);
	assert_int_equal(waitpid(fixture.daemon, NULL, 0), fixture.daemon);
	raw_send(socket, request);
	while (!is_near(socket))
		step(fixture.daemon, PTRACE_SYSCALL);
	/* Up to the next system call, the daemon only takes in what it has just read. */
	step(fixture.daemon, PTRACE_SYSCALL);
	assert_false(is_done(ledger));
	while (!is_done(ledger))
		step(fixture.daemon, PTRACE_SINGLESTEP);
	assert_int_equal(ptrace(PTRACE_DETACH, fixture.daemon, NULL, NULL), 0);
	json_decref(raw_receive(socket, NULL));
	close(socket);
}

static bool request_is_read(int socket)
{
	int unread;

	assert_int_equal(ioctl(socket, TIOCOUTQ, &unread), 0);
	return !unread;
}

static bool slab_is_allocated(int socket)
{
	return resident_bytes("c") >= (int64_t)MIB;
}

/* A failure leaves the daemon traced, and it could then not be stopped in the usual way. */
static int traced_teardown(void **state)
{
	daemon_kill();
	return fixture_teardown(state);
}

#define TRACING_TEST(function) \
	cmocka_unit_test_setup_teardown(function, fixture_setup, traced_teardown)

/* Also checks that clients, and a new daemon, would find the slab of a word that is there. */
static bool slab_is_recorded(const struct ledger_file *ledger)
{
	const bool is_live = atomic_load((const atomic_word *)&ledger->slabs[1]);

	assert_true(!is_live || ledger->header.slab_end);
	assert_true(first_state() == ABSENT || (is_live && slab_is_present(view, 0)));
	return is_live;
}

static bool has_grown(const struct ledger_file *ledger)
{
	return slab_is_recorded(ledger) && first_state() == FREE;
}

static bool has_shrunk(const struct ledger_file *ledger)
{
	return !slab_is_recorded(ledger);
}

static void a_slab_is_recorded_at_every_instruction_of_its_growth(void **state)
{
	view = cache_view(CREATE("c", .object_size = MIB, .limit = 1));
	follow_the_daemon(
		"{\"method\":\"io.slabd.Grow\",\"parameters\":{\"name\":\"c\",\"objects\":1}}",
		slab_is_allocated, has_grown);
}

static void a_slab_is_recorded_at_every_instruction_of_its_reaping(void **state)
{
	view = cache_view(CREATE("c", .object_size = 64, .limit = 1, .prewarm = 1));
	follow_the_daemon("{\"method\":\"io.slabd.Shrink\",\"parameters\":{\"name\":\"c\"}}",
			  request_is_read, has_shrunk);
}

static bool clients_know_of_the_destruction(const struct ledger_file *ledger)
{
	const bool destroyed = atomic_load(&view->header->destroyed);

	assert_true(!destroyed || ledger->header.destroyed);
	return destroyed;
}

static void a_destruction_is_recorded_before_clients_see_it(void **state)
{
	create(1);
	follow_the_daemon("{\"method\":\"io.slabd.DestroyCache\",\"parameters\":{\"name\":\"c\"}}",
			  request_is_read, clients_know_of_the_destruction);
}

/* What a killed daemon leaves. */

static void a_new_daemon_leaves_held_objects_alone(void **state)
{
	create(2);
	hold();
	atomic_store(&view->words[!handle_index(handle)], 0);
	manager_kill_daemon();
	assert_sound("c");
	OK(slabd_release(cache, handle));
}

static void a_new_daemon_punches_a_slab_that_was_allocated_and_not_recorded(void **state)
{
	AUTO_CLOSE int readable = -1, fd = -1;

	view = cache_view(CREATE("c", .object_size = MIB, .limit = 1));
	readable = daemon_file("slabd", "c");
	fd = reopen_to_write(readable);
	assert_int_equal(fallocate(fd, 0, (off_t)view->geometry.at[ARRAY_OBJECTS], MIB), 0);
	manager_kill_daemon();
	EVENTUALLY(resident_bytes("c") < (int64_t)MIB);
}

static void a_new_daemon_finishes_a_destruction(void **state)
{
	create(1);
	ledger_map()->header.destroyed = true;
	manager_kill_daemon();
	EVENTUALLY(manager_stored_count() == 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_dead_senders_ticket_does_not_keep_the_next_share_alive),
		TEST(a_sweep_frees_what_its_last_reader_let_go_half_way),
		TEST(a_sweep_restores_hints_that_were_lost_or_half_added),
		TEST(a_late_offer_does_not_reach_the_next_peer_in_the_slot),
		TEST(a_joiner_is_not_misled_by_a_tail_that_lags),
		TEST(a_slot_is_not_given_out_before_it_is_swept),
		TEST(a_lock_that_outlasts_the_report_of_its_close_is_probed_again),
		TEST(a_token_reports_a_death_though_a_forked_child_lives),
		TEST(a_death_is_noticed_though_its_report_was_lost),
		TEST(a_stopped_sender_frees_its_offer_to_the_dead_and_nothing_else),
		TEST(a_stopped_sender_frees_its_share_with_the_dead),
		TEST(a_stopped_claim_does_not_take_what_another_has_claimed),
		TEST(a_stopped_revoke_does_not_free_what_another_has_claimed),
		TEST(a_stopped_reaper_does_not_close_what_has_been_acquired),
		TEST(a_sweep_does_not_free_a_stopped_senders_share),
		TEST(a_stopped_reader_does_not_borrow_what_has_been_freed),
		TEST(a_stopped_reader_does_not_borrow_the_next_use),
		TEST(a_stopped_last_reader_does_not_free_the_next_use),
		TEST(a_stopped_ringer_disarms_no_poller_that_it_has_not_woken),
		TEST(a_stopped_joiner_does_not_start_at_what_has_been_trimmed),
		TEST(a_stopped_trim_does_not_withdraw_a_message_of_the_next_lap),
		TEST(a_trim_that_dies_as_it_moves_head_leaks_nothing),
		TEST(a_ringer_that_stops_as_it_disarms_leaves_no_sleeper),
		TEST(a_fork_during_an_attach_does_not_inherit_the_lock),
		TRACING_TEST(a_slab_is_recorded_at_every_instruction_of_its_growth),
		TRACING_TEST(a_slab_is_recorded_at_every_instruction_of_its_reaping),
		TRACING_TEST(a_destruction_is_recorded_before_clients_see_it),
		MANAGED_TEST(a_new_daemon_leaves_held_objects_alone),
		MANAGED_TEST(a_new_daemon_punches_a_slab_that_was_allocated_and_not_recorded),
		MANAGED_TEST(a_new_daemon_finishes_a_destruction),
	};

	/* Each daemon would otherwise take a second to exit under the thread sanitizer. */
	setenv("TSAN_OPTIONS", "atexit_sleep_ms=0", false);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
