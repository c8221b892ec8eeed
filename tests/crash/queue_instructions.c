/*
 * Kills, and then stops, a real client after each instruction of each call on a queue. The client's
 * messages are numbered 1 and 2. While it is stopped, the tester takes every ring round a lap.
 */
#include <poll.h>
#include <sys/mman.h>

#include "tests/support/queues.h"
#include "tests/support/stepper.h"

#define LIMIT 12
#define DEPTH 2
#define MORE_THAN_A_LAP 34
#define FILLER 0
#define LENGTH_SENT_ON 9
#define FIRST_META "first"
#define META_SENT_ON "onward"
/*
 * From here on, a call that fails is only formatting its error, which takes thousands of
 * instructions.
 */
#define BEFORE_THE_SENTENCE 900

static slabd_cache *cache;
/* "leasing" has redelivery. The tester subscribes to "all" through `listener`. */
static slabd_queue *leasing, *plain, *all, *listener;
static slabd_queue *failed; /* of "plain" */
static struct slabd_object objects[2];
static struct slabd_message messages[2];

/* By number: the client's calls that have returned with success, which the tester reads. */
static struct {
	bool sent[3], received[3], acknowledged[3];
} * client_did;
/* By number: what has reached the tester. */
static struct {
	int times[3];
	bool first_delivery[3];
} arrived;

static void hold_two(void)
{
	for (int i = 0; i < 2; i++)
		objects[i] = numbered(cache, i + 1);
}

static void send_to(slabd_queue *queue)
{
	const int r = slabd_send(queue, objects->handle, objects->size, 0);

	client_did->sent[1] = r == 0;
	REQUIRE(r == 0 || r == -EAGAIN);
}

static void send_plain(void)
{
	send_to(plain);
}

static void send_all(void)
{
	send_to(all);
}

static void send_two_to(slabd_queue *queue)
{
	const int sent = slabd_send_bulk(queue, objects, 2, 0);

	for (int i = 0; i < sent; i++)
		client_did->sent[i + 1] = true;
}

static void send_two_plain(void)
{
	send_two_to(plain);
}

static void send_two_all(void)
{
	send_two_to(all);
}

static void receive_from(slabd_queue *queue, size_t count)
{
	const int r = count == 1 ? slabd_receive(queue, 0, messages) ?: 1
				 : slabd_receive_bulk(queue, 0, messages, count);

	REQUIRE(r > 0 || r == -EAGAIN);
	for (int i = 0; i < r; i++)
		client_did->received[number_in(&messages[i].object)] = true;
}

static void receive_plain(void)
{
	receive_from(plain, 1);
}

static void receive_lease(void)
{
	receive_from(leasing, 1);
}

static void receive_two_leases(void)
{
	receive_from(leasing, 2);
}

static void receive_all(void)
{
	receive_from(all, 1);
}

static void receive_two_all(void)
{
	receive_from(all, 2);
}

static void wait_in_vain(void)
{
	const int r = slabd_receive(leasing, 1, messages);

	REQUIRE(r == 0 || r == -ETIMEDOUT);
}

static void fill(slabd_queue *queue)
{
	hold_two();
	send_two_to(queue);
}

static void fill_plain(void)
{
	fill(plain);
}

static void fill_leasing(void)
{
	fill(leasing);
}

static void take_a_lease(void)
{
	fill_leasing();
	receive_lease();
	objects[0] = messages->object;
}

static void take_a_lease_and_fill_plain(void)
{
	take_a_lease();
	for (int i = 0; i < DEPTH; i++)
		REQUIRE(send_number(cache, plain, FILLER, 0) == 0);
}

static void send_on(void)
{
	const int r = slabd_send(plain, objects->handle, LENGTH_SENT_ON, 0);

	REQUIRE(r == 0 || r == -EAGAIN);
}

static void acknowledge_and_send(void)
{
	REQUIRE(slabd_acknowledge(cache, objects->handle) == 0);
	send_on();
}

static void release(void)
{
	REQUIRE(slabd_release(cache, objects->handle) == 0);
	client_did->acknowledged[1] = true;
}

static void requeue(void)
{
	REQUIRE(slabd_requeue(leasing, objects->handle) == 0);
}

static void take_a_last_delivery(void)
{
	fill_plain();
	receive_plain();
	objects[0] = messages->object;
}

static void requeue_plain(void)
{
	REQUIRE(slabd_requeue(plain, objects->handle) == 0);
}

static void fail_one(void)
{
	take_a_last_delivery();
	requeue_plain();
}

static void receive_failed(void)
{
	receive_from(failed, 1);
}

static void take_a_failed_one(void)
{
	fail_one();
	receive_failed();
	objects[0] = messages->object;
}

