/* Any bytes at all, as what a client leaves in shared memory, and then every scan over them. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "daemon/queue/queue.h"
#include "tests/fuzz/harness.h"

#define CALL(method, more) \
	"{\"method\":\"io.slabd." method "\",\"parameters\":{\"name\":\"c\"" more "}}"

struct __attribute__((packed)) scribble {
	uint8_t region;
	uint8_t position;
	uint8_t repeats;
	uint64_t value;
};

static void apply_to_queue(const struct queue_view *view, const struct scribble *scribble)
{
	void *const regions[] = { view->header, view->subscriptions, view->progress, view->cells };
	const uint64_t *end = (uint64_t *)((char *)view->header + view->size);
	uint64_t *word = (uint64_t *)regions[scribble->region / 2 % ARRAY_SIZE(regions)] +
			 scribble->position;

	for (int i = 0; i <= scribble->repeats && word < end; i++)
		*word++ = scribble->value;
}

static void apply(const struct cache *cache, const struct scribble *scribble)
{
	const struct geometry *geometry = &cache->view.geometry;
	const int array = ARRAY_HEADER + scribble->region % (ARRAYS - ARRAY_HEADER);
	uint64_t *words = (uint64_t *)((char *)cache->segment.bookkeeping + geometry->at[array]);

	if (scribble->region >= 128) {
		apply_to_queue(&queue_by_number(cache, 1 + scribble->region % 3)->view, scribble);
		return;
	}
	for (int i = 0; i <= scribble->repeats; i++)
		words[scribble->position + i] = scribble->value;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cache *cache;
	char as_peer[32];
	struct new_peer peer;

	harness_init();
	if (size % 2) {
		SAY(CALL("CreateCache", ",\"object_size\":65536,\"min_object_size\":64,\"limit_bytes\":1048576,\"max_readers\":3") "\0" CALL(
			"Grow", ",\"objects\":300,\"size\":64") "\0" CALL("Grow",
									  ",\"objects\":2"));
	} else {
		SAY(CALL(
			"CreateCache",
			",\"object_size\":1024,\"limit\":200,\"prewarm\":128,\"max_readers\":3,\"offer_timeout_ms\":1"));
	}
	cache = cache_hold(registry_find("c"));
	harness_call("CreateQueue", cache, ",\"queue\":\"work\",\"depth\":4,\"max_deliveries\":2");
	harness_call("CreateQueue", cache,
		     ",\"queue\":\"all\",\"depth\":4,\"broadcast\":true,\"retain\":1");
	if (peer_attach(cache, &(struct caller){ .credentials.uid = getuid() }, NULL, &peer) < 0)
		abort();
	snprintf(as_peer, sizeof(as_peer), ",\"peer\":\"%016" PRIx64 "\"", peer.peer);
	harness_call("CreateQueue", cache, as_peer);
	/* Tickets are then read as messages. */
	cache->view.header->has_clones = size % 3;
	for (; size >= sizeof(struct scribble);
	     size -= sizeof(struct scribble), data += sizeof(struct scribble))
		apply(cache, (const struct scribble *)data);

	harness_call("DropMessages", cache, "");
	harness_call("Acquire", cache, as_peer);
	sweep_for_tick(cache);
	SAY(CALL("GetCache", "") "\0" CALL("Grow", "") "\0" CALL("Shrink",
								 "") "\0" CALL("DestroyCache", ""));
	close(peer.locked_fd);
	close(peer.read_only_fd);
	/* The peer's death has the daemon adopt, redeliver and trim. */
	harness_call("GetQueue", cache, ",\"queue\":\"all\"");
	harness_call("ListQueues", cache, "");
	harness_call("ListHolders", cache, "");
	harness_call("Verify", cache, "");
	harness_call("DestroyQueue", cache, ",\"queue\":\"work\"");
	cache_put(cache);
	harness_reset();
	return 0;
}
