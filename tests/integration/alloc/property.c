/* Random calls on a real cache must give the same results as a model with no cleverness in it. */
#include "tests/support/support.h"

#define CLIENTS 3
#define LIMIT 5
#define READERS 2
#define OBJECT_SIZE (with_classes ? 128 * KIB : 32 * KIB)
#define NOBODY_IN_PARTICULAR (-1)

/* One for every handle that there has been. */
static struct use {
	slabd_handle handle;
	enum {
		OVER,
		OWNED,
		ON_OFFER,
		ON_SHARE,
		ON_SHOW,
		BORROWED
	} kind;
	int client;	 /* owner, taker, publisher or borrower */
	unsigned unread; /* a bit for each client */
	int borrows;
	struct use *source;
	uint64_t content;
	size_t length;
	const void *data;
} uses[8192];
static size_t use_count;
static slabd_cache *clients[CLIENTS];
static uint64_t seed;
static bool with_classes;

static int in_use(void)
{
	int count = 0;

	for (struct use *use = uses; use < uses + use_count; use++) {
		if (use->kind == ON_SHARE && !use->unread && !use->borrows)
			use->kind = OVER;
		count += use->kind != OVER && use->kind != BORROWED;
	}
	return count;
}

static struct use *begin_use(int kind, int client, const struct slabd_object *object,
			     struct use *source)
{
	uses[use_count] = (struct use){ object->handle, kind, client, .source = source,
					.data = object->data };
	if (source) {
		assert_int_equal(object->size, source->length);
		uses[use_count].content = source->content;
	}
	return &uses[use_count++];
}

static void end_use(struct use *use)
{
	if (use->kind == BORROWED)
		use->source->borrows--;
	use->kind = OVER;
}

static void try_acquire(int client)
{
	struct slabd_object object;
	const bool room = in_use() < LIMIT;

	/*
	 * Each of these sizes takes a slab of its own, and five of any of them fit, but never six.
	 */
	const size_t size = with_classes ? OBJECT_SIZE - random_next(&seed) % 2 * (OBJECT_SIZE / 8)
					 : OBJECT_SIZE;
	slabd_handle found;

	assert_int_equal(slabd_acquire_size(clients[client], size, &object), room ? 0 : -ENOSPC);
	if (!room)
		return;
	OK(slabd_handle_of(clients[client], (char *)object.data + size - 1, &found));
	assert_int_equal(found, object.handle);
	*(uint64_t *)object.data = begin_use(OWNED, client, &object, NULL)->content =
		random_next(&seed);
}

static void try_release(int client, struct use *use)
{
	const bool good = (use->kind == OWNED || use->kind == BORROWED) && use->client == client;

	assert_int_equal(slabd_release(clients[client], use->handle), good ? 0 : -ESTALE);
	if (good)
		end_use(use);
}

static void try_send(int client, struct use *use)
{
	const bool good = use->kind == OWNED && use->client == client;
	const int one = (int)(random_next(&seed) % CLIENTS), another = (one + 1) % CLIENTS;
	const slabd_peer peers[] = { peer_of(clients[one]), peer_of(clients[another]) };
	const bool variant = random_next(&seed) % 2;
	struct use next = *use;
	int result, expected = 0;

	next.kind = ON_OFFER + random_next(&seed) % 3;
	next.length = random_next(&seed) % 9;
	if (next.kind == ON_OFFER) {
		result = slabd_offer(clients[client], use->handle, next.length,
				     variant ? SLABD_ANYONE : peers[0]);
		next.client = variant ? NOBODY_IN_PARTICULAR : one;
	} else if (next.kind == ON_SHARE) {
		expected = 1 + variant;
		result = slabd_share(clients[client], use->handle, next.length, peers, expected);
		next.unread = 1U << one | (unsigned)variant << another;
	} else {
		result = slabd_publish(clients[client], use->handle, next.length,
				       variant ? SLABD_PERSIST : 0);
		next.client = variant ? NOBODY_IN_PARTICULAR : client;
	}
	assert_int_equal(result, good ? expected : -ESTALE);
	if (good)
		*use = next;
}

