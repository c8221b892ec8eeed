/* Boost.Interprocess's fastest pool: cached nodes, with an allocator for each worker. */
#define PEER_SENDS
#include <boost/interprocess/allocators/cached_node_allocator.hpp>
#include <boost/interprocess/managed_external_buffer.hpp>
#include <boost/interprocess/mem_algo/rbtree_best_fit.hpp>
#include <boost/interprocess/sync/mutex_family.hpp>
#include <sys/mman.h>

struct item {
	void *data;
};

#include "tests/bench/peer.h"

namespace ipc = boost::interprocess;
using segment_type =
	ipc::basic_managed_external_buffer<char, ipc::rbtree_best_fit<ipc::mutex_family>,
					   ipc::iset_index>;

struct node {
	char bytes[NODE_SIZE];
};

using allocator_type = ipc::cached_node_allocator<node, segment_type::segment_manager>;

static segment_type *segment;
static __thread allocator_type *allocator;

static void peer_create(void)
{
	const size_t size = 256 << 20;

	CHECK(workload.size == NODE_SIZE);
	segment = new segment_type(
		ipc::create_only,
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), size);
}

static void peer_enter(int worker)
{
	allocator = new allocator_type(segment->get_segment_manager());
	allocator->set_max_cached_nodes(256);
}

static inline void peer_acquire(struct item *item)
{
	item->data = allocator->allocate_one().get();
}

static inline void peer_release(struct item *item)
{
	allocator->deallocate_one(static_cast<node *>(item->data));
}

static inline void peer_send(struct item *item)
{
	ring_put(&shared->rings[1], segment->get_handle_from_address(item->data));
}

static inline void peer_receive(int worker, struct item *item)
{
	item->data = segment->get_address_from_handle(ring_get(&shared->rings[worker]));
}

#include "tests/bench/workloads.h"
