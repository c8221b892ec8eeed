/*
 * What the queue models share: a ring of two cells, a word for each message, and the daemon's sweep.
 * With -DSTOP, a client that "crashes" is only stopped for ever, which the daemon never learns.
 * With -DRESTART, the daemon may die once before any step, and its successor starts again.
 */
#include "common.pml"

#define LEASED 6
#define QUEUED 7

#define SENDER_REREADS_TAIL 1
#define SENDER_HELPS_TAIL 2
#define SWEEP_ADOPTS_FIRST 3
#define SWEEP_TAKES_SENDS_BACK 4
#define SWEEP_ONLY_THE_MARKED 5
#define ADOPTION_TRIES_AGAIN 20

#define CELLS 2
#define LAP(position) (1 - (position) / CELLS % 2)
/* A cell is a message, its generation and a lap. */
#define CELL(message, generation, position) (((message) + 1) * 16 + (generation) * 2 + LAP(position))
#define MESSAGE(cell) ((cell) / 16 - 1)
#define FILLED(cell, position) ((cell) % 2 == LAP(position))
/* Whether a word is the one that the cell names, and still waits. */
#define WAITS(word, cell) (STATE(word) == WAITING && USE(word) == (cell) % 16 / 2)
#define ADVANCE(position, to) position = (position < (to) -> (to) : position)

short words[MESSAGES];
byte cells[CELLS], head, tail;
bool marked[5]; /* in the ledger: this slot is being swept */
bool swept[5];

/* What is really so, for the assertions. */
byte filled; /* positions */
byte cells_used[MESSAGES]; /* a bit for each generation that has been in a cell */
bool returned[MESSAGES], done[5];

#ifdef STOP
#define NOTICED(slot) false
#else
#define NOTICED(slot) (!running[slot] && !swept[slot])
#endif
#define ANYBODY_TO_SWEEP (NOTICED(1) || NOTICED(2) || NOTICED(3) || NOTICED(4))
#define BEING_SWEPT(slot) ((slot) && (RULE(SWEEP_ONLY_THE_MARKED) -> marked[slot] : NOTICED(slot)))

#ifdef RESTART
bool restarted;
#undef STEP
#define STEP(action) \
	atomic { \
		if \
		:: action \
		:: me && crashes_left -> crashes_left--; running[me] = false; goto dead \
		:: !me && !restarted -> restarted = true; goto dead \
		fi \
	}
#endif

/* queue_try_fill() in a loop, and then the move of `tail`. Sets `swapped` if there was room. */
inline fill(message, generation)
{
	STEP(position = tail; swapped = false);
	do
	:: STEP(!swapped && position >= LIMIT); break
	:: STEP(!swapped && position < LIMIT -> cell = cells[position % CELLS]);
		if
		:: STEP(RULE(SENDER_REREADS_TAIL) && tail > position -> position = tail)
		:: STEP(!RULE(SENDER_REREADS_TAIL) || tail <= position);
			if
			:: FILLED(cell, position) && RULE(SENDER_HELPS_TAIL) -> STEP(position++; ADVANCE(tail, position))
			:: FILLED(cell, position) && !RULE(SENDER_HELPS_TAIL) -> STEP(tail > position)
			:: else -> SWAP(cells[position % CELLS], cell, CELL(message, generation, position),
					assert(position == filled && !(cells_used[message] & 1 << generation));
					cells_used[message] = cells_used[message] | 1 << generation; filled++)
			fi
		fi;
		cell = 0
	:: swapped -> STEP(position++; ADVANCE(tail, position)); break
	od
}

/* message_adopt(). Its loop ends in one successful swap, or in none if the message has moved on. */
inline adopt(message)
{
	STEP(swapped = words[message] == seen ||
		       (RULE(ADOPTION_TRIES_AGAIN) && USE(words[message]) == USE(seen) && words[message] % 64 == seen % 64);
	     words[message] = (swapped -> MOVED(words[message], WAITING, 0) : words[message]))
}

/* Step 1 of daemon/queue/sweep.h, after marking the dead. */
inline mark_and_adopt()
{
	for (i : 1 .. 4) {
		marked[i] = marked[i] || NOTICED(i)
	};
	STEP(position = head; i = head + CELLS);
	do
	:: RULE(SWEEP_ADOPTS_FIRST) && position < i ->
		STEP(cell = cells[position % CELLS]);
		if
		:: STEP(head > position -> position = head)
		:: STEP(head <= position && !FILLED(cell, position) -> position = i)
		:: STEP(head <= position && FILLED(cell, position) -> position++);
			STEP(seen = words[MESSAGE(cell)]);
			if
			:: WAITS(seen, cell) && BEING_SWEPT(TAG(seen)) -> adopt(MESSAGE(cell))
			:: else
			fi
		fi;
		atomic { cell = 0; seen = 0; swapped = false }
	:: else -> break
	od
}

inline unmark()
{
	atomic {
		for (i : 1 .. 4) {
			swept[i] = swept[i] || marked[i];
			marked[i] = false
		};
		i = 0
	}
}
