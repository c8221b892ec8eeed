/*
 * Twenty processes do everything at once while they are killed, stopped and forked, and the reaper
 * ticks. Whoever takes an object writes its handle all over it, and everyone checks that it stays.
 */
#include <pthread.h>
#include <slabd-inline.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/support/support.h"

#define PROCESSES 20
#define THREADS 2
#define LIMIT 160
#define POCKETS 3
#define STAMPS 8
#define OBJECT_SIZE (16 * KIB)
#define LARGEST_CLASS (64 * KIB)
#define DEFAULT_KILLS 300

static struct board {
	_Atomic slabd_peer peers[PROCESSES];
	_Atomic slabd_handle posted[PROCESSES];
	_Atomic uint64_t violations, claims, borrows;
} * board;
static slabd_cache *cache;
static bool with_classes;

struct worker {
	int number;
	uint64_t seed;
	struct pocket {
		struct slabd_object object;
		uint64_t stamp;
		bool borrowed;
	} pockets[POCKETS];
};

/* Counted on the board, since this process may be killed before anyone sees how it ended. */
#define INSIST(condition)                                              \
	((condition) ? (void)0                                         \
		     : ((void)atomic_fetch_add(&board->violations, 1), \
			require_failed(#condition, __FILE__, __LINE__)))

static _Atomic uint64_t *stamp_at(const struct pocket *pocket, int i)
{
	return (_Atomic uint64_t *)((char *)pocket->object.data +
				    i * (pocket->object.size / STAMPS));
}

static void check_stamp(const struct pocket *pocket)
{
	for (int i = 0; i < STAMPS; i++)
		INSIST(atomic_load_explicit(stamp_at(pocket, i), memory_order_relaxed) ==
		       pocket->stamp);
}

static void stamp(struct pocket *pocket)
{
	pocket->stamp = pocket->object.handle;
	for (int i = 0; i < STAMPS; i++)
		atomic_store_explicit(stamp_at(pocket, i), pocket->stamp, memory_order_relaxed);
}

static void fill(struct worker *worker, struct pocket *pocket)
{
	const uint64_t roll = random_next(&worker->seed) % 8;
	const slabd_handle handle =
		board->posted[roll % 2 ? (uint64_t)worker->number
				       : random_next(&worker->seed) % PROCESSES];
	int r;

	*pocket = (struct pocket){ .stamp = handle };
	if (roll < 2) {
		r = slabd_claim(cache, handle, &pocket->object);
		board->claims += r == 0;
	} else if (roll < 5) {
		r = slabd_borrow(cache, handle, &pocket->object);
		board->borrows += pocket->borrowed = r == 0;
	} else if (with_classes && roll == 7 && pocket == worker->pockets) {
		r = slabd_acquire_size_inline(
			cache, LARGEST_CLASS >> random_next(&worker->seed) % 11, &pocket->object);
	} else if (with_classes && roll != 6) {
		r = slabd_acquire_size_wait(cache, LARGEST_CLASS >> random_next(&worker->seed) % 11,
					    roll == 5 ? 0 : 2, &pocket->object);
	} else if (roll == 7 && pocket == worker->pockets) {
		r = slabd_acquire_inline(cache, &pocket->object);
	} else {
		r = roll == 5	? slabd_try_acquire(cache, &pocket->object)
		    : roll == 6 ? slabd_acquire_bulk(cache, &pocket->object, 1)
				: slabd_acquire_wait(cache, 2, &pocket->object);
	}
	INSIST(r == 0 || r == -ESTALE || r == -EUSERS || r == -EAGAIN || r == -ENOSPC ||
	       r == -ETIMEDOUT);
	if (r == 0 && roll < 5)
		check_stamp(pocket);
	if (r == 0 && !pocket->borrowed)
		stamp(pocket);
}

static void empty(struct worker *worker, struct pocket *pocket)
{
	const uint64_t roll = pocket->borrowed ? 0 : random_next(&worker->seed) % 6;
	const uint64_t to = random_next(&worker->seed) % PROCESSES;
	const slabd_peer readers[] = { board->peers[to], board->peers[(to + 1) % PROCESSES] };
	const slabd_handle handle = pocket->object.handle;
	int r;

	check_stamp(pocket);
	if (roll < 2)
		r = roll ? slabd_release(cache, handle) : slabd_release_inline(cache, handle);
	else if (roll < 4)
		r = slabd_offer(cache, handle, pocket->object.size,
				roll == 2 ? SLABD_ANYONE : readers[0]);
	else if (roll == 4)
		r = slabd_share(cache, handle, pocket->object.size, readers,
				1 + (readers[0] != readers[1]));
	else
		r = slabd_publish(cache, handle, pocket->object.size, 0);
	INSIST(r >= 0 || r == -ESRCH);
	if (r == -ESRCH)
		return;
	pocket->object.handle = 0;
	if (roll >= 2)
		slabd_revoke(cache, atomic_exchange(&board->posted[to], handle));
}

static void work_a_while(struct worker *worker)
{
	for (int i = 0; i < 200; i++) {
		struct pocket *pocket = &worker->pockets[random_next(&worker->seed) % POCKETS];

		pocket->object.handle ? empty(worker, pocket) : fill(worker, pocket);
	}
}

static void work_in_a_child(struct worker *worker)
{
	const pid_t pid = fork();

	if (pid == 0) {
		for (struct pocket *pocket = worker->pockets; pocket < worker->pockets + POCKETS;
		     pocket++) {
			INSIST(slabd_release(cache, pocket->object.handle) == -ESTALE);
			pocket->object.handle = 0;
		}
		work_a_while(worker);
		_exit(0);
	}
	waitpid(pid, NULL, 0);
	worker->seed += pid;
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (;;) {
		work_a_while(worker);
		/* A sanitizer's allocator may be locked by another thread at the fork. */
		if (!SANITIZED && random_next(&worker->seed) % 64 == 0)
			work_in_a_child(worker);
		/* Leaves the daemon and the killer some of a small machine. */
		usleep(random_next(&worker->seed) % 2000);
	}
	return NULL;
}

static void process(void *argument)
{
	struct worker workers[THREADS];
	pthread_t thread;

	for (int i = 0; i < THREADS; i++) {
		workers[i] = *(struct worker *)argument;
		workers[i].seed += (uint64_t)i << 50;
	}
	/* Now and then the whole cache goes without barriers, for as long as such a process lives.
	 */
	if (random_next(&workers->seed) % 40 == 0)
		refuse_system_call(SYS_membarrier);
	board->peers[workers->number] = peer_of(cache);
	for (int i = 1; i < THREADS; i++)
		INSIST(pthread_create(&thread, NULL, work, &workers[i]) == 0);
	work(workers);
}

static struct child start(int number, uint64_t *seed)
{
	return spawn(process, &(struct worker){ number, random_next(seed) << 16 });
}

static void storm(void)
{
	const char *asked = getenv("KILLS");
	const long kills = asked ? strtol(asked, NULL, 10) : DEFAULT_KILLS;
	const size_t limit = with_classes ? LIMIT / 8 : LIMIT;
	struct child children[PROCESSES];
	uint64_t seed = test_seed();

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	/* In a build with ASan, a correct program must be clean. */
	unsetenv("SLABD_CHECKER");
	cache = CREATE_EITHER("c", with_classes, with_classes ? LARGEST_CLASS : OBJECT_SIZE, limit,
			      .max_readers = 3, .offer_timeout_ms = 10);
	for (int i = 0; i < PROCESSES; i++)
		children[i] = start(i, &seed);

	for (long killed = 0; killed < kills && !board->violations; killed++) {
		const int victim = (int)(random_next(&seed) % PROCESSES);

		usleep(random_next(&seed) % 6000);
		kill(children[random_next(&seed) % PROCESSES].pid, killed % 3 ? SIGCONT : SIGSTOP);
		child_kill(children[victim]);
		children[victim] = start(victim, &seed);
	}
	for (int i = 0; i < PROCESSES; i++)
		child_kill(children[i]);

	EVENTUALLY(count_of("c", "attachments") == 1 && count_of("c", "active_objects") == 0);
	assert_int_equal(board->violations, 0);
	assert_sound("c");
	assert_gives_out(cache, limit);
	assert_true(board->claims && board->borrows && count_of("c", "reclaims") &&
		    count_of("c", "reaps"));
	print_message(
		"%ld kills; %ld acquires, %ld claims, %ld borrows, %ld reclaims, %ld expiries, %ld reaps\n",
		kills, (long)count_of("c", "acquires"), (long)board->claims, (long)board->borrows,
		(long)count_of("c", "reclaims"), (long)count_of("c", "expiries"),
		(long)count_of("c", "reaps"));
}

static void a_storm_of_kills_loses_and_shares_nothing(void **state)
{
	storm();
}

/* The limit is tight, so that slabs keep changing their class. */
static void nor_does_it_with_size_classes(void **state)
{
	with_classes = true;
	storm();
	assert_true(count_of("c", "yields"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TICKING_TEST(a_storm_of_kills_loses_and_shares_nothing, "3ms"),
		TICKING_TEST(nor_does_it_with_size_classes, "3ms"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
