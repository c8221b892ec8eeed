#include "daemon/migrate/convert.h"

#include <string.h>
#include <sys/mman.h>

#include "daemon/core/host.h"
#include "daemon/memory/cost.h"
#include "daemon/queue/queue.h"
#include "daemon/store/memfd.h"
#include "proto/shm/queue/work.h"

/* One slab of the old cache. */
struct slab_copy {
	uint32_t number, first;
	uint64_t entry;
	struct size_class shape;
	uint64_t words[];
};

/* What a process held, borrowed, published for its lifetime or was offered, ends with it. */
static bool word_outlives_processes(uint64_t word)
{
	return word_names_a_queue(word) ||
	       ((state_of(word) == OFFERED || state_of(word) == PUBLISHED) && !tag_of(word));
}

static int old_read_entries(const struct old_cache *old, enum array array, uint32_t first,
			    uint32_t count, void *ret)
{
	return memfd_read(old->memory_fd, old->geometry.at[array] + first * sizeof(uint64_t), ret,
			  count * sizeof(uint64_t));
}

/* Calls `visit` for each slab that has to be made. */
static int slabs_visit(const struct old_cache *old,
		       int (*visit)(const struct old_cache *, const struct slab_copy *, void *),
		       void *context)
{
	const struct geometry *geometry = &old->geometry;
	struct slab_copy *slab = malloc(sizeof(*slab) + (sizeof(uint64_t) << geometry->slab_shift));
	int r = slab ? 0 : fail_memory();

	for (uint32_t number = 0; number < old->slab_end && r == 0; number++) {
		bool is_needed = old->options.no_reap;

		if (!old->slabs[number].live)
			continue;
		slab->number = number;
		slab->first = slab_start(geometry, number);
		slab->entry = old_slab_entry(old, number);
		slab->shape = slab_shape(geometry, entry_class(slab->entry), number);
		r = old_read_entries(old, ARRAY_WORDS, slab->first, slab->shape.objects,
				     slab->words);
		for (uint32_t i = 0; i < slab->shape.objects && r == 0; i++)
			is_needed |= word_outlives_processes(slab->words[i]);
		if (is_needed)
			r = visit(old, slab, context);
	}
	free(slab);
	return r;
}

/* The charge covers all the bookkeeping that a slab can have, so this errs on the safe side. */
static int slab_measure(const struct old_cache *old, const struct slab_copy *slab, void *bytes)
{
	*(uint64_t *)bytes += need_of_slabs(&old->geometry, entry_class(slab->entry), slab->number,
					    slab->number + 1)
				      .charged;
	return 0;
}

int convert_measure(const struct old_cache *old, uint64_t *ret_bytes)
{
	*ret_bytes = cost_fixed(&old->geometry);
	for (uint32_t i = 0; i < old->queue_count; i++)
		*ret_bytes += queue_cost(&old->geometry, &old->queues[i].options);
	return slabs_visit(old, slab_measure, ret_bytes);
}

struct building {
	struct converted *files;
	struct view view;
	struct queue_view *queues; /* by number; mapped while there is a header */
};

/* Copies the objects from `first` up to `end`, counted within the slab, and their bookkeeping. */
static int objects_copy(const struct old_cache *old, const struct slab_copy *slab,
			const struct view *view, char *bytes, uint32_t first, uint32_t end)
{
	const uint64_t within = first * slab->shape.stride;
	const uint32_t index = slab->first + first, count = end - first;
	int r = memfd_read(old->memory_fd,
			   old->geometry.at[ARRAY_OBJECTS] + entry_offset(slab->entry) + within,
			   bytes + within, count * slab->shape.stride);

	if (r == 0)
		r = old_read_entries(old, ARRAY_LENGTHS, index, count,
				     (void *)&view->lengths[index]);
	if (r == 0)
		r = old_read_entries(old, ARRAY_FIRST_SEEN, index, count,
				     (void *)&view->first_seen[index]);
	for (uint32_t i = 0; i < count && r == 0 && old->geometry.has_debug_records; i++)
		r = old_read_debug_record(old, index + i, &view->debug_records[index + i]);
	return r;
}

static void word_convert(const struct view *view, uint32_t index, uint64_t word)
{
	if (word_is_in_use(word) && !word_outlives_processes(word))
		object_import(&view->words[index], word_moved(word, FREE, CAUSE_PEER_GONE));
	else if (state_of(word) == PUBLISHED && !word_is_queued(word))
		object_publish(view, handle_make(word, index), 0);
	else
		object_import(&view->words[index], word);
}

static int slab_convert(const struct old_cache *old, const struct slab_copy *slab, void *context)
{
	const struct building *building = context;
	const struct view *view = &building->view;
	const struct segment *segment = &building->files->segment;
	const struct ledger *ledger = &building->files->ledger;
	const struct extent extent = { entry_offset(slab->entry), slab->shape.slab_size };
	int r = segment_populate_words(segment, slab->number, slab->number + 1)
			?: segment_populate_objects(segment, extent);
	char *bytes;

	if (r < 0)
		return r;
	bytes = memfd_map_range(segment->fd, view->geometry.at[ARRAY_OBJECTS] + extent.offset,
				extent.size);
	if (!bytes)
		return fail_host("cannot map a slab");
	for (uint32_t first = 0, end = 0; first < slab->shape.objects && r == 0; first = ++end) {
		while (end < slab->shape.objects && word_outlives_processes(slab->words[end]))
			end++;
		if (first < end)
			r = objects_copy(old, slab, view, bytes, first, end);
	}
	munmap(bytes, extent.size);
	for (uint32_t i = 0; i < slab->shape.objects; i++)
		word_convert(view, slab->first + i, slab->words[i]);

	ledger->slabs[slab->number].generations = old->slabs[slab->number].generations;
	ledger->table[slab->number] = slab->entry;
	ledger->header->slab_end = slab->number + 1;
	/* Clients may attach before the restore has filled the slabs, and must find messages. */
	view->table[slab->number] = slab->entry;
	view->header->slab_end = slab->number + 1;
	return r;
}

