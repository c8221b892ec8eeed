/* Stops a real client after any instruction of a call. */
#pragma once

#include "tests/support/support.h"

/* In the client: makes the call between two stops, under its parent's control. */
void stepper_perform(void (*call)(void));

/* How to get a client to a point in its call. */
struct plan {
	int request; /* PTRACE_SINGLESTEP or PTRACE_SYSCALL */
	long steps;
	struct path *path; /* the call's instructions, as a first run recorded them; or NULL */
};

/* Returns how many steps it took, which is fewer than planned if the call ended first. */
long stepper_advance(struct child child, const struct plan *plan);
/* Lets a client that has taken all the planned steps run to the end of its call. */
void stepper_finish_call(struct child child);
/* Lets a client whose call has ended exit, and waits for that. */
void stepper_dismiss(struct child child);

#define QUICKLY (!getenv("EVERY_INSTRUCTION") && !getenv("EXHAUSTIVE"))

/* With all 0, every instruction. */
struct coverage {
	long samples;  /* only so many, at random */
	long first;    /* only so many from the start */
	bool is_quick; /* only every few */
};

/*
 * Runs a trial for each instruction of the call. A trial
 * spawns a client and returns what stepper_advance() did.
 */
void stepper_try_every_instruction(const char *name, struct coverage coverage,
				   long (*trial)(const struct plan *plan));
/* The same on both sides of each system call. */
void stepper_try_every_system_call(long (*trial)(const struct plan *plan));
