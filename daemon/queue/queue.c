#include "daemon/queue/queue.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/cache/events.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/core/random.h"
#include "daemon/memory/cost.h"
#include "daemon/store/keeper.h"
#include "daemon/store/memfd.h"
#include "proto/shm/queue/broadcast.h"
#include "proto/util/array.h"

struct queue *queue_find(const struct cache *cache, const char *name)
{
	const uint64_t id = queue_name_id(name);

	for (uint32_t number = 1; number < cache->queues_size; number++)
		if (cache->queues[number] && (id ? cache->queues[number]->id == id
						 : strcmp(cache->queues[number]->name, name) == 0))
			return cache->queues[number];
	return NULL;
}

uint64_t queue_cost(const struct geometry *geometry, const struct queue_options *options)
{
	struct queue_view view;

	queue_view_init(&view, &(struct view){ .geometry = *geometry }, options, 0, NULL);
	/* Its record may bring a page of the ledger in. */
	return round_up(view.size, page_size()) + page_size();
}

static void queue_charge(const struct queue *queue, int sign)
{
	struct cache *cache = queue->cache;
	const int64_t cost =
		sign * (int64_t)queue_cost(&cache->view.geometry, &queue->view.options);

	cache->queues_cost += cost;
	cache_charge(cache, RESOURCE_MEMORY, cost);
	cache_charge(cache, RESOURCE_QUEUES, sign);
}

/* Makes a queue that has its number and is charged for, but has no files yet. */
static int queue_allocate(struct cache *cache, uint32_t number, const char *name,
			  const struct queue_options *options, struct queue **ret)
{
	struct queue *queue;
	int r = ARRAY_GROW(&cache->queues, &cache->queues_size, number);

	if (r < 0)
		return r;
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return fail_memory();
	queue->cache = cache_hold(cache);
	queue->memory_fd = -1;
	snprintf(queue->name, sizeof(queue->name), "%s", name);
	list_init(&queue->awaiting_ready);
	queue_view_init(&queue->view, &cache->view, options, number, NULL);
	queue_charge(queue, 1);
	cache->queues[number] = *ret = queue;
	return 0;
}

/* Gives up its name and its number. */
static void queue_unlist(struct queue *queue)
{
	struct queue **entry = &queue->cache->queues[queue->view.number];

	if (*entry == queue)
		*entry = NULL;
}

static void queue_free(struct queue *queue)
{
	queue_unlist(queue);
	queue_charge(queue, -1);
	if (queue->view.header)
		munmap(queue->view.header, queue->view.size);
	close_fd(&queue->memory_fd);
	close_fd(&queue->view.event.fd);
	cache_put(queue->cache);
	free(queue);
}

int queue_event_fd_make(void)
{
	AUTO_CLOSE int fd = bell_event_fd_make();

	if (fd < 0)
		return fail_host("cannot make a queue's eventfd");
	return descriptor_leaves_room(fd) ?: take_fd(&fd);
}

/* Takes the eventfd, or makes one if that is -1. */
static int queue_map(struct queue *queue, int event_fd)
{
	AUTO_CLOSE int event = event_fd < 0 ? queue_event_fd_make() : event_fd;
	const struct queue_options options = queue->view.options;
	void *base;

	if (event < 0)
		return event;
	if (memfd_size(queue->memory_fd) != queue->view.size)
		return fail(EPROTO, "queue \"%s\" does not have the size that its options give",
			    queue->name);
	base = memfd_map(queue->memory_fd, queue->view.size);
	if (!base)
		return fail_host("cannot map queue \"%s\"", queue->name);
	queue_view_init(&queue->view, &queue->cache->view, &options, queue->view.number, base);
	queue->view.event = kept_fd_make(take_fd(&event));
	/* A client could change the mark, and the daemon never closes a descriptor by mistake. */
	queue->view.event.is_safe = true;
	return 0;
}

static int queue_make_files(struct queue *queue)
{
	int r = keeper ? keeper->reserve(&queue->pair) : 0;

	if (r < 0)
		return r;
	r = memfd_make("slabd-queue", queue->name, queue->view.size);
	if (r < 0)
		return r;
	queue->memory_fd = r;
	return queue_map(queue, -1);
}

/* On a worker. The header stays, to tell those who still have it open what happened. */
static int discard_files(struct job *job)
{
	const struct queue *queue = container_of(job, struct queue, job);

	/*
	 * If this fails, the memory still goes once the last client has closed the queue. A server
	 * may be about to reply, and must find the seal.
	 */
	if (!queue->creator)
		fallocate(queue->memory_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)page_size(), (off_t)round_up(queue->view.size, page_size()));
	return keeper ? keeper->remove(KEPT_QUEUE, queue->pair) : 0;
}

