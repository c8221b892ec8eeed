/* Reads a cache's files from outside, with pread(), which unlike a mapping fills no hole. */
#include <fcntl.h>
#include <sys/mman.h>

#include "client/lib/cache.h"
#include "daemon/store/ledger.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/broadcast.h"
#include "tests/support/support.h"

static struct ledger_header ledger;
static struct slot_record slots[SLOTS];
static struct geometry geometry;
static int memory_fd, ledger_fd;

static uint64_t read_number(int fd, uint64_t offset, size_t size)
{
	uint64_t number = 0;

	assert_int_equal(pread(fd, &number, size, (off_t)offset), size);
	return number;
}

static uint64_t read_word(uint64_t array_at, uint64_t position)
{
	return read_number(memory_fd, array_at + position * sizeof(uint64_t), sizeof(uint64_t));
}

static const char *check_slots(void)
{
	for (uint32_t slot = 1; slot < ledger.slot_end; slot++) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = slot, .l_len = 1 };
		const bool alive = slots[slot].state == SLOT_ALIVE;

		fcntl(memory_fd, F_OFD_GETLK, &lock);
		if (slots[slot].state > SLOT_ALIVE || alive != (lock.l_type != F_UNLCK))
			return "the ledger and the kernel disagree on who is alive";
		/* The daemon has the lock too, until it closes the descriptor that it has passed.
		 */
		if (alive && slots[slot].pid && kill(slots[slot].pid, 0) < 0 && errno == ESRCH)
			return "a process that has ended is still attached";
		if (read_word(geometry.at[ARRAY_PEERS], slot) != (alive ? slots[slot].peer : 0))
			return "the table of peers and the ledger disagree";
	}
	return NULL;
}

static const char *check_names_the_living(uint64_t word, bool may_name_nobody)
{
	const struct slot_record *record = &slots[slot_of(word)];

	if (may_name_nobody && !tag_of(word))
		return NULL;
	if (record->state != SLOT_ALIVE ||
	    (state_of(word) == OFFERED && tag_of(word) != tag_of(record->peer)))
		return "a word or ticket names a dead peer";
	return NULL;
}

static const char *check_queue_word(uint32_t index, uint64_t word);

static const char *check_tickets(uint32_t index, uint64_t word)
{
	const char *problem = NULL;
	bool taken = false;

	for (uint64_t i = 0; i < tickets_in_use(&geometry, word) && !problem; i++) {
		const uint64_t ticket = read_word(geometry.at[ARRAY_TICKETS],
						  index * (uint64_t)geometry.max_readers + i);

		taken |= ticket_is_taken(ticket, word);
		if (word_names_a_queue(ticket))
			problem = check_queue_word(
				geometry.limit + index * geometry.max_readers + i, ticket);
		else if (ticket_is_taken(ticket, word))
			problem = check_names_the_living(ticket, false);
		else if (!broadcast_rank(word) && state_of(ticket) != FREE &&
			 (state_of(ticket) != ABSENT || state_of(word) == PUBLISHED))
			problem = "a ticket is in a state that its object does not allow";
	}
	return problem
		       ?: state_of(word) == SHARED && !taken ? "a shared object has no ticket"
							     : NULL;
}

/* Calls `check` with a private copy of a live queue's memory. */
static const char *with_queue(uint32_t number,
			      const char *(*check)(const struct queue_view *, uint64_t),
			      uint64_t argument)
{
	const uint64_t at =
		offsetof(struct ledger_file, queues) + number * sizeof(struct queue_record);
	const struct view cache = { .geometry = geometry };
	struct queue_options options;
	struct queue_record record;
	struct queue_view view;
	const char *problem;
	void *copy;
	int fd;

	assert_int_equal(pread(ledger_fd, &record, sizeof(record), (off_t)at), sizeof(record));
	if (record.state != QUEUE_LIVE)
		return argument || record.state == QUEUE_SWEEPING
			       ? "a destroyed queue has not been cleared"
			       : NULL;
	memcpy(&options, record.options, sizeof(options));
	queue_view_init(&view, &cache, &options, number, NULL);
	copy = aligned_alloc(_Alignof(struct queue_header), view.size);
	fd = daemon_file("slabd-queue", record.name);
	assert_int_equal(pread(fd, copy, view.size, 0), view.size);
	close(fd);
	queue_view_init(&view, &cache, &options, number, copy);
	problem = check(&view, argument);
	free(copy);
	return problem;
}

