/*
 * A pipeline and a broadcast run at full speed, in threads and forked children, while their
 * processes and the daemon are killed and stopped. Every numbered message is accounted for.
 *
 *	producers -> "first" -> stages -> "second" -> sinks
 *	publishers -> "all" -> subscribers that hold, subscribers that drop, and a lasting auditor
 *
 * The sinks' queue allows no repeats, and they refuse some messages, so that many fail. Those are
 * read and given back all the time, and fill the cache until they give way.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "tests/support/manager.h"
#include "tests/support/queues.h"

#define DEFAULT_KILLS 400
#define THREADS 2
#define BATCH 4
#define OBJECT_SIZE (8 * KIB)
#define LIMIT 400
/* A stream is what one thread sends, so its order is promised. */
#define STREAM_LENGTH 2048
#define STREAMS_A_KILL 256

enum hop {
	FIRST,
	SECOND,
	HOPS
};

struct fate {
	_Atomic uint64_t deliveries_seen[HOPS]; /* a bit for each value of `deliveries` */
	_Atomic uint64_t first_sequence;	/* plus one */
	_Atomic bool finished, is_kept;
};

static struct board {
	_Atomic uint64_t violations, repeats, drops;
	_Atomic uint32_t stream_count;
	uint32_t streams_max;
	struct stream {
		bool broadcast;
		_Atomic uint32_t returned; /* sends */
		_Atomic uint32_t audited;
		struct fate fates[STREAM_LENGTH];
	} streams[];
} * board;

struct payload {
	uint32_t stream, number;
	bool edited, has_meta;
};

static slabd_cache *cache;
static slabd_queue *queues[HOPS], *all, *failed;

