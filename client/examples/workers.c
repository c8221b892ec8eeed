/*
 * workers WORKERS JOBS [BAD_JOB]: a pool of processes counts primes, while its boss kills one after
 * another. The jobs that a dead worker had go to others, so each is still done, and answered once.
 * The bad job crashes every worker that tries it, and ends up alone in the queue "jobs/failed".
 */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define WORKERS_MAX 64
#define JOBS_OUT_MAX 32
#define JOBS_A_BATCH 8
#define NUMBERS_A_JOB 10000
#define ANSWERS_A_KILL 20
#define JOB_SIZE 64

static slabd_cache *cache;
static slabd_queue *jobs, *answers, *failed;
static pid_t workers[WORKERS_MAX];
static long worker_count, bad_job = -1;

static bool is_prime(long number)
{
	for (long factor = 2; factor * factor <= number; factor++)
		if (number % factor == 0)
			return false;
	return number > 1;
}

/* A job is a line of text. Its answer goes at the end of the object, so a repeat finds it whole. */
struct job {
	char text[JOB_SIZE];
	long primes;
};

static void job_do(struct job *job)
{
	const long number = strtol(job->text + sizeof("job"), NULL, 10);

	if (number == bad_job)
		raise(SIGKILL);
	job->primes = 0;
	for (long i = 0; i < NUMBERS_A_JOB; i++)
		job->primes += is_prime(number * NUMBERS_A_JOB + i);
}

static void work(void)
{
	for (;;) {
		struct slabd_message batch[JOBS_A_BATCH];
		const int count = check(slabd_receive_bulk(jobs, -1, batch, JOBS_A_BATCH));

		for (int i = 0; i < count; i++) {
			job_do(batch[i].object.data);
			check(slabd_send(answers, batch[i].object.handle, sizeof(struct job), -1));
		}
	}
}

/* A child goes on using the queues that it inherits. */
static pid_t worker_start(void)
{
	const pid_t pid = fork();

	if (pid < 0)
		err(1, "cannot fork");
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		work();
	}
	return pid;
}

/* Returns how many it has replaced. */
static long workers_replace_the_dead(void)
{
	long count = 0;

	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0; count++)
		for (long i = 0; i < worker_count; i++)
			if (workers[i] == pid)
				workers[i] = worker_start();
	return count;
}

static void job_send(long number)
{
	struct slabd_object object;

	check(slabd_acquire(cache, &object));
	check(slabd_send(jobs, object.handle, snprintf(object.data, JOB_SIZE, "job %ld\n", number),
			 -1));
}

/* Returns whether one came soon. */
static bool answer_receive(long *primes)
{
	struct slabd_message message;
	const int r = slabd_receive(answers, 5, &message);

	if (r == -ETIMEDOUT || r == -EINTR)
		return false;
	check_result(r);
	*primes += ((struct job *)message.object.data)->primes;
	check(slabd_release(cache, message.object.handle));
	return true;
}

static void jobs_run(long job_count)
{
	long sent = 0, answered = 0, primes = 0, deaths = 0;

	while (answered + check(slabd_queue_count(failed)) < job_count) {
		for (; sent < job_count && sent < answered + JOBS_OUT_MAX; sent++)
			job_send(sent);
		if (answer_receive(&primes) && ++answered % ANSWERS_A_KILL == 0)
			kill(workers[random() % worker_count], SIGKILL);
		deaths += workers_replace_the_dead();
	}
	printf("%ld workers died. %ld of %ld jobs were done, and found %ld primes.\n", deaths,
	       answered, job_count, primes);
}

int main(int argc, char **argv)
{
	const struct slabd_cache_options objects = { .struct_size = sizeof(objects),
						     .object_size = sizeof(struct job) };
	const struct slabd_queue_options repeating = { .struct_size = sizeof(repeating),
						       .max_deliveries = 8 };
	const long job_count = argc == 3 || argc == 4 ? strtol(argv[2], NULL, 10) : 0;
	slabd *daemon;

	worker_count = job_count ? strtol(argv[1], NULL, 10) : 0;
	if (worker_count < 1 || worker_count > WORKERS_MAX || job_count < 1)
		errx(2, "usage: workers WORKERS JOBS [BAD_JOB], with up to %d workers",
		     WORKERS_MAX);
	if (argc == 4)
		bad_job = strtol(argv[3], NULL, 10);
	check(slabd_connect(NULL, &daemon));
	check(slabd_cache_create(daemon, "primes", &objects, &cache));
	check(slabd_queue_create(cache, "jobs", &repeating, &jobs));
	check(slabd_queue_create(cache, "answers", NULL, &answers));
	check(slabd_queue_open_failed(jobs, &failed));
	for (long i = 0; i < worker_count; i++)
		workers[i] = worker_start();

	jobs_run(job_count);

	for (long i = 0; i < worker_count; i++) {
		kill(workers[i], SIGKILL);
		waitpid(workers[i], NULL, 0);
	}
	slabd_queue_close(failed);
	slabd_queue_close(jobs);
	slabd_queue_close(answers);
	slabd_cache_close(cache);
	slabd_disconnect(daemon);
	return 0;
}
