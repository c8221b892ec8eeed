/* Random calls on real queues must give the same results as a model with no cleverness in it. */
#include "tests/support/queues.h"

#define CLIENTS 3
#define LIMIT 64
#define DEPTH 3
#define RETAIN 2
#define DELIVERIES 3
#define POCKETS 2
#define STEPS 20000

struct letter {
	uint64_t number;
	uint32_t deliveries;
	uint64_t sequence;
	bool has_failed;
};

/* Messages that are set aside. */
static struct pile {
	struct letter letters[LIMIT];
	size_t count;
} repeats, failures;

/* Everything that has ever been in a queue, by sequence. */
static struct log {
	struct letter letters[STEPS * POCKETS];
	uint64_t head, tail;
} work, broadcast;

static struct client {
	slabd_cache *cache;
	slabd_queue *work, *failed, *broadcast;
	uint32_t depth; /* of its subscription, or 0 */
	bool drops;
	uint64_t cursor;
	struct pocket {
		struct slabd_object object;
		struct letter letter; /* with no deliveries, it was acquired and not received */
	} pockets[POCKETS];
} clients[CLIENTS];

static uint64_t seed;

static void client_open(struct client *client)
{
	*client = (struct client){ CREATE("c", .object_size = 64, .limit = LIMIT, .reserve = LIMIT,
					  .max_readers = CLIENTS) };
	client->work = QUEUE(client->cache, "work", .depth = DEPTH, .max_deliveries = DELIVERIES);
	client->failed = failed_of(client->work);
	client->broadcast =
		QUEUE(client->cache, "all", BROADCAST, .depth = DEPTH, .retain = RETAIN);
}

static void model_give_back(struct pocket *pocket, bool by_closing)
{
	struct letter *letter = &pocket->letter;

	if (!pocket->object.handle || !letter->deliveries)
		return;
	letter->has_failed |= letter->deliveries >= (by_closing ? 63 : DELIVERIES);
	if (letter->has_failed)
		failures.letters[failures.count++] = *letter;
	else if (by_closing)
		repeats.letters[repeats.count++] = *letter;
	else
		work.letters[work.tail++] = *letter;
	pocket->object.handle = 0;
}

/* The one with this sequence, or else the lowest. */
static struct letter pile_take(struct pile *pile, uint64_t sequence)
{
	struct letter *chosen = pile->letters, letter;

	for (struct letter *other = chosen; other < pile->letters + pile->count; other++)
		if (chosen->sequence != sequence &&
		    (other->sequence == sequence || other->sequence < chosen->sequence))
			chosen = other;
	letter = *chosen;
	*chosen = pile->letters[--pile->count];
	return letter;
}

static void client_reattach(struct client *client)
{
	queue_close(client->work);
	cache_close(client->cache);
	queue_close(client->failed);
	queue_close(client->broadcast);
	for (int i = 0; i < POCKETS; i++)
		model_give_back(&client->pockets[i], true);
	client_open(client);
	assert_int_equal(slabd_queue_count(client->work), work.tail - work.head + repeats.count);
}

static uint64_t model_next(const struct client *client)
{
	return client->drops
		       ? MAX(client->cursor, broadcast.tail - MIN(broadcast.tail, client->depth))
		       : client->cursor;
}

static bool model_broadcast_has_room(void)
{
	for (const struct client *client = clients; client < clients + CLIENTS; client++)
		if (client->depth && !client->drops &&
		    broadcast.tail - client->cursor >= client->depth)
			return false;
	return true;
}

static int64_t model_in_use(void)
{
	uint64_t oldest = broadcast.tail - MIN(broadcast.tail, RETAIN);
	int64_t count = (int64_t)(work.tail - work.head + repeats.count);

	for (const struct client *client = clients; client < clients + CLIENTS; client++) {
		if (client->depth)
			oldest = MIN(oldest, model_next(client));
		for (int i = 0; i < POCKETS; i++)
			count += client->pockets[i].object.handle != 0;
	}
	return count + (int64_t)(broadcast.tail - oldest);
}

/* A send reads no cursor, so what it pushes past `retain` may stay until the next receive. */
static uint64_t model_untrimmed(void)
{
	uint64_t most = 0;

	for (const struct client *client = clients; client < clients + CLIENTS; client++)
		if (client->depth)
			most = MAX(most, broadcast.tail - client->cursor);
	return most;
}

static void try_send(struct client *client, struct pocket *pocket, bool to_all)
{
	struct log *log = to_all ? &broadcast : &work;
	const bool room = to_all ? model_broadcast_has_room() : work.tail - work.head < DEPTH;

	assert_int_equal(
		slabd_send(to_all ? client->broadcast : client->work, pocket->object.handle, 8, 0),
		room ? 0 : -EAGAIN);
	if (!room)
		return;
	log->letters[log->tail] = (struct letter){ pocket->letter.number, .sequence = log->tail };
	log->tail++;
	assert_int_equal(slabd_release(client->cache, pocket->object.handle), -ESTALE);
	pocket->object.handle = 0;
}

