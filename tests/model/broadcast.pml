/*
 * A broadcast of depth 1, with a ticket for each subscriber. Process 1 sends. Process 2 subscribes
 * and holds it back; with two SUBSCRIBERS, so does 3, or with -DDROPS it drops. They join at any
 * time. With -DTICK, the daemon also sweeps once for no reason.
 */
#define WAITING PUBLISHED
/* No object is used twice here, so a word has its number of tickets in place of a generation. */
#define USE(word) 1
#define TICKETS_IN_USE(word) GENERATION(word)
#define DEPTH 1
#define LOCALS short seen; byte position, cell, i, floor, ticket, t, count; bool swapped
#define FORGET atomic { seen = 0; position = 0; cell = 0; floor = 0; ticket = 0; t = 0; count = 0; swapped = false }
#define BACK(position, count) ((position) > (count) -> (position) - (count) : 0)
#define LEAST(a, b) ((a) < (b) -> (a) : (b))
#ifdef DROPS
#define DROPPING(slot) ((slot) == 3)
#else
#define DROPPING(slot) false
#endif
#define NEXT(slot, cursor, reached) (DROPPING(slot) && BACK(reached, DEPTH) > (cursor) -> BACK(reached, DEPTH) : (cursor))
#define OWN_LIMIT(slot) (subscribed[slot] && !DROPPING(slot) -> cursors[slot] + DEPTH : 9)
#define LIMIT LEAST(head + DEPTH + 1, LEAST(OWN_LIMIT(2), OWN_LIMIT(3)))

bool subscribed[4];
byte cursors[4];

#define REACHED_BEFORE_SUBSCRIPTIONS 6
#define JOINER_PINS_FIRST 7
#define JOINER_FINDS_THE_END 8
#define WITHDRAW_BEFORE_HEAD 9
#define BORROW_BEFORE_CURSOR 10
#define SWEEP_ENDS_SUBSCRIPTIONS 11
#define SWEEP_TRIMS 12
#define FREER_SEES_SHARED_FIRST 13
#define BORROWER_RAISES_THE_COUNT 14

#include "ring.pml"

/* Nor does a ticket need a generation; tickets.pml has that. */
#define MAY_USE(word, t) ((t) < TICKETS_IN_USE(word) || !RULE(BORROWER_RAISES_THE_COUNT))
#define SEEDED WORD(0, ABSENT, 1)
#define CLOSED WORD(0, ABSENT, 2)
byte tickets[MESSAGES * SUBSCRIBERS];
#define TICKET(message) tickets[(message) * SUBSCRIBERS + t]
byte borrowed[4]; /* what is really so: the message plus one */

inline try_to_free(message)
{
	STEP(t = 0; swapped = STATE(words[message]) == SHARED || !RULE(FREER_SEES_SHARED_FIRST));
	do
	:: !swapped -> break
	:: swapped -> STEP(ticket = TICKET(message));
		if
		:: STEP(STATE(words[message]) != SHARED || STATE(ticket) == HELD); break
		:: STEP(STATE(words[message]) == SHARED && STATE(ticket) != HELD -> count = TICKETS_IN_USE(words[message]))
		fi;
		if
		:: ticket == CLOSED || !ticket -> atomic { swapped = true; t++ }
		:: else -> SWAP(TICKET(message), ticket, CLOSED, t++)
		fi;
		if
		:: !swapped -> break
		:: swapped && t == count ->
			SWAP(words[message], WORD(count, SHARED, 0), WORD(1, FREE, 0),
			     assert(!(running[2] && borrowed[2] == message + 1) && !(running[3] && borrowed[3] == message + 1)));
			break
		:: else
		fi
	od;
	atomic { t = 0; ticket = 0; count = 0; swapped = false }
}

#define CONSIDER(slot, fully) \
	if \
	:: STEP(subscribed[slot]); STEP(floor = LEAST(floor, NEXT(slot, (fully -> cursors[slot] : 0), position))) \
	:: STEP(!subscribed[slot]) \
	fi

/* broadcast_trim(). `position` has been reached. */
inline trim(fully)
{
	floor = (RULE(REACHED_BEFORE_SUBSCRIPTIONS) -> BACK(position, RETAIN) : 9);
	CONSIDER(2, fully);
#if SUBSCRIBERS > 1
	CONSIDER(3, fully);
#endif
	if
	:: !RULE(REACHED_BEFORE_SUBSCRIPTIONS) -> STEP(floor = LEAST(floor, BACK(filled, RETAIN)))
	:: else
	fi;
	do
	:: STEP(head >= floor); break
	:: STEP(head < floor -> position = head);
		STEP(cell = cells[position % CELLS]);
		if
		:: STEP(head != position)
		:: STEP(head == position -> head = head + !RULE(WITHDRAW_BEFORE_HEAD));
			/* The code reads the word and swaps it, and again if it has changed in between. */
			STEP(swapped = WAITS(words[MESSAGE(cell)], cell); words[MESSAGE(cell)] = (swapped -> MOVED(words[MESSAGE(cell)], SHARED, 0) : words[MESSAGE(cell)]));
			if
			:: swapped -> try_to_free(MESSAGE(cell))
			:: else
			fi;
			STEP(ADVANCE(head, position + 1))
		fi;
		cell = 0
	od;
	FORGET
}

proctype sender(byte me)
{
	LOCALS;

	do
	:: i < MESSAGES && tail >= LIMIT ->
		/* It trims fully only if that could make room, so that the model comes to rest. */
		STEP(tail < LIMIT || (tail < LEAST(OWN_LIMIT(2), OWN_LIMIT(3)) && head < BACK(filled, DEPTH)) -> position = filled);
		trim(true)
	:: i < MESSAGES && tail < LIMIT ->
		STEP(words[i] = WORD(1, PUBLISHED, me));
		fill(i, 1);
		if
		:: swapped -> trim(false); atomic { returned[i] = true; i++ }
		:: else -> STEP(words[i] = WORD(0, HELD, me); position = 0)
		fi
	:: i == MESSAGES -> done[me] = true; break
	od;
dead:	FORGET
}

