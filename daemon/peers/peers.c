#include "daemon/peers/peers.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/cache/events.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/core/random.h"
#include "daemon/store/memfd.h"
#include "proto/shm/cache/magazine.h"
#include "proto/util/array.h"
#include "proto/util/barrier.h"

static struct flock slot_lock(uint32_t slot)
{
	return (struct flock){
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1
	};
}

static int slot_charge(struct cache *cache, uint32_t slot, uid_t uid)
{
	if (ARRAY_GROW(&cache->attachers, &cache->attachers_size, slot) < 0)
		return -ENOMEM;
	cache->attachers[slot] = account_get(uid);
	if (!cache->attachers[slot])
		return fail_memory();
	quota_add(cache->attachers[slot], RESOURCE_ATTACHMENTS, 1);
	return 0;
}

/* Returns the slot. A client may have locked an unused one's byte, and then we pass it by. */
static int slot_lock_unused(struct cache *cache, int fd)
{
	for (uint32_t slot = 1; slot < SLOTS; slot++) {
		struct flock lock = slot_lock(slot);

		if (cache->ledger.slots[slot].state != SLOT_UNUSED)
			continue;
		if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
			return (int)slot;
		if (errno != EAGAIN)
			return fail_host("cannot lock a slot of cache \"%s\"", cache->name);
	}
	return fail(EDQUOT, "cache \"%s\" is at its limit of %u attachments", cache->name,
		    SLOTS - 1);
}

/* The name is only shown to people. A PID may be reused, and is 0 from another namespace. */
static void process_name_read(char *name, pid_t pid)
{
	char path[32];
	AUTO_CLOSE int fd = -1;
	ssize_t size;

	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? 0 : read(fd, name, PROCESS_NAME_SIZE);
	name[size > 0 ? size - 1 : 0] = '\0';
}

static uint64_t slot_occupy(struct cache *cache, uint32_t slot, const struct ucred *credentials)
{
	struct slot_record *record = &cache->ledger.slots[slot];
	/*
	 * The random part keeps another cache's peer from matching. The top bit is SLABD_ANYONE's.
	 */
	const uint64_t peer = (random_secret() >> 1 & ~(uint64_t)TAG_MASK) |
			      tag_make(slot, detail_of(record->peer) + 1);

	bitset_remove(cache->tokens, slot);
	record->peer = peer;
	record->closed = false;
	atomic_store(&cache->view.deadlines[slot], 0);
	record->uid = credentials->uid;
	record->pid = credentials->pid;
	process_name_read(record->process, credentials->pid);
	cache->ledger.header->slot_end = MAX(cache->ledger.header->slot_end, slot + 1);
	record->state = SLOT_ALIVE;
	atomic_store(&cache->view.peers[slot], peer);
	return peer;
}

int peer_attach(struct cache *cache, const struct caller *caller, const char *process,
		struct new_peer *ret)
{
	AUTO_CLOSE int locked_fd = memfd_reopen(cache->segment.fd, O_RDWR);
	AUTO_CLOSE int read_only_fd = -1;
	int slot, r;

	if (locked_fd < 0)
		return locked_fd;
	read_only_fd = memfd_reopen(cache->segment.fd, O_RDONLY);
	if (read_only_fd < 0)
		return read_only_fd;
	slot = slot_lock_unused(cache, locked_fd);
	if (slot < 0)
		return slot;
	r = slot_charge(cache, slot, caller->credentials.uid);
	if (r < 0)
		return r;
	ret->peer = slot_occupy(cache, slot, &caller->credentials);
	if (process && !cache->ledger.slots[slot].process[0])
		snprintf(cache->ledger.slots[slot].process, PROCESS_NAME_SIZE, "%s", process);
	ret->locked_fd = take_fd(&locked_fd);
	ret->read_only_fd = take_fd(&read_only_fd);
	return 0;
}

const struct slot_record *peer_find(const struct cache *cache, uint64_t peer)
{
	const struct slot_record *record = &cache->ledger.slots[slot_of(peer)];

	return record->state == SLOT_ALIVE && record->peer == peer ? record : NULL;
}

static void deadline_report(const struct cache *cache, uint32_t slot)
{
	const struct slot_record *record = &cache->ledger.slots[slot];
	const uint64_t due_ms = atomic_load(&cache->view.deadlines[slot]);

	if (due_ms && due_ms <= (uint64_t)now_ms())
		log_limited(
			LOG_WARNING,
			"cache \"%s\": process %d (%s) has ended, after the deadline of a message had passed",
			cache->name, record->pid, record->process);
}

bool slot_probe(struct cache *cache, uint32_t slot)
{
	struct flock lock = slot_lock(slot);

	/*
	 * If the kernel cannot say, assume that it is alive, or we could free objects that are in
	 * use.
	 */
	if (fcntl(cache->segment.fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK)
		return true;

	cache->ledger.slots[slot].closed |= atomic_load(&cache->view.peers[slot]) == PEER_CLOSED;
	/* Before the sweep reads any word; pairs with the sender's second look at its taker. */
	atomic_store(&cache->view.peers[slot], 0);
	cache->ledger.slots[slot].state = SLOT_DEAD;
	cache_uncharge_slot(cache, slot);
	deadline_report(cache, slot);
	return false;
}

void peers_forget_the_dead(struct cache *cache)
{
	const bool is_refused = !barrier_is_available();

	for (uint32_t first = 0; first < SLOTS; first += 64) {
		uint64_t alive = 0;

		for (uint32_t slot = first; slot < MIN(first + 64, cache->ledger.header->slot_end);
		     slot++)
			alive |= cache->ledger.slots[slot].state == SLOT_ALIVE ? bit_of(slot) : 0;
		atomic_fetch_and(&cache->view.header->pinning_slots[first / 64], alive);
		atomic_fetch_and(&cache->view.header->fencing_slots[first / 64],
				 alive | (!first && is_refused));
	}
	if (is_refused)
		magazines_fence(&cache->view, 0);
}

void peers_report_reclaimed(struct cache *cache, uint64_t objects)
{
	if (!objects)
		return;
	cache->ledger.counters->reclaims += objects;
	event_emit(EVENT_RECLAIMED, cache->name, objects);
	log_limited(LOG_INFO, "cache \"%s\": reclaimed %" PRIu64 " from dead clients", cache->name,
		    objects);
}

uint32_t peers_alive(const struct cache *cache)
{
	uint32_t count = 0;

	for (uint32_t slot = 1; slot < cache->ledger.header->slot_end; slot++)
		count += cache->ledger.slots[slot].state == SLOT_ALIVE;
	return count;
}

int peers_restore(struct cache *cache)
{
	int r = 0;

	for (uint32_t slot = 1; slot < cache->ledger.header->slot_end && r == 0; slot++)
		if (cache->ledger.slots[slot].state == SLOT_ALIVE)
			r = slot_charge(cache, slot, cache->ledger.slots[slot].uid);
	return r;
}
