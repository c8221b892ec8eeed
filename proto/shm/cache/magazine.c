#include "proto/shm/cache/magazine.h"

#include <errno.h>

#include "proto/shm/cache/shortage.h"
#include "proto/util/barrier.h"
#include "proto/util/bitset.h"

/* It gives a kept word a slot that is not 0. The bits below it number the opening. */
#define TAG_KEPT (UINT32_C(1) << (STATE_SHIFT - 1))
#define GATES_A_BARRIER 64

static uint32_t magazine_room(const struct view *view)
{
	return (view->geometry.magazine_size - sizeof(struct magazine)) / sizeof(atomic_word);
}

static uint32_t magazine_count(const struct view *view, const struct magazine *magazine)
{
	const uint32_t count = atomic_load(&magazine->count);

	return MIN(count, magazine_room(view));
}

/* It opens as fenced, so that one who can make no barrier never meets a new gate that needs one. */
uint64_t magazine_open(const struct view *view, struct magazine *magazine, uint32_t class,
		       uint64_t flags)
{
	struct header *header = view->header;
	const uint32_t opening = atomic_fetch_add(&header->last_opening, 1) % TAG_KEPT;
	const uint64_t fenced =
		word_make(0, FREE, TAG_KEPT | opening) | GATE_OPEN | (flags & GATE_KEEPS);

	atomic_store(&magazine->gate, fenced);
	atomic_fetch_add(&header->openings[class], 1);
	if (shortage_lasts(view) || atomic_load(&header->destroyed)) {
		atomic_store(&magazine->gate, 0);
		return 0;
	}
	if (!(flags & GATE_UNFENCED) || slots_have_any(header->fencing_slots))
		return fenced;
	return word_swap(&magazine->gate, fenced, fenced | GATE_UNFENCED) ? fenced | GATE_UNFENCED
									  : fenced;
}

/* It lists the object first, so that a recall finds it on either side of the swap. */
uint32_t magazine_keep(const struct view *view, struct magazine *magazine, struct leaf leaf)
{
	atomic_word *const words = view->words + leaf.first;
	uint32_t count = magazine_count(view, magazine);

	if (count + __builtin_popcount(leaf.bits) > magazine_room(view))
		return leaf.bits;
	for (uint64_t gate; leaf.bits && (gate = word_peek(&magazine->gate)) & GATE_OPEN;) {
		const uint32_t offset = 31 - __builtin_clz(leaf.bits);
		const uint64_t seen = word_peek(&words[offset]);

		leaf.bits ^= leaf_bit(offset);
		if (unlikely(!word_is_available(seen)))
			continue;
		atomic_store_explicit(&magazine->handles[count],
				      handle_make(seen, leaf.first + offset), memory_order_relaxed);
		atomic_store_explicit(&magazine->count, ++count, memory_order_release);
		if (unlikely(
			    !word_swap(&words[offset], seen, word_moved(seen, FREE, tag_of(gate)))))
			atomic_store_explicit(&magazine->count, --count, memory_order_release);
	}
	return leaf.bits;
}

/* Returns whether the entry's object is available now. */
static ALWAYS_INLINE bool entry_free(const struct view *view, uint64_t handle, uint64_t gate)
{
	atomic_word *word = &view->words[handle_index(handle)];
	uint64_t seen = handle_is_present(view, handle) ? atomic_load(word) : 0;

	if (gate & GATE_KEEPS && seen == word_moved(handle, FREE, tag_of(gate)) &&
	    atomic_compare_exchange_strong(word, &seen, word_moved(handle, FREE, CAUSE_UNKEPT)))
		return true;
	return word_is_available(seen) && generation_of(seen) == generation_of(handle);
}

/* Returns whether it has hinted at any. Neighbours in a magazine are often in one leaf. */
static ALWAYS_INLINE bool entries_free(const struct view *view, struct magazine *magazine,
				       uint64_t gate, uint32_t from, uint32_t to, bool need_no_look)
{
	const uint32_t opened = view->opened;
	uint32_t leaf = 0, bits = 0;

	for (uint32_t entry = from; entry < to; entry++) {
		const uint64_t handle = word_peek(&magazine->handles[entry]);
		const uint32_t index = handle_index(handle);

		if (need_no_look ? index >= opened : !entry_free(view, handle, gate))
			continue;
		if (bits && index / LEAF_OBJECTS != leaf) {
			hints_add(view, leaf, bits);
			bits = 0;
		}
		leaf = index / LEAF_OBJECTS;
		bits |= leaf_bit(index);
	}
	if (bits)
		hints_add(view, leaf, bits);
	return bits;
}