/* Counted on the board, since this process may be killed before anyone sees how it ended. */
#define INSIST(condition)                                              \
	((condition) ? (void)0                                         \
		     : ((void)atomic_fetch_add(&board->violations, 1), \
			require_failed(#condition, __FILE__, __LINE__)))

/* Nobody can edit it later. Its metadata is its stream and its number. */
static int send_a_clone(slabd_queue *queue, const struct slabd_object *object)
{
	struct payload *payload = object->data;
	/* A copy, since ThreadSanitizer cannot see that another process orders a later read. */
	const struct payload meta = *payload;
	const struct slabd_envelope envelope = { sizeof(envelope), &meta,
						 offsetof(struct payload, edited) };

	payload->edited = payload->has_meta = true;
	return slabd_send_envelope(queue, clone_of(cache, object).handle, object->size, &envelope,
				   -1)
		       ?: slabd_release(cache, object->handle);
}

static bool envelope_is_right(const struct slabd_message *message)
{
	const struct payload *payload = message->object.data;

	return payload->has_meta
		       ? message->meta && memcmp(message->meta, payload, message->meta_size) == 0
		       : !message->meta;
}

static void send_stream(slabd_queue *queue, uint64_t *seed)
{
	const uint32_t id = board->stream_count++;
	struct stream *stream = &board->streams[id];

	while (id >= board->streams_max)
		pause();
	stream->broadcast = queue == all;
	for (uint32_t number = 0; number + BATCH <= STREAM_LENGTH;) {
		const size_t count = 1 + random_next(seed) % BATCH;
		struct slabd_object objects[BATCH];

		for (size_t i = 0; i < count; i++) {
			INSIST(slabd_acquire_wait(cache, -1, &objects[i]) == 0);
			*(struct payload *)objects[i].data = (struct payload){ id, number + i };
		}
		for (size_t sent = 0; sent < count;) {
			const int r = count == 1 ? send_a_clone(queue, objects) ?: 1
						 : slabd_send_bulk(queue, objects + sent,
								   count - sent, -1);

			INSIST(r > 0);
			sent += r;
			stream->returned = number += r;
		}
	}
}

static void *send_streams(void *queue)
{
	uint64_t seed = test_seed() + gettid();

	for (;;) {
		/* A sanitizer's allocator may be locked by another thread at the fork. */
		const pid_t pid = SANITIZED || random_next(&seed) % 2 ? -1 : fork();

		if (pid <= 0)
			send_stream(queue, &seed);
		if (pid == 0)
			_exit(0);
		if (pid > 0)
			waitpid(pid, NULL, 0);
	}
	return NULL;
}

static struct fate *record_delivery(enum hop hop, const struct slabd_message *message)
{
	const struct payload *payload = message->object.data;
	struct fate *fate = &board->streams[payload->stream].fates[payload->number];
	const uint64_t bit = UINT64_C(1) << message->deliveries;

	/* Each delivery has a higher count than any before it, so no repeat is unmarked. */
	INSIST(atomic_fetch_or(&fate->deliveries_seen[hop], bit) < bit);
	INSIST(envelope_is_right(message));
	INSIST(hop != FIRST || !fate->first_sequence ||
	       fate->first_sequence == message->sequence + 1);
	INSIST(message->object.size == (hop == FIRST ? OBJECT_SIZE : sizeof(*payload)));
	if (hop == FIRST)
		fate->first_sequence = message->sequence + 1;
	board->repeats += message->deliveries > 1;
	return fate;
}

static void *relay(void *from)
{
	const enum hop hop = from == queues[FIRST] ? FIRST : SECOND;
	uint64_t seed = test_seed() + gettid();

	for (;;) {
		struct slabd_message messages[BATCH];
		const int count =
			slabd_receive_bulk(from, -1, messages, 1 + random_next(&seed) % BATCH);

		INSIST(count > 0);
		for (const struct slabd_message *message = messages; message < messages + count;
		     message++) {
			struct fate *fate = record_delivery(hop, message);
			struct payload *payload = message->object.data;

			if (message->deliveries == 1 && random_next(&seed) % 64 == 0) {
				INSIST(slabd_requeue(from, message->object.handle) == 0);
			} else if (hop == FIRST) {
				if (!(message->flags & SLABD_MESSAGE_SHARED))
					payload->edited = true;
				/* The lease then moves to a ticket, and so the payload must be
				 * ready. */
				if (random_next(&seed) % 8 == 0)
					INSIST(slabd_release(
						       cache,
						       clone_of(cache, &message->object).handle) ==
					       0);
				INSIST(slabd_send(queues[SECOND], message->object.handle,
						  sizeof(*payload), -1) == 0);
			} else {
				INSIST(payload->edited && message->object.size == sizeof(*payload));
				fate->finished = true;
				INSIST(slabd_release(cache, message->object.handle) == 0);
			}
		}
	}
	return NULL;
}

static void subscribe_and_follow(unsigned flags, bool audit)
{
	uint64_t next = 0;

	INSIST(slabd_queue_subscribe(all, flags ? 2 : 0, flags) == 0);
	if (audit)
		tell(parent, 0);
	for (bool first = true;; first = false) {
		struct slabd_message message;
		struct payload payload;

		INSIST(slabd_receive(all, -1, &message) == 0);
		payload = *(struct payload *)message.object.data;
		INSIST((first || message.sequence == next + message.dropped) &&
		       (flags || !message.dropped));
		INSIST(board->streams[payload.stream].broadcast && envelope_is_right(&message));
		INSIST(!audit || board->streams[payload.stream].audited++ == payload.number);
		board->drops += message.dropped;
		next = message.sequence + 1;
		INSIST(memcmp(message.object.data, &payload, offsetof(struct payload, edited)) ==
		       0);
		INSIST(slabd_release(cache, message.object.handle) == 0);
	}
}

static void run_threads(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	/* So that a kill takes its forked children too. */
	setpgid(0, 0);
	for (int i = 1; i < THREADS; i++)
		INSIST(pthread_create(&thread, NULL, body, argument) == 0);
	body(argument);
}

static void producer(void *unused)
{
	run_threads(send_streams, queues[FIRST]);
}

static void publisher(void *unused)
{
	run_threads(send_streams, all);
}

static void stage(void *unused)
{
	run_threads(relay, queues[FIRST]);
}

static void sink(void *unused)
{
	run_threads(relay, queues[SECOND]);
}

static void browser(void *unused)
{
	for (struct slabd_message message;; usleep(100)) {
		INSIST(slabd_receive(failed, -1, &message) == 0);
		INSIST(message.deliveries == 1 && message.flags &&
		       ((struct payload *)message.object.data)->edited);
		INSIST(slabd_requeue(failed, message.object.handle) == 0);
	}
}

static void holder(void *unused)
{
	subscribe_and_follow(0, false);
}

static void dropper(void *unused)
{
	subscribe_and_follow(SLABD_DROP_OLDEST, false);
}

static void auditor(void *unused)
{
	subscribe_and_follow(0, true);
}

/* The senders come first, and the browser last. */
#define SENDERS 4
static void (*const parts[])(void *) = { producer, producer, publisher, publisher, stage,  stage,
					 sink,	   sink,     holder,	dropper,   browser };

static void kill_with_children(struct child child)
{
	kill(child.pid, SIGSTOP);
	kill(-child.pid, SIGKILL);
	child_kill(child);
}

static void note_the_failed(void)
{
	struct slabd_message message;

	while (slabd_receive(failed, 0, &message) == 0) {
		const struct payload *payload = message.object.data;

		assert_false(atomic_exchange(
			&board->streams[payload->stream].fates[payload->number].is_kept, true));
		OK(slabd_release(cache, message.object.handle));
	}
}

/* A message that has given way may also have been finished, or counted by a process that then died.
 */
static uint64_t check_streams(uint64_t kills)
{
	const uint64_t given_way = count_of("c", "given_way");
	uint64_t messages = 0, missing = 0;

	for (const struct stream *stream = board->streams;
	     stream < board->streams + MIN(board->stream_count, board->streams_max); stream++) {
		uint64_t last_sequence = 0;

		messages += stream->returned;
		if (stream->broadcast) {
			assert_in_range(stream->audited, stream->returned,
					stream->returned + BATCH);
			continue;
		}
		for (uint32_t number = 0; number < MIN(stream->returned + BATCH, STREAM_LENGTH);
		     number++) {
			const struct fate *fate = &stream->fates[number];

			/* One whose send did not return need not have arrived. */
			if (!fate->finished && !fate->is_kept &&
			    (number < stream->returned || fate->deliveries_seen[FIRST])) {
				assert_true(fate->deliveries_seen[FIRST]);
				missing++;
			}
			assert_true(!fate->first_sequence || fate->first_sequence > last_sequence);
			last_sequence = fate->first_sequence ?: last_sequence;
		}
	}
	assert_in_range(given_way, missing, missing + 2 * kills * THREADS * BATCH);
	return messages;
}

static void a_storm_of_kills_loses_no_message(void **state)
{
	const char *asked = getenv("KILLS");
	const long kills = asked ? strtol(asked, NULL, 10) : DEFAULT_KILLS;
	const size_t streams_max = MIN(kills * STREAMS_A_KILL, 1 << 18);
	struct child children[ARRAY_SIZE(parts)];
	uint64_t seed = test_seed();

	board = mmap(NULL, sizeof(*board) + streams_max * sizeof(struct stream),
		     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	board->streams_max = streams_max;
	configure("[daemon]\nreap-interval = 5ms");
	cache = CREATE("c", .object_size = OBJECT_SIZE, .limit = LIMIT, .max_readers = 8);
	queues[FIRST] = QUEUE(cache, "first", .depth = 14, .max_deliveries = 63);
	queues[SECOND] = QUEUE(cache, "second", .depth = 5);
	failed = failed_of(queues[SECOND]);
	all = QUEUE(cache, "all", BROADCAST, .depth = 12, .retain = 3);
	hear(spawn(auditor, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		children[i] = spawn(parts[i], NULL);

	for (long killed = 1; killed <= kills && !board->violations; killed++) {
		const size_t victim = random_next(&seed) % ARRAY_SIZE(parts);
		const pid_t stopped = children[random_next(&seed) % ARRAY_SIZE(parts)].pid;

		usleep(random_next(&seed) % 4000);
		kill(stopped, SIGSTOP);
		usleep(random_next(&seed) % 1000);
		kill_with_children(children[victim]);
		/* The daemon is killed just as it has a death to deal with. */
		if (killed % 10 == 0) {
			usleep(random_next(&seed) % 300);
			manager_kill_daemon();
		}
		if (stopped != children[victim].pid)
			kill(stopped, SIGCONT);
		children[victim] = spawn(parts[victim], NULL);
	}

	for (size_t i = 0; i < SENDERS; i++)
		kill_with_children(children[i]);
	child_kill(children[ARRAY_SIZE(parts) - 1]);
	EVENTUALLY(board->violations ||
		   (count_of("c", "attachments") == 1 + ARRAY_SIZE(parts) - SENDERS &&
		    queue_count("all", "waiting") == 0 && count_of("c", "active_objects") == 3));
	assert_int_equal(board->violations, 0);
	assert_int_equal(queue_count("first", "abandoned"), 0);
	children_kill_all();
	assert_sound("c");
	note_the_failed();
	assert_true(board->repeats && board->drops);
	print_message("%ld kills; %ld messages, %ld repeats, %ld drops, %ld given way\n", kills,
		      (long)check_streams(kills), (long)board->repeats, (long)board->drops,
		      (long)count_of("c", "given_way"));
	assert_gives_out(cache, LIMIT - 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = { MANAGED_TEST(a_storm_of_kills_loses_no_message) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
