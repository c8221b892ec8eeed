/*
 * One message of a queue that allows two deliveries. Process 1 has its first lease. Process 2 receives
 * repeats, 3 receives failed messages, and 4 frees one to make room. queue.pml has the ring, so here a
 * send to another queue commits in one step. With -DRESTART the daemon may die once, at any step.
 */
#include "common.pml"

#define LEASED 6
#define QUEUED 7

#define NOTE_BEFORE_WORD 1
#define SAVE_BEFORE_HAND_OFF 2
#define ACKNOWLEDGE_FORGETS 3
#define SWEEP_ANNOUNCES_ALL 4
#define CLEAR_ONLY_AS_READ 5
#define SWEEP_TAKES_SENDS_BACK 6
#define GIVE_WAY_COUNTS_FIRST 7
#define GIVE_WAY_SWAPS 8

#define REPEAT 0
#define FAILED 1
/* A note is one of these. */
#define FIRST_SEND 0
#define ASIDE(kind) (1 + (kind))
#define SENT_ON 3
#define FIRST_LENGTH 0
#define NEW_LENGTH 1

byte note = FIRST_SEND, length = FIRST_LENGTH, deliveries = 1;
short saved_word;
byte saved_note, saved_length;
byte added[2], cleared[2], given_way;
bool in_a_cell;
bool swept[5], marked[5], restarted;
byte returns_left = 2;

/* What is really so, for the assertions. */
bool finished, has_failed, was_freed_for_room;

#ifdef RESTART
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

#define IS_ASIDE(seen, kind) (STATE(seen) == QUEUED && !TAG(seen) && !in_a_cell && note == ASIDE(kind))

/* lease_set_aside(), for the lease `seen`. Sets `kind`. */
inline set_aside()
{
	STEP(kind = (deliveries >= 2 -> FAILED : REPEAT));
	STEP(length = (saved_word == seen -> saved_length : length));
	STEP(note = (RULE(NOTE_BEFORE_WORD) -> ASIDE(kind) : note));
	STEP(word = ADVANCED(seen, QUEUED, 0); assert(!finished && (kind == FAILED || !has_failed)); has_failed = kind == FAILED);
	if
	:: !RULE(NOTE_BEFORE_WORD) -> STEP(note = ASIDE(kind))
	:: else
	fi
}

/* A send of `seen`, which is held or leased. It sets `swapped` if there was room. */
inline send_on()
{
	if
	:: RULE(SAVE_BEFORE_HAND_OFF) && STATE(seen) == LEASED && saved_word != seen ->
		STEP(saved_note = note; saved_length = length);
		STEP(saved_word = seen)
	:: else
	fi;
	STEP(length = NEW_LENGTH);
	STEP(word = ADVANCED(seen, QUEUED, me));
	STEP(note = SENT_ON);
	if
	:: STEP(in_a_cell = true; finished = true; swapped = true)
	:: STEP(word = seen; swapped = false)
	fi
}

inline hold()
{
	if
	:: send_on()
	:: swapped = false
	fi;
	if
	:: swapped
	:: STEP(!swapped -> assert(word == seen); word = MOVED(seen, FREE, 0); finished = true)
	:: STEP(!swapped -> seen = MOVED(seen, HELD, me); word = seen; finished = true);
		STEP(saved_word = (RULE(ACKNOWLEDGE_FORGETS) -> 0 : saved_word));
		send_on()
	/* Here a requeue fails the message, since that is the one kind which does not use the ring. */
	:: atomic { !swapped && returns_left && deliveries >= 2 -> returns_left-- };
		set_aside();
		STEP(added[kind]++)
	fi
}

