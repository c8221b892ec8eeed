/*
 * A full cache of two objects, whose owner keeps them in a magazine. Its plain stores wait in a
 * buffer, as on x86-64, until it makes a locked instruction or somebody makes a barrier. A waiter
 * wants one object. With -DTICK the daemon recalls the magazine too, and may stop anywhere for good.
 * The owner may pause anywhere for any time, which covers its death until the sweep.
 */
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define RULE(rule) (WITHOUT != rule)
#define COUNT_BEFORE_GATE 1
#define RELEASE_READS_GATE_LAST 2
#define BARRIER_FIRST 3
#define OPENINGS_DIFFER 4
#define OPEN_BEFORE_LOOKING 5
#define HINT_AT_THE_AVAILABLE 6
#define PROOF_COUNTS_OPENINGS 7

#define AVAILABLE 0
#define HELD 1
#define KEPT(opening) (2 + (RULE(OPENINGS_DIFFER) -> opening : 0))
#define WORD(generation, state) ((generation) * 8 + (state))
#define STATE(word) ((word) % 8)

/* What the owner writes with plain stores. An entry is a generation and an index. */
#define COUNT 0
#define ENTRY(number) (1 + (number))
#define OBJECT(index) (3 + (index))
byte memory[5];
chan stores = [4] of { byte, byte };
#define DRAINED (len(stores) == 0)

byte gate_opening, openings;
bool gate_open, gate_unfenced, hinted[2], bell;

/* What is really so, for the assertions. */
bool in_use[2];	  /* by a program */
bool in_call[2];  /* or by a call of the owner's that has not returned */
bool was_busy[2]; /* either, at some moment of the waiter's look */
bool asleep;

active proctype cpu()
{
	byte at, value;
	do
	:: atomic { stores?at, value; memory[at] = value; at = 0; value = 0 }
	od
}

inline use(index) { assert(!in_use[index]); in_use[index] = true; was_busy[index] = true }

/* As entry_free(), with its hint. `first` is what a locked instruction waits for. */
inline entry_free(first, opening)
{
	atomic {
		first;
		is_free = memory[OBJECT(entry % 2)] == WORD(entry / 2, KEPT(opening)) ||
			  RULE(HINT_AT_THE_AVAILABLE) && memory[OBJECT(entry % 2)] == WORD(entry / 2, AVAILABLE);
		memory[OBJECT(entry % 2)] = (is_free -> WORD(entry / 2, AVAILABLE) : memory[OBJECT(entry % 2)])
	}
	atomic { hinted[entry % 2] = hinted[entry % 2] || is_free; found = found || is_free; is_free = false; entry = 0 }
}

inline take_hinted(index)
{
	hinted[index] = false;
	memory[OBJECT(index)] = WORD(memory[OBJECT(index)] / 8 + 1, HELD);
	use(index)
}
#define CAN_TAKE(index) (hinted[index] && STATE(memory[OBJECT(index)]) == AVAILABLE)

inline put_away()
{
	do
	:: atomic { number < count -> entry = entries[number]; number++ }; entry_free(DRAINED, opening)
	:: else -> break
	od;
	atomic { bell = bell && !found; found = false; number = 0; count = 0; is_ready = false; stores!COUNT, 0 }
}

inline pick_held()
{
	if
	:: generation[0] -> index = 0
	:: generation[1] -> index = 1
	fi;
	calls++; in_use[index] = false; in_call[index] = true
}