proctype subscriber(byte me)
{
	LOCALS;

	if
	:: RULE(JOINER_PINS_FIRST) -> STEP(cursors[me] = head); STEP(subscribed[me] = true)
	:: else
	fi;
	STEP(position = (RULE(JOINER_FINDS_THE_END) -> filled : tail));
	STEP(cursors[me] = BACK(position, RETAIN); subscribed[me] = true);
	STEP(position = filled);
	trim(true);

again:	STEP(filled > cursors[me] -> position = NEXT(me, cursors[me], tail));
	STEP(cell = cells[position % CELLS]);
	if
	:: STEP(head > position -> assert(DROPPING(me)); position = head; cell = 0)
	:: STEP(head <= position -> assert(FILLED(cell, position)); position++);
		if
		:: !RULE(BORROW_BEFORE_CURSOR) -> STEP(cursors[me] = position)
		:: else
		fi;
		do
		:: t < SUBSCRIBERS && !swapped ->
			STEP(ticket = TICKET(MESSAGE(cell)));
			STEP(seen = words[MESSAGE(cell)]);
			if
			:: WAITS(seen, cell) && !MAY_USE(seen, t) ->
				STEP(words[MESSAGE(cell)] = (words[MESSAGE(cell)] == seen -> ADVANCED(seen, WAITING, TAG(seen)) : words[MESSAGE(cell)]))
			:: WAITS(seen, cell) && MAY_USE(seen, t) && !ticket -> STEP(TICKET(MESSAGE(cell)) = (TICKET(MESSAGE(cell)) -> TICKET(MESSAGE(cell)) : SEEDED))
			:: WAITS(seen, cell) && MAY_USE(seen, t) && ticket && STATE(ticket) != HELD ->
				SWAP(TICKET(MESSAGE(cell)), ticket, WORD(0, HELD, me),
				     assert(STATE(words[MESSAGE(cell)]) != FREE); borrowed[me] = MESSAGE(cell) + 1; i = t);
				t++
			:: else -> t++
			fi;
			atomic { seen = 0; ticket = 0 }
		:: else -> break
		od;
		/* One that holds back misses nothing. */
		assert(swapped || DROPPING(me))
	fi;
	STEP(cursors[me] = position; t = 0; cell = 0; swapped = false);
	trim(true);
	if
	:: borrowed[me] ->
		STEP(seen = borrowed[me] - 1; borrowed[me] = 0; t = i; i = 0; TICKET(seen) = WORD(0, FREE, 0));
		try_to_free(seen);
		seen = 0
	:: else
	fi;
	goto again;
dead:	atomic { FORGET; i = 0 }
}

#ifdef TICK
bool tick_due = true;
#else
bool tick_due;
#endif

proctype daemon()
{
	LOCALS;
	byte me = 0;

dead:	atomic { FORGET; i = 0 };
	ANYBODY_TO_SWEEP || tick_due;
	mark_and_adopt();
	for (i : 0 .. MESSAGES - 1) {
		STEP(seen = words[i]; position = 0; swapped = false);
		if
		:: (STATE(seen) == HELD || STATE(seen) == PUBLISHED) && BEING_SWEPT(TAG(seen)) -> STEP(words[i] = WORD(0, FREE, 0))
		:: STATE(seen) == SHARED || (STATE(seen) == PUBLISHED && !BEING_SWEPT(TAG(seen))) ->
			for (t : 0 .. SUBSCRIBERS - 1) {
				STEP(TICKET(i) = (STATE(TICKET(i)) == HELD && BEING_SWEPT(TAG(TICKET(i))) -> WORD(0, FREE, 0) : TICKET(i)))
			};
			try_to_free(i)
		:: else
		fi;
		FORGET
	};
	STEP(subscribed[2] = subscribed[2] && !(marked[2] && RULE(SWEEP_ENDS_SUBSCRIPTIONS));
	     subscribed[3] = subscribed[3] && !(marked[3] && RULE(SWEEP_ENDS_SUBSCRIPTIONS)); i = 0);
	if
	:: RULE(SWEEP_TRIMS) -> STEP(position = filled); trim(true)
	:: else
	fi;
	atomic { unmark(); tick_due = false };
	goto dead
}

init
{
	byte i;

	atomic {
		for (i : 0 .. MESSAGES - 1) {
			words[i] = WORD(0, HELD, 1)
		};
		running[1] = true; running[2] = true; running[3] = SUBSCRIBERS > 1; swept[3] = SUBSCRIBERS < 2; swept[4] = true;
		run daemon(); run sender(1); run subscriber(2);
		if
		:: SUBSCRIBERS > 1 -> run subscriber(3)
		:: else
		fi
	};
	timeout;
	d_step {
		/* The living have everything. Only a stopped subscriber that holds back may block the sender. */
		assert((!running[2] || cursors[2] == filled) && (!running[3] || cursors[3] == filled));
#ifdef STOP
		assert(done[1] || !running[1] || !running[2] || (SUBSCRIBERS > 1 && !running[3] && !DROPPING(3)))
#else
		assert(done[1] || !running[1]);
		/* Nothing is left but what is retained. */
		for (i : 0 .. MESSAGES - 1) {
			assert(STATE(words[i]) == (i < filled && i + RETAIN >= filled -> PUBLISHED : FREE));
			assert(!returned[i] || i < filled)
		}
#endif
	}
}