void magazine_flush(const struct view *view, struct magazine *magazine, uint32_t remaining)
{
	const uint32_t count = magazine_count(view, magazine);
	const uint64_t gate = atomic_load(&magazine->gate);
	/* What an open magazine only lists was freed a moment ago, and a false hint does no harm.
	 */
	const bool has_freed = entries_free(view, magazine, gate, remaining, count,
					    (gate & (GATE_OPEN | GATE_KEEPS)) == GATE_OPEN);

	if (has_freed)
		shortage_relieve(view);
	if (count > remaining)
		atomic_store_explicit(&magazine->count, remaining, memory_order_release);
}

/* An owner that died within a call may have kept objects above the count. */
void magazine_retire(const struct view *view, struct magazine *magazine)
{
	const uint64_t gate = atomic_load(&magazine->gate);

	if (gate && entries_free(view, magazine, gate, 0, magazine_room(view), false))
		shortage_relieve(view);
	atomic_store(&magazine->count, 0);
	atomic_store(&magazine->gate, 0);
}

/* NULL unless that claim has a magazine, and is for the class. */
static struct magazine *magazine_claimed(const struct view *view, uint32_t class, uint32_t number)
{
	const uint64_t claim = atomic_load(&view->claims[number]);

	return number < view->geometry.magazines && claim_is_a_magazine(claim) &&
			       (class == ANY_CLASS || claim_class(claim) == class)
		       ? magazine_at(view, number)
		       : NULL;
}

/* Gates that were closed, by anybody, before the next barrier. */
struct closed_gates {
	uint32_t count;
	struct {
		atomic_word *gate;
		uint64_t seen;
	} list[GATES_A_BARRIER];
};

static bool closed_gates_settle(struct closed_gates *closed)
{
	const uint32_t count = closed->count;

	closed->count = 0;
	if (count && !barrier_make())
		return false;
	for (uint32_t i = 0; i < count; i++)
		word_swap(closed->list[i].gate, closed->list[i].seen,
			  closed->list[i].seen & ~GATE_UNFENCED);
	return true;
}

int magazines_close(const struct view *view, uint32_t class, enum recall_scope scope)
{
	struct closed_gates closed;
	bool is_settled = true;

	closed.count = 0;
	for (uint32_t number = 0, end = claims_end(view); number < end; number++) {
		struct magazine *magazine = magazine_claimed(view, class, number);
		uint64_t gate = magazine ? atomic_load(&magazine->gate) : 0;

		if (gate & GATE_OPEN) {
			if (scope == RECALL_CLOSED ||
			    (scope == RECALL_STOCKED &&
			     !(gate & GATE_KEEPS && magazine_count(view, magazine))))
				continue;
			gate = atomic_fetch_and(&magazine->gate, ~GATE_OPEN) & ~GATE_OPEN;
		}
		if (!(gate & GATE_UNFENCED))
			continue;
		closed.list[closed.count].gate = &magazine->gate;
		closed.list[closed.count++].seen = gate;
		if (closed.count == GATES_A_BARRIER)
			is_settled &= closed_gates_settle(&closed);
	}
	return closed_gates_settle(&closed) && is_settled ? 0 : -EPERM;
}

/* Only the owner may lower the count, so a mark in the gate spares later recalls the entries. */
bool magazine_take_back(const struct view *view, uint32_t class, uint32_t number)
{
	struct magazine *magazine = magazine_claimed(view, class, number);
	const uint64_t gate = magazine ? atomic_load(&magazine->gate) : 0;
	const bool is_settled = !(gate & (GATE_OPEN | GATE_UNFENCED));
	const uint64_t count = gate ? magazine_count(view, magazine) : 0;
	const uint64_t unmarked = gate & ((UINT64_C(1) << GATE_EMPTIED_SHIFT) - 1);

	if (!count || (gate & GATE_KEEPS && !is_settled) || gate >> GATE_EMPTIED_SHIFT == count + 1)
		return false;
	if (entries_free(view, magazine, gate, 0, count, false))
		return true;
	if (is_settled)
		word_swap(&magazine->gate, gate, unmarked | (count + 1) << GATE_EMPTIED_SHIFT);
	return false;
}

int magazines_recall(const struct view *view, uint32_t class, enum recall_scope scope)
{
	const int r = magazines_close(view, class, scope);
	bool any = false;

	for (uint32_t number = 0, end = claims_end(view); number < end; number++)
		any |= magazine_take_back(view, class, number);
	return r ?: any;
}

uint64_t magazines_count(const struct view *view, uint32_t class)
{
	uint64_t count = 0;

	for (uint32_t number = 0, end = claims_end(view); number < end; number++) {
		const struct magazine *magazine = magazine_claimed(view, class, number);

		if (magazine && !(~atomic_load(&magazine->gate) & (GATE_OPEN | GATE_KEEPS)))
			count += magazine_count(view, magazine);
	}
	return count;
}

void magazines_fence(const struct view *view, uint32_t slot)
{
	atomic_fetch_or(&view->header->fencing_slots[slot / 64], bit_of(slot));
}
