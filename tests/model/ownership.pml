/*
 * Acquire, release, offer, claim, revoke, reap, grow, sweep and the reuse of a slot.
 * Processes 1 and 2 have slots 1 and 2. Process 3 gets slot 1 again, as its second incarnation.
 */
#include "common.pml"

#define SENDER_LOOKS_AGAIN 1
#define MARK_DEAD_BEFORE_SWEEP 2
#define SWEEP_BEFORE_REUSE 3
#define OFFERS_NAME_AN_INCARNATION 4
#define REAPER_SWAPS 5
#define CLAIM_ADVANCES 6
#define SWEEP_ALL_THE_DEAD 7
#define GROWTH_SEEDS 8

#define SLOT(process) (process == 3 -> 1 : process)
#define NAME(process) (RULE(OFFERS_NAME_AN_INCARNATION) -> process : SLOT(process))

byte table[3];	/* shared: the process in each slot, or 0 */
byte ledger[3]; /* the daemon's copy */
bool slot_1_unused;
short posted; /* the handle of the last offer */

/* What is really so, for the assertions. */
bool holds[4];
byte addressee, offers;
#define NOBODY_HOLDS (!(holds[1] && running[1]) && !(holds[2] && running[2]) && !(holds[3] && running[3]))
#define TAKE assert(NOBODY_HOLDS); holds[me] = true; mine = word

proctype client(byte me; byte operations)
{
	short seen, mine, handle;
	byte taker, offer;
	bool swapped;

	do
	:: operations && !holds[me] ->
		STEP(operations--; seen = word; handle = posted; offer = offers);
		if
		:: STATE(seen) == FREE ->
			SWAP(word, seen, ADVANCED(seen, HELD, SLOT(me)), TAKE)
		:: seen == MOVED(handle, OFFERED, NAME(me)) ->
			SWAP(word, seen, WORD(GENERATION(seen) + RULE(CLAIM_ADVANCES), HELD, SLOT(me)),
			     assert(addressee == me && offer == offers); TAKE)
		:: STATE(seen) == OFFERED && GENERATION(seen) == GENERATION(handle) ->
			SWAP(word, seen, MOVED(seen, FREE, 0), assert(offer == offers))
		:: else
		fi;
		atomic { seen = 0; handle = 0; offer = 0; swapped = false }
	:: holds[me] ->
		STEP(assert(word == mine); word = MOVED(mine, FREE, 0); holds[me] = false; mine = 0)
	:: holds[me] ->
		if :: taker = 1 :: taker = 2 :: taker = 3 fi;
		STEP(swapped = table[SLOT(taker)] == taker);
		if
		:: swapped ->
			STEP(assert(word == mine); word = MOVED(mine, OFFERED, NAME(taker));
			     holds[me] = false; addressee = taker; posted = word; offers++);
			STEP(swapped = table[SLOT(taker)] == taker);
			if
			:: !swapped && RULE(SENDER_LOOKS_AGAIN) ->
				SWAP(word, MOVED(mine, OFFERED, NAME(taker)), MOVED(mine, FREE, 0), skip)
			:: else
			fi;
			mine = 0
		:: else
		fi;
		atomic { taker = 0; swapped = false }
	:: !holds[me] -> break
	od;
	STEP(skip);
dead:	skip
}

#define NAMES_THE_DEAD(w) \
	(STATE(w) == HELD && !ledger[TAG(w)] || \
	 STATE(w) == OFFERED && (!ledger[SLOT(TAG(w))] || NAME(ledger[SLOT(TAG(w))]) != TAG(w)))

proctype sweeper()
{
	byte slot;
	short seen;

	do
	:: atomic {
		if
		:: ledger[1] && !running[ledger[1]] -> slot = 1
		:: ledger[2] && !running[ledger[2]] -> slot = 2
		fi;
		ledger[slot] = 0;
		table[slot] = (RULE(MARK_DEAD_BEFORE_SWEEP) -> 0 : table[slot]);
		slot_1_unused = slot_1_unused || slot == 1 && !RULE(SWEEP_BEFORE_REUSE)
	   };
	   atomic {
		seen = word;
		if
		:: NAMES_THE_DEAD(seen) && (RULE(SWEEP_ALL_THE_DEAD) || SLOT(TAG(seen)) == slot)
		:: else -> seen = 0
		fi
	   };
	   atomic {
		if
		:: seen && (word == seen || STATE(seen) == HELD) -> assert(NOBODY_HOLDS); word = MOVED(seen, FREE, 0)
		:: else
		fi;
		seen = 0
	   };
	   atomic { table[slot] = ledger[slot]; slot_1_unused = slot_1_unused || slot == 1; slot = 0 }
	od
}

proctype reaper()
{
	short seen;

	seen = word;
	if
	:: atomic { STATE(seen) == FREE && (word == seen || !RULE(REAPER_SWAPS)) -> word = 0 };
	   assert(NOBODY_HOLDS); /* the punch */
	   atomic { seeds++; word = WORD((RULE(GROWTH_SEEDS) -> SEED : 1), FREE, 0) }
	:: skip
	fi
}

init
{
	atomic {
		running[1] = true; table[1] = 1; ledger[1] = 1; run client(1, OPERATIONS);
		running[2] = true; table[2] = 2; ledger[2] = 2; run client(2, OPERATIONS);
		run sweeper();
#ifdef REAP
		run reaper()
#endif
	};
	if
	:: atomic { slot_1_unused -> running[3] = true; table[1] = 3; ledger[1] = 3; run client(3, 1) };
	   timeout
	:: timeout
	fi;
	/* When all is quiet, nothing is left with the dead, and no client is left holding. */
	assert(STATE(word) == FREE || STATE(word) == OFFERED && running[addressee])
}
