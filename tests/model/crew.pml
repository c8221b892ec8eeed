/*
 * Waking one of three receivers of a work queue, which is reduced to a count. The sender sends
 * MESSAGES times, and each receiver takes one message and goes to work on it for ever. One receiver
 * may stop for good at any step, which also stands for one that dies or never receives. The wake-up
 * that comes once a second is left out, since nothing may depend on it.
 */
#include "common.pml"

#define CALL_WAKES_ONE_MORE 1
#define CALL_FALLS_BACK_ON_THE_STANDBY 2
#define DISARM_ONLY_IF_UNCHANGED 3
#define STANDBY_CALLS_AS_IT_LEAVES 4

#define ORDINARY 0
#define STANDBY 1
#define BIT(process) (1 << (process))

byte queued;
byte standby;		/* the process that has the post, or 0 */
bool armed[2];
byte current[2];	/* a bit for each caller that has read the counter since it last changed */
byte unchanged[2];	/* a bit for each waiter that has read the futex since it last changed */
byte sleeping[2];	/* a bit for each in the kernel */

/* What is really so, for the assertions. */
byte waiting; /* a bit for each receiver that lives and has no message */

inline wake_one(kind)
{
	if
	:: sleeping[kind] & BIT(2) -> sleeping[kind] = sleeping[kind] & ~BIT(2); count--
	:: sleeping[kind] & BIT(3) -> sleeping[kind] = sleeping[kind] & ~BIT(3); count--
	:: sleeping[kind] & BIT(4) -> sleeping[kind] = sleeping[kind] & ~BIT(4); count--
	:: else
	fi
}

inline wake(kind)
{
	if
	:: STEP(!count || !armed[kind])
	:: STEP(count && armed[kind] -> current[kind] = current[kind] | BIT(id));
		STEP(unchanged[kind] = 0);
		STEP(wake_one(kind); if :: count -> wake_one(kind) :: else fi);
		STEP(armed[kind] = armed[kind] && !(count && (current[kind] & BIT(id) || !RULE(DISARM_ONLY_IF_UNCHANGED)));
		     current[kind] = current[kind] & ~BIT(id))
	fi
}

inline call()
{
	STEP(count = 1 + (!standby && RULE(CALL_WAKES_ONE_MORE)));
	wake(ORDINARY);
	if
	:: RULE(CALL_FALLS_BACK_ON_THE_STANDBY) -> wake(STANDBY)
	:: else
	fi;
	count = 0
}

proctype sender()
{
	byte me = 0, id = 1, count, sent;
	bool was_alone;

	do
	:: atomic { sent < MESSAGES -> sent++; queued++; was_alone = waiting && sleeping[STANDBY] == waiting && !sleeping[ORDINARY] }; call();
		/* With no failure, a message does not wait for the end of a nap. */
		assert(CRASHES || !was_alone || !queued || !sleeping[STANDBY])
	:: else -> break
	od;
dead:	skip
}

proctype receiver(byte me)
{
	byte id = me, count;
	bool was_woken = me == 2, kind; /* one has lost a race already */

look:	if
	:: STEP(queued -> queued--; waiting = waiting & ~BIT(me));
		if
		:: kind == STANDBY ->
			STEP(standby = 0);
			if
			:: STEP(queued && RULE(STANDBY_CALLS_AS_IT_LEAVES)); call()
			:: STEP(!queued || !RULE(STANDBY_CALLS_AS_IT_LEAVES))
			fi
		:: else
		fi;
		goto done
	:: STEP(!queued)
	fi;
	/* Whether messages keep coming is left open. */
	if
	:: STEP(was_woken && !standby -> standby = me; kind = STANDBY)
	:: STEP(kind == STANDBY -> standby = 0; kind = ORDINARY)
	:: skip
	fi;
	STEP(unchanged[kind] = unchanged[kind] | BIT(me); was_woken = false);
	STEP(armed[kind] = true; current[kind] = 0);
	if
	:: STEP(queued); goto look
	:: STEP(!queued)
	fi;
	STEP(sleeping[kind] = sleeping[kind] | unchanged[kind] & BIT(me); unchanged[kind] = unchanged[kind] & ~BIT(me));
	/* A nap that ends with nothing to find changes nothing. */
	atomic { !(sleeping[kind] & BIT(me)) || kind == STANDBY && queued -> sleeping[kind] = sleeping[kind] & ~BIT(me); was_woken = true }
	goto look;
dead:	waiting = waiting & ~BIT(me);
done:	skip
}

init
{
	atomic { waiting = BIT(2) | BIT(3) | BIT(4); run sender(); run receiver(2); run receiver(3); run receiver(4) }
	timeout;
	/* No message waits while a receiver sleeps. */
	assert(!queued || !sleeping[ORDINARY])
}
