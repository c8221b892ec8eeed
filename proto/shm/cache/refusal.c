#include "proto/shm/cache/refusal.h"

#include <inttypes.h>

#include "proto/shm/cache/ticket.h"
#include "proto/util/error.h"

static const char *explain_free(enum cause cause)
{
	switch (cause) {
	case CAUSE_RELEASED:
		return "it was already released";
	case CAUSE_READ:
		return "it was shared, and every share has been taken, revoked or has expired";
	case CAUSE_REVOKED:
		return "it was revoked";
	case CAUSE_EXPIRED:
		return "nobody took it in time, and it expired";
	case CAUSE_PEER_GONE:
		return "the process that it belonged or was addressed to is gone";
	case CAUSE_GAVE_WAY:
		return "it was a failed message, and its memory was needed";
	case CAUSE_UNKEPT:
		return "it was already released, or was freed without being taken";
	default:
		return "its object is free";
	}
}

static const char *explain_shared(const struct view *view, uint64_t word, uint32_t index,
				  uint64_t peer)
{
	const atomic_word *tickets = tickets_of(view, index);
	bool borrowed = false, for_others = false;

	if (ticket_held_under(view, handle_make(word, index), peer))
		return "it has been cloned, so it can only be cloned, sent or released";
	if (detail_of(word))
		return explain_free(detail_of(word));
	for (uint32_t i = 0; i < view->geometry.max_readers; i++) {
		const uint64_t ticket = atomic_load(&tickets[i]);

		if (state_of(ticket) == OFFERED && tag_of(ticket) == tag_of(peer))
			return "it is shared with you, and can only be borrowed or revoked";
		borrowed |= state_of(ticket) == HELD && slot_of(ticket) == slot_of(peer);
		for_others |= state_of(ticket) == OFFERED;
	}
	if (borrowed)
		return "you have already borrowed it; release the handle that borrowing gave you";
	return for_others ? "it is shared, and what is left is addressed to another attachment"
			  : explain_free(CAUSE_READ);
}

static const char *explain(const struct view *view, uint64_t handle, uint64_t peer)
{
	const uint32_t index = handle_index(handle);
	uint64_t word;

	if (atomic_load(&view->header->destroyed))
		return "the cache was destroyed";
	if (handle_is_ticket(view, handle))
		return "it names a borrow that is over or is another attachment's; a borrow cannot be offered, shared or published; or it is not from this cache";
	if (index >= view->geometry.limit)
		return "it is out of range, so it is not from this cache";
	if (!handle_is_present(view, handle))
		return "its slab was reaped, or it is not from this cache";

	word = atomic_load(&view->words[index]);
	if (word_is_queued(word))
		return "its object is waiting in a queue, from which it can only be received";
	if (generation_of(word) != generation_of(handle))
		return "its object has since been claimed or reused, or it is not from this cache";

	switch (state_of(word)) {
	case HELD:
	case LEASED:
		return slot_of(word) == slot_of(peer) ? "you hold it, and have not handed it on"
						      : "another attachment holds it";
	case OFFERED:
		return tag_of(word) == TAG_ANYONE || tag_of(word) == tag_of(peer)
			       ? "it is on offer, and can only be claimed or revoked"
			       : "it is on offer, addressed to another attachment";
	case SHARED:
		return explain_shared(view, word, index, peer);
	case PUBLISHED:
		return "it is published, and can only be borrowed or revoked";
	default:
		return explain_free(word_is_available(word) ? detail_of(word) : CAUSE_UNKEPT);
	}
}

void handle_refuse(const struct view *view, const char *cache, uint64_t handle, uint64_t peer)
{
	error_set("cache \"%s\" refuses handle %016" PRIx64 ": %s", cache, handle,
		  explain(view, handle, peer));
}
