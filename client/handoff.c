/* Handing an object to another attachment. */
#include <inttypes.h>

#include "client/attachment.h"
#include "proto/error.h"

/* The word's transition, which follows, is what makes the length visible to the taker. */
static int prepare_to_send(slabd_cache *cache, slabd_handle handle, size_t length)
{
	int r = attachment_ensure(cache) ?: check_held(cache, handle);

	if (r < 0)
		return r;
	if (length > cache->view.geometry.object_size)
		return fail(EINVAL,
			    "a length of %zu is more than the %" PRIu64
			    " bytes of an object of cache \"%s\"",
			    length, cache->view.geometry.object_size, cache->name);
	atomic_store_explicit(&cache->view.lengths[handle_index(handle)], length,
			      memory_order_relaxed);
	return 0;
}

static int prepare_to_take(slabd_cache *cache, slabd_handle handle)
{
	int r = attachment_ensure(cache);

	if (r < 0)
		return r;
	return handle_is_present(&cache->view, handle) ? 0 : refuse(cache, handle);
}

static uint32_t taker_tag(slabd_cache *cache)
{
	return tag_make(slot_of(cache->peer), cache_tick(cache));
}

static void describe_taken(const slabd_cache *cache, uint32_t index, slabd_handle handle,
			   struct slabd_object *ret)
{
	const uint64_t length = word_peek(&cache->view.lengths[index]);

	object_describe(cache, index, handle, MIN(length, cache->view.geometry.object_size), ret);
}

int slabd_offer(slabd_cache *cache, slabd_handle handle, size_t length, slabd_peer taker)
{
	const struct view *view = &cache->view;
	int r = prepare_to_send(cache, handle, length);

	if (r < 0)
		return r;
	if (taker == SLABD_ANYONE) {
		object_offer(view, handle, TAG_ANYONE);
		return 0;
	}
	if (!peer_is_alive(view, taker))
		return fail(ESRCH, "peer %016" PRIx64 " is not attached to cache \"%s\"", taker,
			    cache->name);

	object_offer(view, handle, tag_of(taker));
	/* The sweep for a taker that died just now may already have passed this word. */
	if (unlikely(!peer_is_alive(view, taker)))
		object_free(view, handle_index(handle), word_moved(handle, OFFERED, tag_of(taker)),
			    CAUSE_PEER_GONE);
	return 0;
}

int slabd_claim(slabd_cache *cache, slabd_handle handle, struct slabd_object *ret)
{
	const uint32_t index = handle_index(handle);
	int r = prepare_to_take(cache, handle);

	if (r < 0)
		return r;
	if (!object_claim(&cache->view.words[index], handle, cache->peer, taker_tag(cache)))
		return refuse(cache, handle);
	describe_taken(cache, index, handle_after(handle, index), ret);
	return 0;
}

int slabd_revoke(slabd_cache *cache, slabd_handle handle)
{
	int r = prepare_to_take(cache, handle);

	if (r < 0)
		return r;
	return object_revoke(&cache->view, handle) ? 0 : refuse(cache, handle);
}
