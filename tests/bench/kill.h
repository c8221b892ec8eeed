/*
 * One kill -9 of a side of a stream, which is started again at once. The receiver works on each
 * message, so the queue is full. It prints how many messages were sent and never finished, and the
 * milliseconds until a new one was; or -1 for both, if the stream stayed stuck.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>

#include "tests/bench/harness.h"

#define TRIAL_MESSAGES (1 << 20)
#define WORK_NS 5000
#define WARM_UP_MESSAGES 3000
#define STUCK_NS 5e9

static volatile struct trial {
	uint64_t sent, highest;
	bool is_finished[TRIAL_MESSAGES];
} * trial;

static void kill_trial_note(uint64_t number)
{
	for (const double end = now_ns() + WORK_NS; now_ns() < end;)
		;
	CHECK(number < TRIAL_MESSAGES);
	trial->is_finished[number] = true;
	trial->highest = number > trial->highest ? number : trial->highest;
}

static pid_t side_start(void (*work)(int), int worker)
{
	const pid_t pid = fork();

	CHECK(pid >= 0);
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		work(worker);
	}
	return pid;
}

static void side_kill(pid_t pid)
{
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}

static bool trial_await(const volatile uint64_t *counter, uint64_t value)
{
	for (const double end = now_ns() + STUCK_NS; *counter < value; usleep(50))
		if (now_ns() > end)
			return false;
	return true;
}

static int kill_trial(void (*work)(int), int victim)
{
	double killed_at, stalled_ms = -1;
	uint64_t sent_before;
	pid_t sides[2];
	long lost = -1;

	trial = (struct trial *)mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	shared->workers = 1; /* so that a side which starts again waits for nobody */
	sides[1] = side_start(work, 1);
	sides[0] = side_start(work, 0);
	CHECK(trial_await(&trial->highest, WARM_UP_MESSAGES));
	killed_at = now_ns();
	side_kill(sides[victim]);
	sent_before = trial->sent;
	sides[victim] = side_start(work, victim);
	if (trial_await(&trial->highest, sent_before + 1)) {
		stalled_ms = (now_ns() - killed_at) / 1e6;
		sent_before = trial->sent;
		/* A repeat may come a little later than new messages do. */
		trial_await(&trial->highest, sent_before + WARM_UP_MESSAGES);
		lost = 0;
		for (uint64_t number = WARM_UP_MESSAGES / 2; number < sent_before; number++)
			lost += !trial->is_finished[number];
	}
	side_kill(sides[0]);
	side_kill(sides[1]);
	printf("%ld %f\n", lost, stalled_ms);
	return 0;
}