static int queue_convert(const struct old_cache *old, const struct old_queue *queue,
			 const struct building *building, struct converted_queue *ret)
{
	struct queue_view *view = &building->queues[queue->number];
	void *base;
	int r;

	queue_view_init(view, &building->view, &queue->options, queue->number, NULL);
	r = ret->memory_fd = memfd_make("slabd-queue", queue->name, view->size);
	if (r >= 0)
		r = ret->event_fd = queue_event_fd_make();
	if (r < 0)
		return r;
	base = memfd_allocate(ret->memory_fd, 0, view->size) < 0
		       ? NULL
		       : memfd_map(ret->memory_fd, view->size);
	if (!base)
		return fail_host("cannot allocate the pages of queue \"%s\"", queue->name);
	queue_view_init(view, &building->view, &queue->options, queue->number, base);
	r = old_read_queue(old, queue, view);
	queue_record_write(&building->files->ledger, view, queue->name, queue->id, ret->pair, 0)
		->declared = queue->declared;
	return r;
}

/*
 * What a cell names has been adopted. So a queued word that still has a slot is a send or a repeat
 * that the old daemon would have finished. Nobody can have sent anything since, so it is finished
 * here.
 */
static void message_convert(const struct queue_view *queue, uint32_t index, uint64_t word)
{
	const struct view *view = queue->cache;
	const bool is_unfinished = word_is_queued(word) && slot_of(word);

	if (state_of(word) != PUBLISHED && !word_peek(&view->notes[index]))
		message_note(queue, index, is_unfinished ? queue_end(queue) : 0);
	if (is_unfinished && queue_fill_spare(queue, handle_make(word, index), 1))
		message_adopt(view, index, word);
	else if (is_unfinished && state_of(word) == QUEUED)
		message_take(view, index, word, slot_of(word), MAX(deliveries_of(word), 1));
}

static int queues_convert(const struct old_cache *old, struct building *building)
{
	const struct view *view = &building->view;
	struct queue_view *queues = calloc(QUEUE_NUMBERS, sizeof(*queues));
	int r = queues ? 0 : fail_memory();

	building->queues = queues;
	for (uint32_t i = 0; i < old->queue_count && r == 0; i++)
		r = queue_convert(old, &old->queues[i], building, &building->files->queues[i]);
	for (uint32_t slab = 0; slab < view_slab_end(view) && r == 0; slab++) {
		for (uint32_t index = slab_start(&view->geometry, slab);
		     index < slab_stop(view, slab); index++) {
			const uint64_t word = word_peek(&view->words[index]);

			if (word_names_a_queue(word) && queues[queue_number_of(word)].header)
				message_convert(&queues[queue_number_of(word)], index, word);
		}
	}
	for (uint32_t number = 0; queues && number < QUEUE_NUMBERS; number++)
		if (queues[number].header)
			munmap(queues[number].header, queues[number].size);
	free(queues);
	return r;
}

/* A slot keeps its last peer's ID, so that the next one's differs from it. */
static void ledger_convert(const struct old_cache *old, const struct ledger *ledger)
{
	struct ledger_header *header = ledger->header;

	header->id = old->identity.id;
	header->created_us = old->identity.created_us;
	header->declared = old->declared;
	header->displaced = old->displaced;
	header->slot_end = MAX(old->slot_end, 1);
	/* The first sweep then also frees the words of a queue that was being destroyed. */
	header->queue_end = old->has_had_queues;
	*ledger->counters = old->counters;
	for (uint32_t slot = 1; slot < old->slot_end; slot++) {
		const struct old_slot *record = &old->slots[slot];

		ledger->slots[slot] =
			(struct slot_record){ SLOT_DEAD, record->uid, record->peer, record->pid };
		memcpy(ledger->slots[slot].process, record->process, sizeof(record->process));
	}
}

int convert(const struct old_cache *old, struct converted *ret)
{
	struct segment *segment = &ret->segment;
	struct building building = { ret };
	int r = geometry_compute(&segment->geometry, &old->options)
			?: segment_create(segment, old->name);

	if (r == 0)
		r = ledger_create(&ret->ledger, old->name, &old->options, &segment->geometry);
	if (r < 0)
		return r;
	ledger_convert(old, &ret->ledger);
	view_init(&building.view, &segment->geometry, segment->bookkeeping);
	r = old_read_header(old, building.view.header)
		    ?: segment_copy_prototype(segment, old->memory_fd,
					      old->geometry.at[ARRAY_PROTOTYPE]);
	if (r == 0)
		r = slabs_visit(old, slab_convert, &building);
	return r == 0 && old->queue_count ? queues_convert(old, &building) : r;
}

void converted_close(struct converted *converted, uint32_t queue_count)
{
	for (uint32_t i = 0; i < queue_count; i++) {
		close_fd(&converted->queues[i].memory_fd);
		close_fd(&converted->queues[i].event_fd);
	}
	segment_close(&converted->segment);
	ledger_close(&converted->ledger);
}