static void discard_end(struct job *job, const struct failure *failure)
{
	struct queue *queue = container_of(job, struct queue, job);
	const struct failure creation_failure = queue->creation_failure;
	struct list *discarded = &queue->cache->discarded_queues, waiters;

	/* Files that are still stored keep their pair, until the next daemon removes them. */
	if (failure)
		log_limited(LOG_WARNING, "queue \"%s\": %s", queue->name, failure->sentence);
	else if (keeper)
		keeper->release(queue->pair);
	list_remove(&queue->discarded_link);
	if (!list_is_empty(discarded))
		job_start(&container_of(discarded->next, struct queue, discarded_link)->job,
			  discard_files, discard_end);
	list_init(&waiters);
	list_move_all(&waiters, &queue->awaiting_ready);
	queue_free(queue);
	waiter_wake_all(&waiters, &creation_failure);
}

void queue_discard(struct queue *queue)
{
	struct queue_header *header = queue->view.header;

	queue_unlist(queue);
	atomic_store(&header->destroyed, true);
	bell_ring(&header->data, &queue->view.event);
	bell_ring(&header->room, &queue->view.event);
	bell_ring(&header->failure, &queue->view.event);
	/* One at a time, or thousands of queues would each take a thread and a descriptor. */
	if (list_is_empty(&queue->cache->discarded_queues))
		job_start(&queue->job, discard_files, discard_end);
	list_append(&queue->cache->discarded_queues, &queue->discarded_link);
}

bool queue_adopt_cell(const struct queue *queue, uint64_t *position, bool of_anybody)
{
	const struct queue_view *view = &queue->view;
	const uint64_t cell = atomic_load(queue_cell(view, *position));
	const uint64_t head = queue_head(view);
	uint64_t word;

	if (head > *position) {
		*position = head;
		return true;
	}
	if (!cell_is_filled(view, cell, *position))
		return false;
	word = cell_word(view, cell, queue_waiting_state(view));
	if (slot_of(word) &&
	    (of_anybody || queue->cache->ledger.slots[slot_of(word)].state == SLOT_SWEEPING))
		message_adopt(view->cache, handle_index(cell), word);
	++*position;
	return true;
}

void queue_end_now(struct queue *queue, uint64_t waiting)
{
	const char *cache = queue->cache->name;
	uint64_t position = queue_head(&queue->view);

	/* Nobody has a named queue open, but a nameless one's servers go on sending. */
	if (queue->creator)
		queue_shut(&queue->view);
	for (uint64_t cells = 0;
	     cells <= queue->view.cell_mask && queue_adopt_cell(queue, &position, true); cells++)
		;
	queue_record_of(queue)->state = QUEUE_DESTROYED;
	log_limited(queue->creator ? LOG_DEBUG : LOG_INFO, "cache \"%s\": destroyed queue \"%s\"",
		    cache, queue->name);
	event_emit_for_queue(EVENT_QUEUE_DESTROYED, cache, queue->name, waiting);
	queue_discard(queue);
}

/* One that is still being created will notice for itself. */
void queues_discard_all(struct cache *cache)
{
	for (uint32_t number = 1; number < cache->queues_size; number++)
		if (queue_by_number(cache, number))
			queue_discard(cache->queues[number]);
}

/* The mark is cleared first, since a sender sets it again after each message that may give way. */
bool queues_give_way(struct cache *cache)
{
	_Atomic uint32_t *has_droppable = &cache->view.header->has_droppable;
	bool dropped = false;

	if (!atomic_exchange(has_droppable, false))
		return false;
	for (uint32_t number = 1; number < cache->queues_size && !dropped; number++) {
		const struct queue *queue = queue_by_number(cache, number);

		dropped =
			queue && queue->view.options.broadcast && broadcast_give_way(&queue->view);
	}
	if (dropped)
		atomic_store(has_droppable, true);
	return dropped;
}

void queues_forget_all(struct cache *cache)
{
	for (uint32_t number = 1; number < cache->queues_size; number++)
		if (cache->queues[number])
			queue_free(cache->queues[number]);
}

/*
 * On a worker. With the pages allocated now, a shortage is an error here and no fault in a sender.
 */
static int creation_store(struct job *job)
{
	const struct queue *queue = container_of(job, struct queue, job);

	if (memfd_allocate(queue->memory_fd, 0, queue->view.size) < 0)
		return fail_host("cannot allocate the pages of queue \"%s\"", queue->name);
	return keeper ? keeper->add(KEPT_QUEUE, queue->pair, queue->memory_fd, queue->view.event.fd)
		      : 0;
}

struct queue_record *queue_record_write(struct ledger *ledger, const struct queue_view *view,
					const char *name, uint64_t id, uint32_t pair,
					uint64_t creator)
{
	struct queue_record *record = &ledger->queues[view->number];

	record->pair = pair;
	record->id = id;
	record->declared = false;
	record->creator = creator;
	snprintf(record->name, NAME_SIZE, "%s", name);
	memset(record->options, 0, sizeof(record->options));
	memcpy(record->options, &view->options, sizeof(view->options));
	ledger->header->queue_end = MAX(ledger->header->queue_end, view->number + 1);
	record->state = QUEUE_LIVE;
	return record;
}