static void try_requeue(struct client *client, struct pocket *pocket)
{
	assert_int_equal(slabd_requeue(client->work, pocket->object.handle),
			 pocket->letter.deliveries ? 0 : -EINVAL);
	if (pocket->letter.deliveries)
		model_give_back(pocket, false);
}

static void try_receive(struct client *client, struct pocket *pocket)
{
	const bool any = repeats.count || work.head < work.tail;
	struct slabd_message message;

	assert_int_equal(slabd_receive(client->work, 0, &message), any ? 0 : -EAGAIN);
	if (!any)
		return;
	*pocket = (struct pocket){ message.object, repeats.count ? pile_take(&repeats, UINT64_MAX)
								 : work.letters[work.head++] };
	assert_int_equal(message.sequence, pocket->letter.sequence);
	assert_int_equal(message.deliveries, ++pocket->letter.deliveries);
	assert_int_equal(number_in(&message.object), pocket->letter.number);
}

static void try_receive_failed(struct client *client, struct pocket *pocket)
{
	struct slabd_message message;

	assert_int_equal(slabd_receive(client->failed, 0, &message), failures.count ? 0 : -EAGAIN);
	if (!failures.count)
		return;
	*pocket = (struct pocket){ message.object, pile_take(&failures, message.sequence) };
	assert_int_equal(message.sequence, pocket->letter.sequence);
	assert_int_equal(message.deliveries, pocket->letter.deliveries);
	assert_int_equal(number_in(&message.object), pocket->letter.number);
}

static void try_follow(struct client *client)
{
	const uint64_t next = model_next(client), wanted = 1 + random_next(&seed) % 2;
	const int count = (int)MIN(broadcast.tail - next, wanted);
	struct slabd_message messages[2];

	assert_int_equal(slabd_receive_bulk(client->broadcast, 0, messages, wanted),
			 client->depth ? count ?: -EAGAIN : -ENOTCONN);
	for (int i = 0; client->depth && i < count; i++) {
		assert_int_equal(messages[i].sequence, next + i);
		assert_int_equal(messages[i].dropped, i ? 0 : next - client->cursor);
		assert_int_equal(number_in(&messages[i].object),
				 broadcast.letters[next + i].number);
		OK(slabd_release(client->cache, messages[i].object.handle));
		client->cursor = next + i + 1;
	}
}

static void toggle_subscription(struct client *client)
{
	if (client->depth) {
		queue_close(client->broadcast);
		client->broadcast = queue_open(client->cache, "all");
		client->depth = 0;
		return;
	}
	client->depth = 1 + random_next(&seed) % DEPTH;
	client->drops = random_next(&seed) % 2;
	client->cursor = broadcast.tail - MIN(broadcast.tail, MIN(RETAIN, client->depth));
	OK(slabd_queue_subscribe(client->broadcast, client->depth,
				 client->drops ? SLABD_DROP_OLDEST : 0));
}

static void step(void)
{
	struct client *client = &clients[random_next(&seed) % CLIENTS];
	struct pocket *pocket = &client->pockets[random_next(&seed) % POCKETS];
	const uint64_t roll = random_next(&seed) % 100, number = random_next(&seed);

	if (roll < 1) {
		client_reattach(client);
	} else if (roll < 4) {
		toggle_subscription(client);
	} else if (roll < 25) {
		try_follow(client);
	} else if (!pocket->object.handle && roll < 60) {
		*pocket = (struct pocket){ numbered(client->cache, number), { number } };
	} else if (!pocket->object.handle && (roll < 68 || failures.count > LIMIT / 4)) {
		try_receive_failed(client, pocket);
	} else if (!pocket->object.handle) {
		try_receive(client, pocket);
	} else if (roll < 29) {
		assert_int_equal(slabd_acknowledge(client->cache, pocket->object.handle),
				 pocket->letter.deliveries ? 0 : -EINVAL);
		pocket->letter.deliveries = 0;
	} else if (roll < 75) {
		try_send(client, pocket, roll % 2);
	} else if (roll < 92) {
		try_requeue(client, pocket);
	} else {
		OK(slabd_release(client->cache, pocket->object.handle));
		pocket->object.handle = 0;
	}
}

static void random_calls_on_queues_agree_with_the_model(void **state)
{
	seed = test_seed();
	for (int i = 0; i < CLIENTS; i++)
		client_open(&clients[i]);
	for (int steps = 1; steps <= STEPS; steps++) {
		step();
		if (steps % 32 == 0) {
			assert_in_range(count_of("c", "active_objects") - model_in_use(), 0,
					model_untrimmed());
			assert_int_equal(count_of("c", "failed_objects"), failures.count);
			assert_sound("c");
		}
	}
	assert_true(queue_count("work", "abandoned") && queue_count("all", "dropped"));
}

int main(void)
{
	const struct CMUnitTest tests[] = { TEST(random_calls_on_queues_agree_with_the_model) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