proctype owner()
{
	byte calls, count = 1, entries[2], generation[2], opening, index, number, entry;
	bool is_ready = true, saw_open, found, is_free;

	atomic { entries[0] = 2; generation[1] = 1 }
	do
	:: break
	:: atomic { calls < CALLS && is_ready && count -> calls++; index = entries[count - 1] % 2;
		    in_call[index] = true; was_busy[index] = true; saw_open = gate_open }
		stores!COUNT, count - 1;
		if
		:: atomic { (RULE(COUNT_BEFORE_GATE) -> gate_open : saw_open) ->
			use(index); count--; generation[index] = entries[count] / 2 + 1 }
			stores!OBJECT(index), WORD(generation[index], HELD)
		:: atomic { !(RULE(COUNT_BEFORE_GATE) -> gate_open : saw_open) -> skip }
			stores!COUNT, count; put_away()
		fi;
		atomic { in_call[index] = false; saw_open = false; index = 0 }
	:: atomic { calls < CALLS && is_ready && (generation[0] || generation[1]) && count < 2 -> pick_held(); saw_open = gate_open }
		atomic { entries[count] = generation[index] * 2 + index; stores!ENTRY(count), entries[count] }
		atomic { stores!OBJECT(index), WORD(generation[index], KEPT(opening)); generation[index] = 0 }
		atomic { count++; stores!COUNT, count }
		if
		:: (RULE(RELEASE_READS_GATE_LAST) -> gate_open : saw_open)
		:: else -> put_away()
		fi;
		atomic { in_call[index] = false; saw_open = false; index = 0 }
	:: atomic { calls < CALLS && !is_ready && DRAINED && (generation[0] || generation[1]) -> pick_held();
		    memory[OBJECT(index)] = WORD(generation[index], AVAILABLE); generation[index] = 0 }
		hinted[index] = true;
		atomic { bell = false; in_call[index] = false; index = 0 }
	:: atomic { calls < CALLS && !is_ready && DRAINED -> calls++; saw_open = bell }
		atomic { opening++; gate_opening = opening; gate_open = true; gate_unfenced = true }
		openings++;
		if
		:: atomic { (RULE(OPEN_BEFORE_LOOKING) -> bell : saw_open) -> gate_open = false; gate_unfenced = false; saw_open = false }
		:: else -> atomic { is_ready = true; saw_open = false }
		fi
	:: atomic { calls < CALLS && !count && DRAINED && (CAN_TAKE(0) || CAN_TAKE(1)) -> calls++;
		    if :: CAN_TAKE(0) -> index = 0 :: CAN_TAKE(1) -> index = 1 fi;
		    take_hinted(index); generation[index] = memory[OBJECT(index)] / 8; index = 0 }
	/* A refill, which lists an object and then swaps it. */
	:: atomic { calls < CALLS && is_ready && !count && DRAINED && gate_open && (CAN_TAKE(0) || CAN_TAKE(1)) ->
		    calls++; index = (CAN_TAKE(0) -> 0 : 1); entries[0] = memory[OBJECT(index)] / 8 * 2 + index }
		stores!ENTRY(0), entries[0];
		stores!COUNT, 1;
		if
		:: atomic { DRAINED && memory[OBJECT(index)] == WORD(entries[0] / 2, AVAILABLE) ->
			memory[OBJECT(index)] = WORD(entries[0] / 2, KEPT(opening)); hinted[index] = false; count = 1; index = 0 }
		:: atomic { DRAINED && memory[OBJECT(index)] != WORD(entries[0] / 2, AVAILABLE) -> index = 0; stores!COUNT, 0 }
		fi
	od
}

inline close()
{
	atomic { gate_open = false; opening = gate_opening }
	if
	:: RULE(BARRIER_FIRST) -> DRAINED
	:: else
	fi;
	gate_unfenced = gate_unfenced && gate_opening != opening
}

inline take_back(may_stop)
{
	atomic { opening = gate_opening; count = (gate_open || gate_unfenced -> 0 : 1) }
	count = (count -> memory[COUNT] : 0);
	do
	:: atomic { number < count -> entry = memory[ENTRY(number)]; number++ }
		if
		:: entry_free(true, opening)
		:: atomic { may_stop && memory[OBJECT(entry % 2)] == WORD(entry / 2, KEPT(opening)) ->
			memory[OBJECT(entry % 2)] = WORD(entry / 2, AVAILABLE); goto done }
		fi
	:: else -> atomic { number = 0; count = 0; opening = 0 }; break
	od
}

inline look()
{
	if
	:: atomic { CAN_TAKE(0) -> take_hinted(0) }; goto done
	:: atomic { CAN_TAKE(1) -> take_hinted(1) }; goto done
	:: else
	fi
}

proctype waiter()
{
	byte opening, count, number, entry, version;
	bool found, is_free;

	do
	:: atomic { bell = bell || WAITS; version = openings; found = false;
		    was_busy[0] = in_use[0] || in_call[0]; was_busy[1] = in_use[1] || in_call[1] }
		close(); look(); close(); take_back(false); look();
		if
		:: found || RULE(PROOF_COUNTS_OPENINGS) && version != openings
		:: else -> assert(was_busy[0] && was_busy[1]); /* -ENOSPC is exact */
			asleep = WAITS;
			atomic { WAITS && !bell -> asleep = false }
		fi
	od;
done:	skip
}

proctype daemon()
{
	byte opening, count, number, entry;
	bool found, is_free;

	close(); take_back(true);
done:	skip
}

init
{
	atomic {
		memory[COUNT] = 1; memory[ENTRY(0)] = 2;
		memory[OBJECT(0)] = WORD(1, KEPT(0)); memory[OBJECT(1)] = WORD(1, HELD);
		in_use[1] = true; gate_open = true; gate_unfenced = true;
		run owner(); run waiter();
#ifdef TICK
		run daemon()
#endif
	}
	timeout;
	/* Nobody sleeps through a release that has returned. */
	assert(!asleep || in_use[0] && in_use[1])
}