static const char *check_in_one_cell(const struct queue_view *view, uint64_t handle)
{
	int cells = 0;

	for (uint64_t position = queue_head(view), end = queue_end(view); position < end;
	     position++)
		cells += cell_handle(*queue_cell(view, position)) == cell_handle(handle);
	return cells == 1 ? NULL : "a queued object is in no cell, or in several";
}

static const char *check_repeat_is_announced(const struct queue_view *view, uint64_t unused)
{
	return backlog_is_pending(&view->header->aside[ASIDE_REPEAT])
		       ? NULL
		       : "no receiver would find a repeat";
}

static const char *check_failure_is_announced(const struct queue_view *view, uint64_t unused)
{
	return backlog_is_pending(&view->header->aside[ASIDE_FAILED])
		       ? NULL
		       : "no receiver would find a failed message";
}

static const char *check_subscribers(const struct queue_view *view, uint64_t unused)
{
	for (uint32_t number = 0; number < view->subscriptions_max; number++) {
		const uint64_t subscription = view->subscriptions[number];
		const struct slot_record *record = &slots[slot_of(subscription)];

		if (subscription &&
		    (record->state != SLOT_ALIVE || tag_of(record->peer) != tag_of(subscription)))
			return "a dead peer has a subscription";
	}
	return queue_head(view) > queue_end(view) ? "a queue's head is past its end" : NULL;
}

static uint64_t read_note(uint32_t place)
{
	const struct view view = { .geometry = geometry, .records = (char *)&geometry };

	if (place < geometry.limit)
		return read_word(geometry.at[ARRAY_NOTES], place);
	return read_word(geometry.at[ARRAY_RECORDS] +
				 ((uintptr_t)note_at(&view, place) - (uintptr_t)view.records),
			 0);
}

static const char *check_has_no_clone(uint32_t index)
{
	const enum state state = state_of(
		read_word(geometry.at[ARRAY_TICKETS], index * (uint64_t)geometry.max_readers));

	return state == HELD || state == LEASED ? "a free object has a ticket that is taken" : NULL;
}

static const char *check_queue_word(uint32_t index, uint64_t word)
{
	if ((slot_of(word) || state_of(word) == LEASED) && slots[slot_of(word)].state != SLOT_ALIVE)
		return "a queued or leased word names a dead peer";
	if (state_of(word) == PUBLISHED && index < geometry.limit && check_tickets(index, word))
		return check_tickets(index, word);
	if (state_of(word) == LEASED)
		return NULL;
	if (state_of(word) == QUEUED && read_note(index) & NOTE_ASIDE)
		return with_queue(queue_number_of(word),
				  read_note(index) & NOTE_FAILED ? check_failure_is_announced
								 : check_repeat_is_announced,
				  1);
	return with_queue(queue_number_of(word), check_in_one_cell, handle_make(word, index));
}

static const char *check_word(uint32_t index, uint64_t word)
{
	if (word_names_a_queue(word))
		return check_queue_word(index, word);
	switch (state_of(word)) {
	case FREE:
		return check_has_no_clone(index);
	case HELD:
	case OFFERED:
		return check_names_the_living(word, state_of(word) == OFFERED);
	case PUBLISHED:
		return check_names_the_living(word, true) ?: check_tickets(index, word);
	case SHARED:
		return check_tickets(index, word);
	default:
		return "an object of a live slab is absent, or in no state";
	}
}

