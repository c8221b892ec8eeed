#include "daemon/systemd/store.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "daemon/core/host.h"
#include "daemon/store/keeper.h"

static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/* By kind, and then by role. */
static const char letters[] = "lmqe";

#define BASE (sizeof(digits) - 1)

/* The lowest digit comes first. */
struct stored_name stored_name_make(struct stored_key key)
{
	struct stored_name name = { { letters[key.kind * ROLES + key.role] } };

	for (char *digit = name.text + 1; key.pair; key.pair /= BASE)
		*digit++ = digits[key.pair % BASE];
	return name;
}

static uint64_t pair_parse(const char *text)
{
	size_t length = strspn(text, digits);
	uint64_t pair = 0;

	for (length = MIN(length, PAIR_DIGITS_MAX); length; length--)
		pair = pair * BASE + (strchr(digits, text[length - 1]) - digits);
	return pair;
}

/* Reads the name loosely, and then checks that the key gives exactly that name. */
bool stored_name_parse(const char *name, struct stored_key *ret)
{
	const char *letter = strchr(letters, *name);

	if (!*name || !letter)
		return false;
	*ret = (struct stored_key){
		.kind = (letter - letters) / ROLES,
		.role = (int)(letter - letters) % ROLES,
		.pair = pair_parse(name + 1),
	};
	return ret->pair && strcmp(stored_name_make(*ret).text, name) == 0;
}

#define BARRIER_TIMEOUT_US 10000000
/* execve() refuses a longer string. Each name counts with the colon or the NUL that follows it. */
#define NAME_BYTES_MAX (128 * KIB - strlen("LISTEN_FDNAMES="))

static uint64_t capacity = UINT64_MAX;
static uint64_t descriptors, name_bytes;

static bool pair_is_taken[PAIRS];
static uint32_t pairs_taken;
static uint32_t lowest_free_pair = 1;

void store_count(const char *name, int change)
{
	descriptors += change;
	name_bytes += change * (strlen(name) + 1);
}

void store_count_listener(const char *name)
{
	name_bytes += strlen(name) + 1;
}

static void pair_count_names(uint32_t pair, int change)
{
	for (int role = 0; role < ROLES; role++)
		store_count(
			stored_name_make((struct stored_key){ .role = role, .pair = pair }).text,
			change);
}

void store_occupy(uint32_t pair)
{
	pair_is_taken[pair] = true;
	pairs_taken++;
}

void store_release(uint32_t pair)
{
	pair_count_names(pair, -1);
	pair_is_taken[pair] = false;
	pairs_taken--;
	lowest_free_pair = MIN(lowest_free_pair, pair);
}

static int store_check_limits(uint32_t pairs_max)
{
	if (pairs_taken > pairs_max)
		return fail(
			EDQUOT,
			"the daemon is at its limit of %d caches and queues, which is what a restart can carry over",
			STORED_CACHES_MAX);
	if (name_bytes > NAME_BYTES_MAX)
		return fail(
			EDQUOT,
			"a restart could not carry another cache over, because the names of "
			"descriptors that this daemon left untouched take the room; see its log");
	if (descriptors > capacity)
		return fail(
			EDQUOT,
			"the service manager can keep only %" PRIu64
			" descriptors (FileDescriptorStoreMax=, or with --supervise, ulimit -Hn)",
			capacity);
	return 0;
}

static int store_reserve_within(uint32_t pairs_max, uint32_t *ret_pair)
{
	int r;

	while (pair_is_taken[lowest_free_pair])
		lowest_free_pair++;
	store_occupy(lowest_free_pair);
	pair_count_names(lowest_free_pair, 1);
	r = store_check_limits(pairs_max);
	if (r < 0)
		store_release(lowest_free_pair);
	else
		*ret_pair = lowest_free_pair;
	return r;
}

int store_reserve(uint32_t *ret_pair)
{
	return store_reserve_within(STORED_CACHES_MAX, ret_pair);
}

int store_reserve_for_copy(uint32_t *ret_pair)
{
	return store_reserve_within(2 * STORED_CACHES_MAX, ret_pair);
}

static int manager_check(int result, const char *what)
{
	errno = -result;
	return result < 0 ? fail_host("cannot have the service manager %s", what) : 0;
}

/* Each message takes a descriptor, and only a few are kept free, so they go one at a time. */
static int message_send(const char *verb, const char *name, int fd)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	char message[PIPE_BUF];
	int r;

	snprintf(message, sizeof(message), "%s\nFDNAME=%s", verb, name);
	pthread_mutex_lock(&lock);
	r = sd_pid_notify_with_fds(0, false, message, &fd, fd >= 0);
	pthread_mutex_unlock(&lock);
	return r;
}

static int store_send(struct stored_key key, int fd)
{
	return manager_check(message_send("FDSTORE=1\nFDPOLL=0", stored_name_make(key).text, fd),
			     "keep a file");
}

int store_drop(const char *name)
{
	return manager_check(message_send("FDSTOREREMOVE=1", name, -1), "drop a file");
}

/* Returns when the manager has acted on every message so far. */
static int store_wait(void)
{
	return manager_check(sd_notify_barrier(false, BARRIER_TIMEOUT_US), "confirm what it keeps");
}

/*
 * A pair exists for the next daemon only when its first file does, so that is the last to come and
 * the first to go.
 */
static int store_add(enum kept_kind kind, uint32_t pair, int first_fd, int second_fd)
{
	int r = store_send((struct stored_key){ .kind = kind, .role = 1, .pair = pair }, second_fd);

	if (r < 0)
		return r;
	r = store_send((struct stored_key){ .kind = kind, .role = 0, .pair = pair }, first_fd);
	return r ?: store_wait();
}

int store_remove(enum kept_kind kind, uint32_t pair)
{
	int r = 0;

	for (int role = 0; role < ROLES && r == 0; role++)
		r = store_drop(stored_name_make((struct stored_key){ kind, role, pair }).text);
	return r;
}

void store_init(void)
{
	static const struct keeper store = {
		.reserve = store_reserve,
		.release = store_release,
		.add = store_add,
		.remove = store_remove,
	};
	const char *size = getenv("FDSTORE");

	if (getenv("NOTIFY_SOCKET"))
		keeper = &store;
	if (size)
		capacity = strtoull(size, NULL, 10);
}

bool store_is_empty(void)
{
	return !descriptors;
}
