/*
 * A magazine is a stack of the free objects that one thread keeps. Nobody else may take a kept
 * object, so its owner acquires and releases with no locked instruction (slabd-inline.h):
 *
 *	acquire: lower the count, read the gate, and if that is open store the word as HELD
 *	release: store the entry, store the word as kept, raise the count, and read the gate
 *
 * Anybody can recall the objects without waiting for the owner, which may be stopped or dead:
 * close the gate, make a barrier on every CPU, read the count, and swap the words of the entries
 * below it. After the barrier, either the recall sees the owner's count or the owner sees the gate.
 * An owner that finds its gate closed empties the magazine by swaps too, and opens it again.
 *
 * The rules, each of which tests/model/magazines.pml shows to be needed:
 *
 * - An acquire lowers the count before it reads the gate. A release reads the gate last.
 * - A recall touches no kept word before the barrier.
 * - Each opening has a number of its own, in the gate and in the words, so that a recall which was
 *   stopped takes nothing from a later one.
 * - An owner opens the gate first, and then looks whether anybody waits for a release.
 * - Whoever shows that nothing is free checks that no magazine has opened meanwhile (stock.h).
 * - Whoever finds an entry's object available hints at it, since the last one to free it may have
 *   stopped before it did.
 *
 * A *fenced* magazine writes its count with an exchange, and needs no barrier. One that does not
 * *keep* only lists what its thread has freed, to hint at many at once.
 */
#pragma once

#include "proto/shm/cache/claims.h"
#include "proto/shm/cache/hints.h"

/* The low half of a gate is that of the words that are kept. Zeros are a closed gate. */
#define GATE_OPEN (UINT64_C(1) << 32)
#define GATE_KEEPS (UINT64_C(1) << 33)
#define GATE_UNFENCED (UINT64_C(1) << 34) /* it stays after a close, until the barrier */
/* From here up is one more than the count at which a recall found nothing left, or 0. */
#define GATE_EMPTIED_SHIFT 48

#define ANY_CLASS UINT32_MAX

static inline struct magazine *magazine_at(const struct view *view, uint32_t number)
{
	return (struct magazine *)(view->magazines + (size_t)number * view->geometry.magazine_size);
}

static inline bool magazine_is_open(const struct magazine *magazine)
{
	return atomic_load(&magazine->gate) & GATE_OPEN;
}

/*
 * For its owner, once it is empty. `flags` may have GATE_KEEPS and GATE_UNFENCED. Returns the gate,
 * which may be fenced all the same; or 0 if it must stay closed, since somebody waits.
 */
uint64_t magazine_open(const struct view *view, struct magazine *magazine, uint32_t class,
		       uint64_t flags);
/*
 * For its owner, if there is room. Keeps those of these present objects that are available, the
 * lowest on top. Returns the bits that it did not get to, since the gate had been closed.
 */
uint32_t magazine_keep(const struct view *view, struct magazine *magazine, struct leaf leaf);
/* For its owner. Announces all but the lowest `remaining` entries. */
void magazine_flush(const struct view *view, struct magazine *magazine, uint32_t remaining);
/* Empties and closes it. For its owner outside any call, or once that is dead. */
void magazine_retire(const struct view *view, struct magazine *magazine);

enum recall_scope {
	RECALL_CLOSED,	/* it closes none */
	RECALL_STOCKED, /* it closes only those that keep something */
	RECALL_ALL,	/* so that every later release is announced, or follows an opening */
};

/* The first half of a recall. -EPERM if the kernel refuses a barrier that is needed. */
int magazines_close(const struct view *view, uint32_t class, enum recall_scope scope);
/* The second, for the claim of that number. Returns whether it has hinted at anything. */
bool magazine_take_back(const struct view *view, uint32_t class, uint32_t number);
/* Both. It wakes nobody. Returns 1 if it has hinted at anything, 0, or -EPERM. */
int magazines_recall(const struct view *view, uint32_t class, enum recall_scope scope);

/* About how many objects of a class the open ones keep. */
uint64_t magazines_count(const struct view *view, uint32_t class);
/* Makes every magazine that is opened from now on fenced, for as long as that slot lives. */
void magazines_fence(const struct view *view, uint32_t slot);
