/*
 * A secondary process needs huge pages, so two processes fork after start-up, which DPDK does not
 * support.
 *
 * With RECORDS_OWNERS this is "dpdk+owner", which prices the two things that slabd cannot do
 * without. Each operation is a call, as into a library. And each object has a word that says who
 * has it: taking is a compare-and-swap, since a reaper or a revoker may want the same object, and
 * giving up is a store. It still checks no handle.
 */
#define PEER_HAS_BULK
#define PEER_SENDS
#include <rte_config.h>
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_mempool.h>
#include <sys/mman.h>

struct item {
	void *data;
};

#include "tests/bench/peer.h"

#define CORE_CACHE 256

#define POOL_MEMORY (256 << 20)
#define OBJECT_SIZE_MIN 256
#ifdef RECORDS_OWNERS
#define CALL __attribute__((noinline))
#else
#define RECORDS_OWNERS false
#define CALL inline
#endif

enum owner {
	NOBODY,
	HOLDER,
	ADDRESSEE
};

static struct rte_mempool *pool;
static uint64_t *owners;

static inline uint64_t *owner_of(const struct item *item)
{
	return &owners[(uintptr_t)item->data % POOL_MEMORY / OBJECT_SIZE_MIN];
}

static inline void take_from(const struct item *item, uint64_t owner)
{
	if (RECORDS_OWNERS)
		CHECK(__sync_bool_compare_and_swap(owner_of(item), owner, HOLDER));
}

static inline void give_to(const struct item *item, uint64_t owner)
{
	if (RECORDS_OWNERS)
		__atomic_store_n(owner_of(item), owner, __ATOMIC_RELEASE);
}

static void peer_create(void)
{
	char *arguments[] = { "bench", "--no-huge",	 "--no-pci",	 "-m",
			      "256",   "--no-telemetry", "--log-level=1" };

	CHECK(rte_eal_init(sizeof(arguments) / sizeof(*arguments), arguments) >= 0);
	pool = rte_mempool_create("bench", 2 * workload.depth + 4095, workload.size, CORE_CACHE, 0,
				  NULL, NULL, NULL, NULL, SOCKET_ID_ANY,
				  RTE_MEMPOOL_F_NO_IOVA_CONTIG);
	owners = mmap(NULL, POOL_MEMORY / OBJECT_SIZE_MIN * sizeof(*owners), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(pool && owners != MAP_FAILED);
}

/* The core's number is what chooses the cache. */
static void peer_enter(int worker)
{
	RTE_PER_LCORE(_lcore_id) = worker;
}

static CALL void peer_acquire(struct item *item)
{
	CHECK(rte_mempool_get(pool, &item->data) == 0);
	take_from(item, NOBODY);
}

static CALL void peer_release(struct item *item)
{
	give_to(item, NOBODY);
	rte_mempool_put(pool, item->data);
}

static CALL void peer_acquire_bulk(struct item *items, size_t count)
{
	CHECK(rte_mempool_get_bulk(pool, &items->data, count) == 0);
	for (size_t i = 0; i < count; i++)
		take_from(&items[i], NOBODY);
}

static CALL void peer_release_bulk(struct item *items, size_t count)
{
	for (size_t i = 0; i < count; i++)
		give_to(&items[i], NOBODY);
	rte_mempool_put_bulk(pool, &items->data, count);
}

static CALL void peer_send(struct item *item)
{
	give_to(item, ADDRESSEE);
	ring_put(&shared->rings[1], (char *)item->data - (char *)pool);
}

static CALL void peer_receive(int worker, struct item *item)
{
	item->data = (char *)pool + (int64_t)ring_get(&shared->rings[worker]);
	take_from(item, ADDRESSEE);
}

#include "tests/bench/workloads.h"
