/*
 * Times slabd beside glibc's malloc. Each cell runs in fresh, pinned processes; the cells are
 * shuffled in every round, so that a busy spell of the machine falls on all alike.
 */
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "client/examples/check.h"
#include "tests/bench/statistics.h"

#define ROUNDS_MAX 15
#define BURST 200

struct workload {
	const char *name;
	size_t size;
	size_t depth; /* objects held at once */
	int processes;
	double target; /* at most, against glibc; with two processes, against slabd alone */
};

static const struct workload workloads[] = {
	{ "pair", 256, 1, 1, 1.25 },
	{ "page", 4096, 1, 1, 0.6 },
	{ "burst", 256, BURST, 1, 0.5 },
	{ "pair, 2 processes", 256, 1, 2, 1.3 },
	{ "burst, 2 processes", 256, BURST, 2, 1.3 },
};

enum allocator {
	SLABD,
	GLIBC,
	ALLOCATORS
};

static slabd_cache *cache;
static size_t pairs = 4000000;
static double times[ARRAY_SIZE(workloads)][ALLOCATORS][ROUNDS_MAX];
static struct meeting {
	_Atomic int warm;
	double nanoseconds[2];
} * meeting;

static void run_slabd(size_t size, size_t depth, size_t count)
{
	struct slabd_object objects[BURST];

	for (size_t done = 0; done < count; done += depth) {
		for (size_t i = 0; i < depth; i++) {
			check(slabd_acquire(cache, &objects[i]));
			*(volatile char *)objects[i].data = 1;
		}
		for (size_t i = 0; i < depth; i++)
			check(slabd_release(cache, objects[i].handle));
	}
}

static void run_glibc(size_t size, size_t depth, size_t count)
{
	void *objects[BURST];

	for (size_t done = 0; done < count; done += depth) {
		for (size_t i = 0; i < depth; i++) {
			objects[i] = malloc(size);
			if (!objects[i])
				err(1, "malloc");
			*(volatile char *)objects[i] = 1;
		}
		for (size_t i = 0; i < depth; i++)
			free(objects[i]);
	}
}

static void pin_to_nth_cpu(int n)
{
	cpu_set_t allowed, chosen;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	n %= CPU_COUNT(&allowed);
	CPU_ZERO(&chosen);
	for (int cpu = 0; n >= 0; cpu++)
		if (CPU_ISSET(cpu, &allowed) && n-- == 0)
			CPU_SET(cpu, &chosen);
	if (sched_setaffinity(0, sizeof(chosen), &chosen) < 0)
		err(1, "cannot pin");
}

static void work(const struct workload *workload, enum allocator allocator, int number)
{
	void (*run)(size_t, size_t, size_t) = allocator == SLABD ? run_slabd : run_glibc;
	int64_t started;

	pin_to_nth_cpu(number);
	run(workload->size, workload->depth, pairs / 10);
	for (meeting->warm++; meeting->warm < workload->processes;)
		sched_yield();
	started = now_us();
	run(workload->size, workload->depth, pairs);
	meeting->nanoseconds[number] = (double)(now_us() - started) * 1000 / (double)pairs;
}

static double run_cell(slabd *daemon, const struct workload *workload, enum allocator allocator)
{
	const struct slabd_cache_options options = { sizeof(options), workload->size };
	int status;

	check(slabd_cache_create(daemon, "bench", &options, &cache));
	*meeting = (struct meeting){ 0 };
	for (int number = 0; number < workload->processes; number++) {
		if (fork() == 0) {
			work(workload, allocator, number);
			_exit(0);
		}
	}
	while (wait(&status) > 0)
		if (status)
			errx(1, "a worker failed");
	slabd_cache_close(cache);
	check(slabd_cache_destroy(daemon, "bench"));
	return MAX(meeting->nanoseconds[0], meeting->nanoseconds[1]);
}

static void run_round(slabd *daemon, int round)
{
	size_t order[ARRAY_SIZE(workloads) * ALLOCATORS] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		size_t other = random() % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		times[order[i] / ALLOCATORS][order[i] % ALLOCATORS][round] =
			run_cell(daemon, &workloads[order[i] / ALLOCATORS], order[i] % ALLOCATORS);
}

static double median(size_t workload, enum allocator allocator, int rounds)
{
	return quantile(times[workload][allocator], rounds, 0.5);
}

static size_t alone(const struct workload *workload)
{
	size_t i = 0;

	while (workloads[i].size != workload->size || workloads[i].depth != workload->depth)
		i++;
	return i;
}

static void report(int rounds)
{
	printf("ns for an acquire and a release, median of %d\n%-20s %7s %7s  %-18s %s\n", rounds,
	       "workload", "slabd", "glibc", "ratio", "target");
	for (size_t i = 0; i < ARRAY_SIZE(workloads); i++) {
		const struct workload *workload = &workloads[i];
		const bool shared = workload->processes > 1;
		const double ours = median(i, SLABD, rounds), theirs = median(i, GLIBC, rounds);
		const double ratio =
			ours / (shared ? median(alone(workload), SLABD, rounds) : theirs);

		printf("%-20s %7.1f %7.1f  %.2fx %-12s %.2fx, %s\n", workload->name, ours, theirs,
		       ratio, shared ? "slabd alone" : "glibc", workload->target,
		       ratio <= workload->target ? "met" : "missed");
	}
}

int main(int argc, char **argv)
{
	const bool brief = is_brief(argc, argv);
	const int rounds = brief ? 1 : ROUNDS_MAX;
	slabd *daemon;

	if (brief)
		pairs /= 100;
	meeting = mmap(NULL, sizeof(*meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (meeting == MAP_FAILED)
		err(1, "mmap");
	check(slabd_connect(NULL, &daemon));
	for (int round = 0; round < rounds; round++)
		run_round(daemon, round);
	report(rounds);
	slabd_disconnect(daemon);
	return 0;
}