static void creation_end(struct job *job, const struct failure *failure)
{
	struct queue *queue = container_of(job, struct queue, job);
	const struct cache *cache = queue->cache;

	if (failure)
		queue->creation_failure = *failure;
	else if (cache_is_destroyed(cache))
		failure_capture(&queue->creation_failure, fail_destroyed(cache->name));
	if (queue->creation_failure.error) {
		queue_discard(queue);
		return;
	}
	/* Until this, a new daemon finds files that no cache claims, and drops them. */
	queue_record_write(&queue->cache->ledger, &queue->view, queue->name, queue->id, queue->pair,
			   queue->creator)
		->declared = queue->declared;
	queue->ready = true;
	log_limited(queue->creator ? LOG_DEBUG : LOG_INFO, "cache \"%s\": created queue \"%s\"",
		    cache->name, queue->name);
	event_emit_for_queue(EVENT_QUEUE_CREATED, cache->name, queue->name, 0);
	waiter_wake_all(&queue->awaiting_ready, NULL);
}

/* A number is free once a sweep has cleared every word that had it. Returns it, or an error. */
static int number_choose(const struct cache *cache)
{
	for (uint32_t number = 1; number < QUEUE_NUMBERS; number++)
		if (cache->ledger.queues[number].state == QUEUE_UNUSED &&
		    (number >= cache->queues_size || !cache->queues[number]))
			return (int)number;
	return fail(EDQUOT, "cache \"%s\" is at its limit of %u queues", cache->name,
		    QUEUE_NUMBERS - 1);
}

int queue_create(struct cache *cache, const char *name, const struct queue_options *options,
		 struct queue **ret)
{
	const int number = number_choose(cache);
	const uint64_t id = random_secret();
	char by_id[NAME_SIZE];
	struct queue *queue;
	int r = number < 0 ? number : quota_check(cache->account, RESOURCE_QUEUES, 1);

	if (r < 0)
		return r;
	r = room_check(cache->account, need_of_bytes(queue_cost(&cache->view.geometry, options)));
	if (r < 0)
		return r;
	snprintf(by_id, sizeof(by_id), REPLY_PREFIX "%016" PRIx64, id);
	r = queue_allocate(cache, number, name ?: by_id, options, &queue);
	if (r < 0)
		return r;
	r = queue_make_files(queue);
	if (r < 0) {
		if (keeper && queue->pair)
			keeper->release(queue->pair);
		queue_free(queue);
		return r;
	}
	queue->id = id;
	job_start(&queue->job, creation_store, creation_end);
	*ret = queue;
	return 0;
}

static int record_read_options(const struct queue_record *record, struct queue_options *ret)
{
	for (size_t word = 1 + QUEUE_OPTION_COUNT; word < ARRAY_SIZE(record->options); word++)
		if (record->options[word])
			return fail(EPROTO,
				    "its queue \"%s\" uses an option that is from a later slabd",
				    record->name);
	memcpy(ret, record->options, sizeof(*ret));
	return queue_options_complete(ret);
}

int queue_restore(struct cache *cache, uint32_t number, int memory_fd, int event_fd)
{
	const struct queue_record *record = &cache->ledger.queues[number];
	struct queue_options options;
	struct queue *queue;
	int r = record_read_options(record, &options);

	if (r == 0)
		r = queue_allocate(cache, number, record->name, &options, &queue);
	if (r != 0) {
		close_fd(&memory_fd);
		close_fd(&event_fd);
		return r;
	}
	queue->id = record->id;
	queue->creator = record->creator;
	queue->pair = record->pair;
	queue->memory_fd = memory_fd;
	r = queue_map(queue, event_fd);
	if (r < 0)
		return r;
	queue->ready = true;
	queue->reported_redeliveries = atomic_load(&queue->view.header->redeliveries);
	queue->reported_abandoned = atomic_load(&queue->view.header->abandoned);
	queue->reported_dropped = atomic_load(&queue->view.header->dropped);
	return 0;
}

int queue_open_files(struct queue *queue, int *ret_memory_fd, int *ret_event_fd)
{
	AUTO_CLOSE int memory_fd = memfd_reopen(queue->memory_fd, O_RDWR);

	if (memory_fd < 0)
		return memory_fd;
	if (fcntl(memory_fd, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK, .l_len = 1 }) < 0)
		return fail_host("cannot lock a queue's file");
	*ret_event_fd = fcntl(queue->view.event.fd, F_DUPFD_CLOEXEC, 0);
	if (*ret_event_fd < 0)
		return fail_host("cannot copy a queue's eventfd");
	*ret_memory_fd = take_fd(&memory_fd);
	queue->opens++;
	return 0;
}

bool queue_is_open(const struct queue *queue)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };

	return fcntl(queue->memory_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

uint64_t queue_taken(const struct queue *queue, uint64_t end)
{
	const struct queue_view *view = &queue->view;
	uint64_t taken = view->options.broadcast ? end : queue_head(view);

	for (uint32_t number = 0, count = subscription_end(view); number < count; number++) {
		const uint64_t subscription = atomic_load(&view->subscriptions[number]);
		const uint64_t next = subscription_next(
			subscription, atomic_load(&view->progress[number].cursor), end);

		if (subscription_depth(subscription))
			taken = MIN(taken, next);
	}
	return MIN(taken, end);
}
