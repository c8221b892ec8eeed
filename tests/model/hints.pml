/*
 * One object, its bit in a leaf, and that leaf's bit in the root. Takers acquire and release it,
 * and cleaners clear the root's bit when they find the leaf empty. The assertion holds in every
 * state, so it holds wherever any of them dies or stops.
 */
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define RULE(rule) (WITHOUT != rule)
#define TAKE_BEFORE_CLEARING 1
#define DOUBT_BEFORE_LOOKING 2
#define SETTER_ENDS_DOUBT 3
#define DOUBTS_DIFFER 4

#define LEAF 0
#define ROOT 1
bool is_set[2], doubt[2];
byte version[2];
bool available = true;
byte uses, announced; /* they are equal once the last release has returned */

inline raise_doubt(level)
{
	atomic { version[level] = version[level] + RULE(DOUBTS_DIFFER); doubt[level] = true; seen = version[level] }
}

inline confirm_doubt(level, is_false)
{
	atomic {
		if
		:: doubt[level] && version[level] == seen -> doubt[level] = false; is_set[level] = is_set[level] && !(is_false)
		:: else
		fi;
		seen = 0
	}
}

inline set(level)
{
	if
	:: is_set[level] && (!doubt[level] || !RULE(SETTER_ENDS_DOUBT))
	:: else -> doubt[level] = false; is_set[level] = true
	fi
}

proctype taker()
{
	byte seen, use;

	do
	:: uses < USES && version[LEAF] < 4 ->
		raise_doubt(LEAF);
		if
		:: !RULE(TAKE_BEFORE_CLEARING) -> confirm_doubt(LEAF, true)
		:: else
		fi;
		atomic { use = (available -> uses + 1 : 0); uses = uses + available; available = false }
		confirm_doubt(LEAF, true);
		if
		:: use -> available = true; set(LEAF); set(ROOT); atomic { announced = (use > announced -> use : announced); use = 0 }
		:: else
		fi
	:: break
	od
}

proctype cleaner()
{
	byte seen;
	bool was_empty;

	was_empty = !is_set[LEAF];
	raise_doubt(ROOT);
	was_empty = (RULE(DOUBT_BEFORE_LOOKING) -> !is_set[LEAF] : was_empty);
	confirm_doubt(ROOT, was_empty)
}

init
{
	atomic { is_set[LEAF] = true; is_set[ROOT] = true; run taker(); run taker(); run cleaner(); run cleaner() }
	assert(!available || announced != uses || is_set[LEAF] && is_set[ROOT])
}