proctype receiver(byte me; byte wanted)
{
	short seen = word;
	byte kind, count;
	bool swapped;

	if
	:: me == 1 -> goto holding
	:: else
	fi;
again:	STEP(added[wanted] != cleared[wanted] -> count = added[wanted]; swapped = false; kind = 0);
	STEP(seen = word);
	if
	:: STEP(IS_ASIDE(seen, wanted));
		SWAP(word, seen, ADVANCED(seen, LEASED, me),
		     seen = word; deliveries = deliveries + (wanted == REPEAT);
		     assert(!finished && length == FIRST_LENGTH && has_failed == (wanted == FAILED)))
	:: STEP(!IS_ASIDE(seen, wanted));
		STEP(cleared[wanted] = (RULE(CLEAR_ONLY_AS_READ) -> count : added[wanted]))
	fi;
	if
	:: !swapped -> goto again
	:: else
	fi;
holding:
	hold();
	if
	:: me != 1 -> goto again
	:: else
	fi;
dead:	atomic { seen = 0; kind = 0; count = 0; swapped = false }
}

proctype acquirer(byte me)
{
	short seen;

	STEP(seen = word);
	if
	:: STEP(IS_ASIDE(seen, FAILED));
		STEP(given_way = given_way + RULE(GIVE_WAY_COUNTS_FIRST));
		STEP(was_freed_for_room = word == seen || !RULE(GIVE_WAY_SWAPS);
		     word = (was_freed_for_room -> MOVED(seen, FREE, 0) : word));
		STEP(given_way = was_freed_for_room)
	:: STEP(!IS_ASIDE(seen, FAILED))
	fi;
dead:	seen = 0
}

#define NOTICED(slot) (!running[slot] && !swept[slot])

proctype daemon()
{
	short seen;
	byte me = 0, kind, i;
	bool is_new;

dead:	atomic { seen = 0; kind = 0; is_new = false };
	atomic {
		NOTICED(1) || NOTICED(2) || NOTICED(3) || NOTICED(4);
		for (i : 1 .. 4) {
			marked[i] = marked[i] || NOTICED(i)
		};
		i = 0
	};
	STEP(word = (in_a_cell && marked[TAG(word)] -> MOVED(word, QUEUED, 0) : word));
	STEP(seen = (marked[TAG(word)] -> word : 0));
	if
	:: STATE(seen) == QUEUED && RULE(SWEEP_TAKES_SENDS_BACK) ->
		STEP(seen = (saved_word == WORD(GENERATION(seen) - 1, LEASED, TAG(seen)) -> saved_word : MOVED(seen, HELD, TAG(seen)));
		     word = seen)
	:: else
	fi;
	if
	:: STATE(seen) == LEASED -> set_aside(); is_new = true
	:: STATE(seen) == HELD -> STEP(word = MOVED(seen, FREE, 0))
	:: else
	fi;
	STEP(kind = (IS_ASIDE(word, REPEAT) -> REPEAT : (IS_ASIDE(word, FAILED) -> FAILED : 2)));
	if
	:: kind < 2 && (is_new || RULE(SWEEP_ANNOUNCES_ALL)) -> STEP(added[kind]++)
	:: else
	fi;
	atomic {
		for (i : 1 .. 4) {
			swept[i] = swept[i] || marked[i];
			marked[i] = false
		};
		i = 0
	};
	goto dead
}

init
{
	atomic {
		word = WORD(1, LEASED, 1);
		deliveries = DELIVERED;
		/* Other messages have come and gone, so a receiver may look at any time. */
		added[REPEAT] = 1; added[FAILED] = 1;
		running[1] = true; running[2] = true; running[3] = true; running[4] = true;
		run daemon(); run receiver(1, 0); run receiver(2, REPEAT); run receiver(3, FAILED); run acquirer(4)
	};
	timeout;
	/* It is done, or counted as given way, or waits where its receiver would find it if one were left. */
	assert(finished && !was_freed_for_room || was_freed_for_room && given_way && !finished ||
	       IS_ASIDE(word, REPEAT) && !running[2] && added[REPEAT] != cleared[REPEAT] ||
	       IS_ASIDE(word, FAILED) && !running[3] && added[FAILED] != cleared[FAILED])
}