static void send_to_leasing(void)
{
	REQUIRE(slabd_send(leasing, objects->handle, objects->size, 0) == 0);
}

static void clone_it(void)
{
	clone_of(cache, objects);
}

static void hold_a_clone(void)
{
	struct slabd_object original = numbered(cache, 1);

	objects[0] = clone_of(cache, &original);
	REQUIRE(slabd_release(cache, original.handle) == 0);
}

static void take_a_leased_clone(void)
{
	hold_a_clone();
	REQUIRE(send_with_meta(leasing, objects, FIRST_META, NULL) == 0);
	client_did->sent[1] = true;
	receive_lease();
	objects[0] = messages->object;
}

static void send_on_in_a_new_envelope(void)
{
	objects->size = LENGTH_SENT_ON;
	REQUIRE(send_with_meta(plain, objects, META_SENT_ON, NULL) != -ESTALE);
}

static void subscribe_and_broadcast_a_clone(void)
{
	REQUIRE(slabd_queue_subscribe(all, 0, SLABD_DROP_OLDEST) == 0);
	hold_a_clone();
	REQUIRE(send_with_meta(all, objects, FIRST_META, NULL) == 0);
	client_did->sent[1] = true;
}

static void subscribe(void)
{
	REQUIRE(slabd_queue_subscribe(all, 0, SLABD_DROP_OLDEST) == 0);
}

static void subscribe_and_fill(void)
{
	subscribe();
	fill(all);
}

static void subscribe_holding_and_fill(void)
{
	REQUIRE(slabd_queue_subscribe(all, 0, 0) == 0);
	fill(all);
}

static void fill_all(void)
{
	fill(all);
}

static void unsubscribe(void)
{
	slabd_queue_close(all);
}

static const struct operation {
	const char *name;
	void (*prepare)(void), (*perform)(void);
	bool may_lose_1;   /* the call ends message 1, if it gets far enough */
	bool holds_back;   /* by design, as a subscriber that does not drop */
	bool tester_polls; /* so that the client has a bell to ring */
	bool fails;
} operations[] = {
	{ "send", hold_two, send_plain },
	{ "send that rings", hold_two, send_plain, .tester_polls = true },
	{ "bulk send", hold_two, send_two_plain },
	{ "send a lease on", take_a_lease, send_on },
	{ "send a lease to a full queue", take_a_lease_and_fill_plain, send_on, .fails = true },
	{ "receive", fill_plain, receive_plain },
	{ "receive a lease", fill_leasing, receive_lease },
	{ "bulk receive", fill_leasing, receive_two_leases },
	{ "wait for a message", hold_two, wait_in_vain, .fails = true },
	{ "release a lease", take_a_lease, release, .may_lose_1 = true },
	{ "acknowledge and send", take_a_lease, acknowledge_and_send, .may_lose_1 = true },
	{ "fail a message", take_a_last_delivery, requeue_plain },
	{ "receive a failed message", fail_one, receive_failed },
	{ "retry a failed message", take_a_failed_one, send_to_leasing },
	{ "requeue", take_a_lease, requeue },
	{ "clone", hold_two, clone_it },
	{ "clone a lease", take_a_lease, clone_it },
	{ "send a clone", hold_a_clone, send_plain },
	{ "send a leased clone on", take_a_leased_clone, send_on_in_a_new_envelope },
	{ "release a leased clone", take_a_leased_clone, release, .may_lose_1 = true },
	{ "receive a broadcast clone", subscribe_and_broadcast_a_clone, receive_all },
	{ "broadcast", hold_two, send_all },
	{ "bulk broadcast", hold_two, send_two_all },
	{ "receive, dropping", subscribe_and_fill, receive_all },
	{ "bulk receive, holding", subscribe_holding_and_fill, receive_two_all,
	  .holds_back = true },
	{ "subscribe", fill_all, subscribe },
	{ "unsubscribe", subscribe_holding_and_fill, unsubscribe, .holds_back = true },
};

static const struct operation *operation;
static bool stopping; /* and not killing */

/* Each queue's first use takes a slow path, which is not what is to be stepped through. */
static void client(void *unused)
{
	slabd_queue *const queues[] = { leasing, plain, all };

	for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
		REQUIRE(slabd_send_bulk(queues[i], NULL, 0, 0) == 0 &&
			slabd_receive_bulk(queues[i], 0, NULL, 0) == 0);
	REQUIRE(slabd_receive_bulk(failed, 0, NULL, 0) == 0);
	operation->prepare();
	tell(parent, 0);
	stepper_perform(operation->perform);
}