static void try_claim(int client, struct use *use)
{
	const bool good = use->kind == ON_OFFER &&
			  (use->client == client || use->client == NOBODY_IN_PARTICULAR);
	struct slabd_object object;

	assert_int_equal(slabd_claim(clients[client], use->handle, &object), good ? 0 : -ESTALE);
	if (good) {
		begin_use(OWNED, client, &object, use);
		end_use(use);
	}
}

static void try_borrow(int client, struct use *use)
{
	int expected = use->kind == ON_SHARE && use->unread & 1U << client ? 0 : -ESTALE;
	struct slabd_object object;

	if (use->kind == ON_SHOW)
		expected = use->borrows < READERS ? 0 : -EUSERS;
	assert_int_equal(slabd_borrow(clients[client], use->handle, &object), expected);
	if (expected == 0) {
		begin_use(BORROWED, client, &object, use);
		use->unread &= ~(1U << client);
		use->borrows++;
	}
}

static void try_revoke(int client, struct use *use)
{
	const bool good = use->kind == ON_OFFER || use->kind == ON_SHOW ||
			  (use->kind == ON_SHARE && use->unread);

	assert_int_equal(slabd_revoke(clients[client], use->handle), good ? 0 : -ESTALE);
	if (good) {
		use->kind = ON_SHARE;
		use->unread = 0;
	}
}

static void reattach(int client)
{
	cache_close(clients[client]);
	clients[client] = cache_open("c");
	for (struct use *use = uses; use < uses + use_count; use++) {
		use->unread &= ~(1U << client);
		if (use->client == client && use->kind == ON_SHOW)
			use->kind = ON_SHARE;
		else if (use->client == client && use->kind != ON_SHARE)
			end_use(use);
	}
}

/* Mostly one that is not over, or little would ever succeed. */
static struct use *pick_use(void)
{
	struct use *use = &uses[random_next(&seed) % use_count];

	for (size_t tries = random_next(&seed) % 8 ? 4 * use_count : 0; tries && use->kind == OVER;
	     tries--)
		use = &uses[random_next(&seed) % use_count];
	return use;
}

static void step(void)
{
	static void (*const calls[])(int, struct use *) = { try_release, try_release, try_send,
							    try_send,	 try_claim,   try_borrow,
							    try_borrow,	 try_revoke };
	const int client = (int)(random_next(&seed) % CLIENTS);
	const uint64_t roll = random_next(&seed) % 100;

	if (roll < 12 || !use_count)
		try_acquire(client);
	else if (roll == 12)
		reattach(client);
	else if (roll == 13)
		OK(slabd_cache_shrink(fixture.link, "c"));
	else
		calls[roll % ARRAY_SIZE(calls)](client, pick_use());

	for (const struct use *use = uses; use < uses + use_count; use++)
		if (use->kind == OWNED || use->kind == BORROWED)
			assert_int_equal(*(const uint64_t *)use->data, use->content);
}

static void run_against_the_model(void)
{
	use_count = 0;
	seed = test_seed();
	for (int client = 0; client < CLIENTS; client++)
		clients[client] = CREATE_EITHER("c", with_classes, OBJECT_SIZE, LIMIT,
						.max_readers = READERS);
	for (size_t steps = 1; steps <= ARRAY_SIZE(uses); steps++) {
		step();
		if (steps % 16 == 0) {
			assert_int_equal(count_of("c", "active_objects"), in_use());
			assert_sound("c");
		}
	}
}

static void random_calls_agree_with_the_model(void **state)
{
	run_against_the_model();
}

static void so_do_they_with_size_classes(void **state)
{
	with_classes = true;
	run_against_the_model();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(random_calls_agree_with_the_model),
		TEST(so_do_they_with_size_classes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
