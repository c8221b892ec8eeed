/*
 * Share, publish, borrow, release, revoke, expiry, sweep and reap, over two uses of one object.
 * Process 1 sends the first use and process 3 the second; 2 and 3 read. An ABSENT ticket is closed.
 */
#include "common.pml"

#define READ_TICKET_THEN_WORD 1
#define FREER_CLOSES_TICKETS 2
#define WRITES_ADVANCE 3
#define SENDER_CLEARS_LEFTOVERS 4
#define SENDER_SEEDS 5
#define SENDER_LOOKS_AGAIN 6
#define SWEEP_FREES_THE_TICKETLESS 7
#define REVOKER_TRIES_TO_FREE 8
#define FREER_SWAPS 9

#define TICKETS 2
#define NEXT(ticket, state, tag) WORD(GENERATION(ticket) + RULE(WRITES_ADVANCE), state, tag)
#define SAME_USE(w, use) (GENERATION(w) == GENERATION(use) && STATE(w) >= SHARED)

short tickets[TICKETS];
bool marked_dead[4];
short posted; /* the handle that readers have been sent */

/* What is really so, for the assertions. */
bool borrows[4];
byte audience; /* a bit for each process that may still borrow the current share */
#define NOBODY_BORROWS (!(borrows[1] && running[1]) && !(borrows[2] && running[2]) && !(borrows[3] && running[3]))

#define LOCALS short use, seen, ticket; byte i; bool swapped
#define FORGET atomic { use = 0; seen = 0; ticket = 0; i = 0; swapped = false }

/* ticket_read() in the code. Leaves `seen` 0 once the use is over. */
inline read_ticket()
{
	if
	:: RULE(READ_TICKET_THEN_WORD) ->
		STEP(ticket = tickets[i]);
		STEP(seen = (SAME_USE(word, use) -> word : 0))
	:: else ->
		STEP(seen = (SAME_USE(word, use) -> word : 0));
		STEP(ticket = tickets[i])
	fi
}

inline try_to_free()
{
	STEP(seen = (word == MOVED(use, SHARED, 0) -> word : 0); i = 0);
	do
	:: seen && i < TICKETS ->
		read_ticket();
		if
		:: !seen || STATE(ticket) > FREE -> seen = 0
		:: seen && STATE(ticket) == FREE && RULE(FREER_CLOSES_TICKETS) ->
			SWAP(tickets[i], ticket, NEXT(ticket, ABSENT, 0), i++);
			seen = (swapped -> seen : 0)
		:: else -> i++
		fi
	:: seen && i == TICKETS ->
		SWAP(word, (RULE(FREER_SWAPS) -> seen : word), MOVED(seen, FREE, 0), assert(NOBODY_BORROWS));
		break
	:: !seen -> break
	od
}

/* Lets go of each ticket that meets the condition. */
#define LET_GO(condition) \
	i = 0; \
	do \
	:: i < TICKETS -> \
		read_ticket(); \
		if \
		:: seen && STATE(ticket) > FREE && (condition) -> \
			SWAP(tickets[i], ticket, NEXT(ticket, FREE, 0), assert(SAME_USE(word, use))) \
		:: else \
		fi; \
		atomic { i++; ticket = 0; seen = 0; swapped = false } \
	:: else -> break \
	od

/* To readers `first` and `second` (0: none); with neither, a publication. */
inline send(first, second)
{
	STEP(STATE(word) == FREE -> assert(NOBODY_BORROWS); word = ADVANCED(word, HELD, me); use = word);
	do
	:: i < TICKETS ->
		STEP(ticket = tickets[i]);
		atomic {
			if
			:: !ticket && RULE(SENDER_SEEDS) -> ticket = WORD(SEED + 1, ABSENT, 0)
			:: else
			fi;
			seen = (i == 0 -> first : second)
		};
		if
		:: !first -> STEP(tickets[i] = NEXT(ticket, FREE, 0))
		:: seen -> STEP(tickets[i] = NEXT(ticket, OFFERED, seen))
		:: first && !seen && STATE(ticket) != ABSENT && RULE(SENDER_CLEARS_LEFTOVERS) ->
			STEP(tickets[i] = NEXT(ticket, ABSENT, 0))
		:: else
		fi;
		atomic { i++; ticket = 0; seen = 0 }
	:: else -> break
	od;
	STEP(word = (first -> MOVED(use, SHARED, 0) : MOVED(use, PUBLISHED, me)); posted = word;
	     audience = 1 << first | 1 << second);
	STEP(swapped = (marked_dead[first] || marked_dead[second]) && RULE(SENDER_LOOKS_AGAIN));
	if
	:: swapped -> LET_GO(marked_dead[TAG(ticket)]); try_to_free()
	:: else
	fi;
	FORGET
}