/* Returns how many fillers there were. */
static int drain(slabd_queue *queue)
{
	const int waiting = slabd_queue_count(queue);
	struct slabd_message message;
	int fillers = 0, received = 0;

	for (; slabd_receive(queue, 0, &message) == 0; received++) {
		const uint64_t number = number_in(&message.object);
		const bool was_sent_on =
			queue == plain && number == 1 && message.object.size == LENGTH_SENT_ON;

		assert_true(number <= 2 && (message.object.size == sizeof(number) || was_sent_on) &&
			    !message.dropped);
		if (number == 1 && message.deliveries == 1 && queue != plain && queue != failed &&
		    operation->perform != send_to_leasing)
			assert_false(arrived.first_delivery[2]);
		if (number == 1 && operation->prepare == take_a_leased_clone)
			assert_true(meta_is(&message, was_sent_on ? META_SENT_ON : FIRST_META));
		arrived.times[number]++;
		arrived.first_delivery[number] |= message.deliveries == 1;
		fillers += number == FILLER;
		OK(slabd_release(cache, message.object.handle));
	}
	/* A stopped client may yet withdraw what it has half sent, and a broadcast also retains. */
	if (queue == plain && !stopping)
		assert_int_equal(received, waiting);
	return fillers;
}

static void go_round_every_ring(void)
{
	slabd_queue *const senders[] = { leasing, plain, all }, *const receivers[] = { leasing,
										       plain,
										       listener };

	for (size_t i = 0; i < ARRAY_SIZE(senders); i++) {
		drain(receivers[i]);
		for (int step = 0; step < MORE_THAN_A_LAP; step++) {
			const int r = send_number(cache, senders[i], FILLER, 0);

			if (r == -EAGAIN && operation->holds_back && senders[i] == all)
				break;
			OK(r);
			assert_int_equal(drain(receivers[i]), 1);
		}
	}
}

static void check_arrivals(void)
{
	for (int number = 1; number <= 2; number++) {
		const bool may_be_lost = operation->may_lose_1 && number == 1;
		const bool ended = may_be_lost && client_did->acknowledged[1];

		if (ended)
			assert_int_equal(arrived.times[number], 0);
		else if (client_did->sent[number] && !(may_be_lost && !stopping))
			assert_int_equal(arrived.times[number], 1);
		else
			assert_in_range(arrived.times[number], 0, !stopping);
	}
	/* A bulk send that was cut short delivers the first ones. */
	assert_true(arrived.times[1] || !arrived.times[2] || operation->may_lose_1);
}

static long trial(const struct plan *plan)
{
	slabd_queue *poller = operation->tester_polls ? queue_open(cache, "plain") : NULL;
	struct child child;
	long done;

	memset(client_did, 0, sizeof(*client_did));
	memset(&arrived, 0, sizeof(arrived));
	assert_true(!poller || slabd_queue_fd(poller, POLLIN) >= 0);
	child = spawn(client, NULL);
	hear(child);
	done = stepper_advance(child, plan);
	if (stopping) {
		go_round_every_ring();
		if (done == plan->steps)
			stepper_finish_call(child);
		assert_sound("c");
		stepper_dismiss(child);
	} else {
		child_kill(child);
	}

	queue_count("plain", "waiting");
	assert_sound("c");
	drain(leasing);
	drain(plain);
	drain(failed);
	drain(listener);
	check_arrivals();
	/* One is retained. */
	assert_gives_out(cache, LIMIT - 1);
	if (poller)
		queue_close(poller);
	return done;
}

static void try_every_operation(bool stop)
{
	/* The sanitizers' own instructions would outnumber ours many times. */
	skip_if(SANITIZED, "sanitizer");
	client_did = mmap(NULL, sizeof(*client_did), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	cache = CREATE("c", .object_size = 64, .limit = LIMIT, .reserve = LIMIT, .max_readers = 3);
	leasing = QUEUE(cache, "leasing", .depth = DEPTH, .max_deliveries = 3);
	plain = QUEUE(cache, "plain", .depth = DEPTH);
	all = QUEUE(cache, "all", BROADCAST, .depth = DEPTH, .retain = 1);
	failed = failed_of(plain);
	listener = subscriber(cache, "all", 0, 0);
	OK(send_number(cache, all, FILLER, 0));
	drain(listener);

	stopping = stop;
	for (operation = operations; operation < operations + ARRAY_SIZE(operations); operation++)
		stepper_try_every_instruction(
			operation->name,
			(struct coverage){ .first = operation->fails && !getenv("EXHAUSTIVE")
							    ? BEFORE_THE_SENTENCE
							    : 0,
					   .is_quick = QUICKLY },
			trial);
}

static void a_client_may_die_at_any_instruction_of_a_queue(void **state)
{
	try_every_operation(false);
}

static void a_client_may_stop_at_any_instruction_of_a_queue(void **state)
{
	try_every_operation(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_client_may_die_at_any_instruction_of_a_queue),
		TEST(a_client_may_stop_at_any_instruction_of_a_queue),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
