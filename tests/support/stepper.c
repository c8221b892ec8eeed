#include "tests/support/stepper.h"

#include <limits.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#define PATH_LENGTH_MAX 4096
/* A quick run tries one instruction of so many. The seed chooses which. */
#define QUICK_STRIDE 4

/*
 * To step to the Nth instruction for every N would take time in the square of the length. So on
 * x86-64 the first run records the addresses, and the others run to a breakpoint.
 */
struct path {
	long length;
	uintptr_t addresses[PATH_LENGTH_MAX];
};

void stepper_perform(void (*call)(void))
{
	const pid_t self = getpid();

	REQUIRE(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
	syscall(SYS_kill, self, SIGSTOP);
	call();
	syscall(SYS_kill, self, SIGSTOP);
}

static int next_stop(struct child child)
{
	int status;

	assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
	assert_true(WIFSTOPPED(status));
	return WSTOPSIG(status);
}

/* Returns false if the call has ended. */
static bool resume(struct child child, int request)
{
	assert_int_equal(ptrace(request, child.pid, NULL, NULL), 0);
	return next_stop(child) == SIGTRAP;
}

#ifdef __x86_64__
#define BREAKPOINT 0xcc

static void path_record(struct path *path, struct child child)
{
	if (path && path->length < PATH_LENGTH_MAX)
		path->addresses[path->length++] =
			ptrace(PTRACE_PEEKUSER, child.pid, offsetof(struct user, regs.rip), NULL);
}

static bool run_to(struct child child, uintptr_t address)
{
	const long code = ptrace(PTRACE_PEEKTEXT, child.pid, address, NULL);
	bool arrived;

	assert_int_equal(ptrace(PTRACE_POKETEXT, child.pid, address, (code & ~0xffL) | BREAKPOINT),
			 0);
	arrived = resume(child, PTRACE_CONT);
	ptrace(PTRACE_POKETEXT, child.pid, address, code);
	if (arrived)
		ptrace(PTRACE_POKEUSER, child.pid, offsetof(struct user, regs.rip), address);
	return arrived;
}

/* Returns false if the call went another way this time, and has ended. */
static bool path_follow(const struct path *path, struct child child, long steps)
{
	const uintptr_t address = path->addresses[steps];

	for (long step = 0; step <= steps; step++) {
		if (path->addresses[step] != address)
			continue;
		if (!run_to(child, address) || (step < steps && !resume(child, PTRACE_SINGLESTEP)))
			return false;
	}
	return true;
}
#else
#define path_record(path, child) ((void)0)
#define path_follow(path, child, steps) false
#endif

long stepper_advance(struct child child, const struct plan *plan)
{
	long done = 0;

	assert_int_equal(next_stop(child), SIGSTOP);
	if (plan->path && plan->steps && plan->steps < plan->path->length)
		return path_follow(plan->path, child, plan->steps) ? plan->steps : -1;
	for (; done < plan->steps; done++) {
		if (plan->steps == LONG_MAX)
			path_record(plan->path, child);
		if (!resume(child, plan->request))
			break;
	}
	return done;
}

void stepper_finish_call(struct child child)
{
	assert_false(resume(child, PTRACE_CONT));
}

void stepper_dismiss(struct child child)
{
	ptrace(PTRACE_CONT, child.pid, NULL, NULL);
	child_join(child);
}

void stepper_try_every_instruction(const char *name, struct coverage coverage,
				   long (*trial)(const struct plan *plan))
{
	static struct path path;
	uint64_t seed = test_seed();
	const long stride = coverage.is_quick ? QUICK_STRIDE : 1;
	long length, trials;

	/* The first run leaves things as every later one will find them. */
	trial(&(struct plan){ .request = PTRACE_SINGLESTEP });
	path.length = 0;
	length = trial(
		&(struct plan){ .request = PTRACE_SINGLESTEP, .steps = LONG_MAX, .path = &path });
	assert_true(length > 20);
	trials = coverage.samples ?: MIN(length, coverage.first ?: length) / stride;
	for (long i = 0; i < trials; i++) {
		struct plan plan = { PTRACE_SINGLESTEP,
				     coverage.samples ? (long)(random_next(&seed) % length)
						      : i * stride + (long)(seed % stride),
				     &path };

		if (trial(&plan) >= 0)
			continue;
		plan.path = NULL;
		trial(&plan);
	}
	print_message("%-30s %ld of %ld instructions\n", name, trials, length);
}

void stepper_try_every_system_call(long (*trial)(const struct plan *plan))
{
	struct plan plan = { .request = PTRACE_SYSCALL, .steps = 1 };

	while (trial(&plan) == plan.steps)
		plan.steps++;
	assert_true(plan.steps > 6);
	print_message("%-30s both sides of %ld system calls\n", "", plan.steps / 2);
}
