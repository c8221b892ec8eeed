/*
 * A work queue of depth 1. Process 1 sends FIRST messages and process 2 SECOND;
 * process 3 receives, and so does 4 if there are two RECEIVERS. Waking is left to bells.pml, and
 * a dead receiver's message to leases.pml.
 */
#define MESSAGES (FIRST + SECOND)
#define WAITING QUEUED
#define USE(word) GENERATION(word)
#define DEPTH 1
#define LIMIT (head + DEPTH)

#define WORD_BEFORE_CELL 6
#define RECEIVER_REREADS_HEAD 7
#define WORD_BEFORE_HEAD 8
#define RECEIVER_REREADS_WORD 9

#include "ring.pml"

#define LOCALS short seen; byte position, cell, i; bool swapped

bool received[MESSAGES], acknowledged[MESSAGES];

proctype sender(byte me; byte message; byte end)
{
	LOCALS;

	do
	:: message < end ->
		STEP(tail < head + DEPTH);
		STEP(words[message] = (RULE(WORD_BEFORE_CELL) -> WORD(1, QUEUED, me) : words[message]));
		fill(message, 1);
		if
		:: swapped && !RULE(WORD_BEFORE_CELL) -> STEP(words[message] = WORD(1, QUEUED, me))
		:: !swapped -> STEP(words[message] = WORD(0, HELD, me))
		:: else
		fi;
		atomic { returned[message] = swapped; message = message + swapped; swapped = false; position = 0 }
	:: else -> done[me] = true; break
	od;
dead:	skip
}

proctype receiver(byte me)
{
	LOCALS;
	bool was_empty;

again:	STEP(filled > head -> position = head; seen = 0; cell = 0; swapped = false);
look:	STEP(cell = cells[position % CELLS]; was_empty = filled <= position);
	if
	:: STEP(RULE(RECEIVER_REREADS_HEAD) && head > position -> position = head; was_empty = false); goto look
	/* A waiter sleeps on this verdict, so it must have been true. */
	:: STEP((!RULE(RECEIVER_REREADS_HEAD) || head <= position) && !FILLED(cell, position) -> assert(was_empty); was_empty = false);
		goto again
	:: STEP((!RULE(RECEIVER_REREADS_HEAD) || head <= position) && FILLED(cell, position))
	fi;
	if
	:: !RULE(WORD_BEFORE_HEAD) -> STEP(ADVANCE(head, position + 1))
	:: else
	fi;
	STEP(seen = words[MESSAGE(cell)]);
	if
	:: WAITS(seen, cell) ->
		SWAP(words[MESSAGE(cell)], seen, ADVANCED(seen, LEASED, me),
		     assert(!acknowledged[MESSAGE(cell)]);
		     /* First deliveries keep their sender's order. */
		     assert(MESSAGE(cell) == 0 || MESSAGE(cell) == FIRST || received[MESSAGE(cell) - 1]);
		     received[MESSAGE(cell)] = true);
		if
		:: !swapped && RULE(RECEIVER_REREADS_WORD) -> goto look
		:: else
		fi
	:: else
	fi;
	STEP(ADVANCE(head, position + 1); position = 0; seen = 0);
	if
	:: swapped -> STEP(assert(words[MESSAGE(cell)] == MOVED(words[MESSAGE(cell)], LEASED, me));
			   words[MESSAGE(cell)] = WORD(0, FREE, 0); acknowledged[MESSAGE(cell)] = true)
	:: else
	fi;
	goto again;
dead:	atomic { seen = 0; position = 0; cell = 0; swapped = false; was_empty = false }
}

proctype daemon()
{
	LOCALS;
	byte me = 0;

dead:	atomic { seen = 0; position = 0; cell = 0; i = 0; swapped = false };
	ANYBODY_TO_SWEEP;
	mark_and_adopt();
	for (i : 0 .. MESSAGES - 1) {
		STEP(seen = (BEING_SWEPT(TAG(words[i])) -> words[i] : 0); position = 0; swapped = false);
		if
		:: STATE(seen) == HELD || (STATE(seen) == QUEUED && RULE(SWEEP_TAKES_SENDS_BACK)) -> STEP(words[i] = WORD(0, FREE, 0))
		:: STATE(seen) == LEASED -> STEP(words[i] = WORD(0, FREE, 0); acknowledged[i] = true)
		:: else
		fi
	};
	unmark();
	goto dead
}

init
{
	byte i;

	atomic {
		for (i : 0 .. MESSAGES - 1) {
			words[i] = WORD(0, HELD, (i < FIRST -> 1 : 2))
		};
		running[1] = true; running[2] = true; running[3] = true; running[4] = RECEIVERS > 1; swept[4] = RECEIVERS < 2;
		run daemon(); run sender(1, 0, FIRST); run sender(2, FIRST, MESSAGES); run receiver(3);
		if
		:: RECEIVERS > 1 -> run receiver(4)
		:: else
		fi
	};
	timeout;
	/* While any receiver is left, no sender is blocked, and only a stopped process still has a message. */
	d_step {
		if
		:: running[3] || running[4] ->
			assert((done[1] || !running[1]) && (done[2] || !running[2]));
			for (i : 0 .. MESSAGES - 1) {
#ifdef STOP
				assert(acknowledged[i] || !running[TAG(words[i])] && (STATE(words[i]) == LEASED || !returned[i]))
#else
				assert(STATE(words[i]) == FREE && (acknowledged[i] || !returned[i] && !received[i]))
#endif
			}
		:: else
		fi
	}
}