inline borrow_and_release()
{
	STEP(posted -> use = posted);
	do
	:: i < TICKETS && !swapped ->
		read_ticket();
		if
		:: seen && (ticket == MOVED(ticket, OFFERED, me) || STATE(ticket) == FREE && STATE(seen) == PUBLISHED) ->
			SWAP(tickets[i], ticket, NEXT(ticket, HELD, me),
			     assert(SAME_USE(word, use) && (STATE(use) == PUBLISHED || audience & 1 << me));
			     audience = audience & ~(1 << me); borrows[me] = true; ticket = tickets[i])
		:: else -> i++
		fi
	:: else -> break
	od;
	if
	:: swapped ->
		STEP(assert(tickets[i] == ticket && SAME_USE(word, use)); borrows[me] = false;
		     tickets[i] = NEXT(ticket, FREE, 0));
		try_to_free()
	:: else
	fi;
	FORGET
}

/* Expiry takes the same steps on a share. */
inline revoke()
{
	STEP(use = posted; seen = (SAME_USE(word, use) -> word : 0));
	if
	:: STATE(seen) == PUBLISHED -> SWAP(word, seen, MOVED(seen, SHARED, 0), skip)
	:: STATE(seen) == SHARED -> LET_GO(STATE(ticket) == OFFERED)
	:: else
	fi;
	if
	:: RULE(REVOKER_TRIES_TO_FREE) -> try_to_free()
	:: else
	fi;
	FORGET
}

proctype first_sender(byte me)
{
	LOCALS;

	FIRST;
	if
	:: revoke()
	:: skip
	fi;
dead:	skip
}

proctype reader(byte me)
{
	LOCALS;

	borrow_and_release();
dead:	skip
}

proctype second_sender(byte me)
{
	LOCALS;

	if
	:: borrow_and_release()
	:: skip
	fi;
	SECOND;
dead:	skip
}

proctype sweeper(byte me)
{
	LOCALS;

	do
	:: atomic {
		if
		:: !running[1] && !marked_dead[1] -> marked_dead[1] = true
		:: !running[2] && !marked_dead[2] -> marked_dead[2] = true
		:: !running[3] && !marked_dead[3] -> marked_dead[3] = true
		fi
	   };
	   use = word;
	   if
	   :: STATE(use) == HELD && marked_dead[TAG(use)] -> word = MOVED(use, FREE, 0)
	   :: STATE(use) == PUBLISHED && marked_dead[TAG(use)] -> SWAP(word, use, MOVED(use, SHARED, 0), skip)
	   :: else
	   fi;
	   if
	   :: STATE(use) >= SHARED ->
		LET_GO(marked_dead[TAG(ticket)]);
		if
		:: RULE(SWEEP_FREES_THE_TICKETLESS) -> try_to_free()
		:: else
		fi
	   :: else
	   fi;
	   FORGET
	od;
dead:	skip
}

proctype reaper()
{
	atomic { STATE(word) == FREE && posted -> word = 0 };
	atomic { assert(NOBODY_BORROWS); tickets[0] = 0; tickets[1] = 0 };
	atomic { seeds++; word = WORD(SEED, FREE, 0) }
}

#define AWAITED(t) (STATE(t) == OFFERED && running[TAG(t)])

init
{
	atomic {
		running[1] = true; running[2] = true; running[3] = true;
		run first_sender(1); run reader(2); run second_sender(3); run sweeper(0);
#ifdef REAP
		run reaper()
#endif
	};
	timeout;
	/* When all is quiet, the object is free, or somebody alive is the reason. */
	assert(STATE(word) == FREE || STATE(word) == PUBLISHED && running[TAG(word)] ||
	       STATE(word) == SHARED && (AWAITED(tickets[0]) || AWAITED(tickets[1])));
	assert(STATE(word) != SHARED || !(STATE(tickets[0]) == OFFERED && !(audience & 1 << TAG(tickets[0]))) &&
	       !(STATE(tickets[1]) == OFFERED && !(audience & 1 << TAG(tickets[1]))))
}