/* 0 if the slab is not live. */
static uint64_t ledger_entry(uint32_t slab)
{
	return read_number(ledger_fd,
			   sizeof(struct ledger_file) +
				   geometry.slabs * sizeof(struct slab_record) +
				   slab * sizeof(uint64_t),
			   sizeof(uint64_t));
}

static const char *check_offset(uint32_t slab, uint64_t entry)
{
	const uint64_t end =
		entry_offset(entry) + slab_shape(&geometry, entry_class(entry), slab).slab_size;

	if (!has_classes(&geometry))
		return entry_offset(entry) == slab * geometry.slab_size
			       ? NULL
			       : "a slab is not where the fast paths look for it";
	for (uint32_t other = 0; other < ledger.slab_end; other++) {
		const uint64_t theirs = ledger_entry(other);

		if (other != slab && theirs && entry_offset(theirs) >= entry_offset(entry) &&
		    entry_offset(theirs) < end)
			return "two slabs overlap";
	}
	return NULL;
}

static const char *check_objects(const char *cache)
{
	int64_t total = 0, active = 0;
	const char *problem = NULL;

	/* A little past the last live slab is as far as a mistake would reach. */
	for (uint32_t slab = 0; slab < MIN(geometry.slabs, ledger.slab_end + 16) && !problem;
	     slab++) {
		const uint64_t entry = ledger_entry(slab);
		const uint32_t objects = entry_objects(entry);

		if (entry)
			problem = check_offset(slab, entry);
		if (entry != read_word(geometry.at[ARRAY_TABLE], slab))
			return "the ledger and the shared memory disagree on a slab";
		for (uint32_t index = slab_start(&geometry, slab);
		     index < slab_start(&geometry, slab + 1) && !problem; index++) {
			const uint64_t word = read_word(geometry.at[ARRAY_WORDS], index);

			const bool exists = index - slab_start(&geometry, slab) < objects;

			problem = exists ? check_word(index, word)
				  : word ? "an absent slab has an object"
					 : NULL;
			total += exists;
			active += state_of(word) > FREE;
		}
	}
	if (!problem &&
	    (total != count_of(cache, "total_objects") ||
	     active != count_of(cache, "active_objects") + count_of(cache, "failed_objects")))
		return "the daemon's counts do not add up";
	return problem;
}

const char *integrity_problem(const char *cache)
{
	struct stored_options stored[2];
	struct options options;
	const char *problem;

	memory_fd = daemon_file("slabd", cache);
	ledger_fd = daemon_file("slabd-ledger", cache);
	assert_int_equal(pread(ledger_fd, &ledger, sizeof(ledger), 0), sizeof(ledger));
	assert_int_equal(
		pread(ledger_fd, slots, sizeof(slots), offsetof(struct ledger_file, slots)),
		sizeof(slots));
	assert_int_equal(
		pread(ledger_fd, stored, sizeof(stored), offsetof(struct ledger_file, options)),
		sizeof(stored));
	memcpy(&options, stored[ledger.current_options].words, sizeof(options));
	OK(geometry_compute(&geometry, &options)
		   ?: geometry_set_offsets(&geometry, ledger.array_at, ledger.memory_size));
	problem = check_slots() ?: check_objects(cache);
	for (uint32_t number = 1; number < ledger.queue_end && !problem; number++)
		problem = with_queue(number, check_subscribers, 0);
	close(memory_fd);
	close(ledger_fd);
	return problem;
}

void assert_sound(const char *cache)
{
	const int64_t give_up_ms = now_ms() + PATIENCE_MS;
	const char *problem;

	while ((problem = integrity_problem(cache)) && now_ms() < give_up_ms)
		usleep(200);
	if (problem)
		fail_msg("cache %s: %s", cache, problem);
}

const struct view *cache_view(slabd_cache *cache)
{
	/* slabd_cache_range() would make all of it accessible too, but would stop the reaping. */
	peer_of(cache);
	REQUIRE(mprotect(cache->mapping.shared, cache->view.geometry.at[ARRAY_OBJECTS],
			 PROT_READ | PROT_WRITE) == 0);
	return &cache->view;
}
