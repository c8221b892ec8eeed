/* Says what can be known about a handle that was refused. */
#include <inttypes.h>

#include "proto/error.h"
#include "proto/object.h"

static const char *explain_free(enum cause cause)
{
	switch (cause) {
	case CAUSE_RELEASED:
	case CAUSE_POISONED:
		return "it was already released";
	case CAUSE_REVOKED:
		return "it was revoked";
	case CAUSE_EXPIRED:
		return "nobody took it in time, and it expired";
	case CAUSE_PEER_GONE:
		return "the process that it belonged or was addressed to is gone";
	default:
		return "its object is free";
	}
}

static const char *explain(const struct view *view, uint64_t handle, uint64_t peer)
{
	const uint32_t index = handle_index(handle);
	uint64_t word;

	if (atomic_load(&view->header->destroyed))
		return "the cache was destroyed";
	if (index >= view->geometry.limit)
		return "it is out of range, so it is not from this cache";
	if (!handle_is_present(view, handle))
		return "its slab was reaped, or it is not from this cache";

	word = atomic_load(&view->words[index]);
	if (generation_of(word) != generation_of(handle))
		return "its object has since been claimed or reused, or it is not from this cache";

	switch (state_of(word)) {
	case HELD:
		return slot_of(word) == slot_of(peer) ? "you hold it, and have not handed it on"
						      : "another attachment holds it";
	case OFFERED:
		return tag_of(word) == TAG_ANYONE || tag_of(word) == tag_of(peer)
			       ? "it is on offer, and can only be claimed or revoked"
			       : "it is on offer, addressed to another attachment";
	default:
		return explain_free(detail_of(word));
	}
}

void handle_refuse(const struct view *view, const char *cache, uint64_t handle, uint64_t peer)
{
	error_set("cache \"%s\" refuses handle %016" PRIx64 ": %s", cache, handle,
		  explain(view, handle, peer));
}
