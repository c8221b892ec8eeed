/*
 * An object with three tickets. Its owner, process 1, clones it and broadcasts the clone. Process 2
 * subscribes to that, and then swaps its own ticket for a clone of it. Process 3 withdraws the message.
 */
#include "common.pml"

#define FREER_READS_AGAIN 1
#define TICKET_BEFORE_WORD 2
#define SWEEP_UNDOES_CLONES 3
#define SUBSCRIBER_TAKES_ONLY_FREE 4
#define SUBSCRIBER_CHECKS_THE_MESSAGE 5
#define FREER_STARTS_OVER 6

#define TICKETS 3
#define NONE TICKETS
#define TAKEN(ticket) (STATE(ticket) > FREE)

short tickets[TICKETS];
byte sent = NONE; /* the ticket that is in the broadcast */
bool swept[4];

#define LOCALS short seen, sum; byte i, own = NONE, other; bool swapped
#define FORGET seen = 0; sum = 0; i = 0; swapped = false

inline try_to_free()
{
	do
	:: atomic { FORGET };
		do
		:: i < TICKETS ->
			STEP(seen = tickets[i]);
			if
			:: TAKEN(seen) || STATE(word) != SHARED -> i = TICKETS + 1
			:: STATE(seen) == ABSENT && STATE(word) == SHARED -> atomic { sum = sum + seen; i++ }
			:: STATE(seen) == FREE && STATE(word) == SHARED ->
				SWAP(tickets[i], seen, ADVANCED(seen, ABSENT, 0), sum = sum + tickets[i]);
				i = (swapped -> i + 1 : TICKETS + 2)
			fi
		:: else -> break
		od;
		if
		:: i == TICKETS && RULE(FREER_READS_AGAIN) ->
			STEP(sum = sum - tickets[2]);
			STEP(sum = sum - tickets[1]);
			STEP(i = (sum == tickets[0] -> TICKETS : TICKETS + 2))
		:: else
		fi;
		if
		:: i == TICKETS ->
			STEP(assert(!TAKEN(tickets[0]) && !TAKEN(tickets[1]) && !TAKEN(tickets[2])); word = MOVED(word, FREE, 0));
			break
		:: i == TICKETS + 1 || (i == TICKETS + 2 && !RULE(FREER_STARTS_OVER)) -> break
		:: else
		fi
	od;
	atomic { FORGET }
}

inline release(number)
{
	STEP(tickets[number] = ADVANCED(tickets[number], FREE, 0));
	try_to_free()
}

/* ticket_add(). It sets `other` to the ticket that it has taken, or to NONE. */
inline add(is_subscriber)
{
	atomic { FORGET; other = NONE };
	do
	:: i < TICKETS && other == NONE ->
		STEP(seen = tickets[i]);
		if
		:: STEP(is_subscriber && RULE(SUBSCRIBER_CHECKS_THE_MESSAGE) && STATE(tickets[sent]) != PUBLISHED -> i = TICKETS)
		:: STEP(!is_subscriber || !RULE(SUBSCRIBER_CHECKS_THE_MESSAGE) || STATE(tickets[sent]) == PUBLISHED);
			if
			:: TAKEN(seen) -> i++
			:: STATE(seen) == ABSENT && is_subscriber && RULE(SUBSCRIBER_TAKES_ONLY_FREE) ->
				SWAP(tickets[i], seen, ADVANCED(seen, FREE, 0), skip)
			:: else -> SWAP(tickets[i], seen, ADVANCED(seen, HELD, me), assert(STATE(word) == SHARED); other = i)
			fi
		fi
	:: else -> break
	od;
	atomic { FORGET }
}

proctype owner(byte me)
{
	LOCALS;

	STEP(tickets[0] = (RULE(TICKET_BEFORE_WORD) -> WORD(1, HELD, me) : tickets[0]));
	STEP(word = MOVED(word, SHARED, 0));
	STEP(assert(STATE(word) == SHARED); tickets[0] = WORD(1, HELD, me));
	add(false);
	STEP(tickets[other] = ADVANCED(tickets[other], PUBLISHED, 0); sent = other);
	release(0);
dead:	atomic { FORGET; other = 0 }
}

proctype subscriber(byte me)
{
	LOCALS;

	STEP(sent != NONE);
	add(true);
	if
	:: other != NONE ->
		own = other;
		add(false);
		release(own);
		if
		:: other != NONE -> release(other)
		:: else
		fi
	:: else
	fi;
dead:	atomic { FORGET; own = 0; other = 0 }
}

proctype trimmer(byte me)
{
	LOCALS;

	STEP(sent != NONE);
	release(sent);
dead:	atomic { FORGET }
}

proctype daemon()
{
	LOCALS;
	byte me = 0;

#ifdef TICK
	try_to_free();
#endif
dead:	atomic {
		if
		:: !running[1] && !swept[1] -> own = 1
		:: !running[2] && !swept[2] -> own = 2
		:: !running[3] && !swept[3] -> own = 3
		fi
	};
	if
	:: word == MOVED(word, HELD, own) ->
		STEP(tickets[0] = (RULE(SWEEP_UNDOES_CLONES) -> ADVANCED(tickets[0], ABSENT, 0) : tickets[0]));
		STEP(word = MOVED(word, FREE, 0))
	:: STATE(word) == SHARED ->
		for (other : 0 .. TICKETS - 1) {
			STEP(tickets[other] = (tickets[other] == MOVED(tickets[other], HELD, own) || (own == 3 && other == sent && STATE(tickets[other]) == PUBLISHED) ->
					       ADVANCED(tickets[other], FREE, 0) : tickets[other]))
		};
		try_to_free()
	:: else
	fi;
	atomic { swept[own] = true; own = 0; other = 0 };
	goto dead
}

init
{
	atomic {
		word = WORD(1, HELD, 1);
		running[1] = true; running[2] = true; running[3] = true;
		run daemon(); run owner(1); run trimmer(3);
#ifndef TICK
		/* The daemon's tick takes the subscriber's place, since all four together are too many to search. */
		run subscriber(2)
#endif
	};
	timeout;
	/* A message that has no trimmer left stays in its broadcast. */
	assert(STATE(word) == FREE && !TAKEN(tickets[0]) && !TAKEN(tickets[1]) && !TAKEN(tickets[2]) ||
	       !running[3] && sent != NONE && STATE(tickets[sent]) == PUBLISHED)
}
