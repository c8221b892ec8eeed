#include "daemon/migrate/old_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/cache/open.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/store/memfd.h"
#include "proto/shm/queue/work.h"

/* 0.2.0 gave this version to a ledger of format 1 once it had begun to copy it. */
#define FORMAT_1_BEING_COPIED 0x10001
#define OLD_SLOTS 2048
#define OLD_QUEUE_NUMBERS 4096
#define OLD_QUEUE_LIVE 1
#define OLD_HEADER_AT 0xd40
#define OLD_REFILLS_AT 144
#define OLD_SCANS_AT 152

/* The slots follow it, and then the slabs. */
struct ledger_1 {
	uint32_t format, layout;
	uint64_t id;
	char name[64];
	_Atomic uint32_t destroyed;
	uint32_t declared, tick, current_options;
	uint64_t options[2][17];
	uint64_t counters[6];
	uint32_t slot_end, slab_end;
};

struct ledger_2 {
	uint32_t format, layout;
	uint64_t id;
	char name[64];
	int64_t created_us;
	_Atomic uint32_t destroyed;
	uint32_t declared, displaced, tick, current_options, slot_end, slab_end, queue_end;
	uint32_t unused[2];
	struct {
		uint64_t offset, size;
	} options, counters, slots, slabs, queues, table;
};

struct options_2 {
	uint64_t size;
	uint64_t words[20];
	uint64_t unused[45];
};

struct queue_record_2 {
	uint32_t state, pair;
	uint64_t id;
	char name[64];
	uint32_t declared, layout;
	uint64_t options[6];
	uint64_t unused[15];
};

struct queue_header_2 {
	APART uint64_t head;
	APART uint64_t tail_and_bells[4 * 16];
	APART uint64_t redeliveries;
	uint64_t abandoned, dropped;
};

struct old_track {
	int32_t pid;
	char process[16], site[64];
	uint32_t slack[2]; /* in format 1, a long site runs on into this */
	uint32_t unused;
};

struct old_debug_record {
	uint32_t poisoned, guarded, reported[2];
	struct old_track acquired, released;
};

struct old_header {
	uint64_t unused[8];
	uint64_t failed_acquires, misuse_count;
	struct {
		uint32_t kind;
		uint64_t handle, offset;
		int64_t found_ms;
		struct old_track suspect;
	} misuses[16];
};

struct identity identity_read(int ledger_fd)
{
	union {
		struct ledger_header today;
		struct ledger_2 second;
		struct ledger_1 first;
	} start;

	if (memfd_read(ledger_fd, 0, &start, sizeof(start)) < 0)
		return (struct identity){ 0 };
	switch (start.today.format) {
	case 1:
	case FORMAT_1_BEING_COPIED:
		/* It has no time of creation, so it counts as new. */
		return (struct identity){ 1, start.first.id, now_us(), start.first.slot_end > 1,
					  start.first.destroyed };
	case 2:
		return (struct identity){ 2, start.second.id, start.second.created_us,
					  start.second.slot_end > 1, start.second.destroyed };
	case FORMAT:
		return (struct identity){ FORMAT, start.today.id, start.today.created_us,
					  start.today.slot_end > 1, start.today.destroyed };
	default:
		return (struct identity){ 0 };
	}
}

uint64_t old_name_parse(const char *name, int *ret_role)
{
	static const char *const prefixes[] = { "ledger-", "memory-" };

	for (size_t role = 0; role < ARRAY_SIZE(prefixes); role++) {
		const size_t length = strlen(prefixes[role]);

		if (strncmp(name, prefixes[role], length) == 0 && strlen(name + length) == 16 &&
		    strspn(name + length, "0123456789abcdef") == 16) {
			*ret_role = (int)role;
			return strtoull(name + length, NULL, 16);
		}
	}
	return 0;
}

static uint64_t region_append(uint64_t *end, uint64_t size, uint64_t align)
{
	const uint64_t at = round_up(*end, align);

	*end = at + size;
	return at;
}

void old_geometry_lay_out(struct geometry *geometry)
{
	const uint64_t word = sizeof(uint64_t), objects = geometry->limit, page = page_size();
	uint64_t end = OLD_HEADER_AT + sizeof(struct old_header), *at = geometry->at;
	int level = 0;

	memset(geometry->at, 0, sizeof(geometry->at));
	at[ARRAY_PEERS] = region_append(&end, OLD_SLOTS * word, 64);
	/* The levels of the hints, from the root down. A word stood for 64 below it. */
	while (objects > UINT64_C(64) << 6 * level)
		level++;
	for (; level >= 0; level--)
		region_append(&end,
			      divide_up(objects, UINT64_C(64) << 6 * level) * word *
				      (level ? geometry->classes : 1),
			      64);
	region_append(&end, geometry->slabs, 64); /* whether each is present */
	if (has_classes(geometry)) {
		region_append(&end, sizeof(uint32_t[3][128]), 64); /* the marks of each class */
		region_append(&end, geometry->slabs * word, 64);   /* the table */
	}
	at[ARRAY_WORDS] = region_append(&end, objects * word, page);
	at[ARRAY_LENGTHS] = region_append(&end, objects * word, page);
	at[ARRAY_FIRST_SEEN] = region_append(&end, objects * word, page);
	at[ARRAY_DEBUG_RECORDS] = region_append(
		&end, geometry->has_debug_records ? objects * sizeof(struct old_debug_record) : 0,
		page);
	at[ARRAY_TICKETS] = region_append(&end, objects * geometry->max_readers * word, page);
	at[ARRAY_PROTOTYPE] = region_append(&end, geometry->prototype_size, page);
	at[ARRAY_OBJECTS] = region_append(&end, geometry->range_bytes, 2 * MIB);
	geometry->size = end;
}

/* The part of the ledger at that offset, or NULL if the file ends before it does. */
static const void *ledger_part(const struct old_cache *old, uint64_t offset, uint64_t size)
{
	return offset <= old->ledger_size && size <= old->ledger_size - offset
		       ? (char *)old->ledger + offset
		       : NULL;
}

static int fail_cut_short(void)
{
	return fail(EPROTO, "its ledger is cut short");
}

static int ledger_1_read(struct old_cache *old)
{
	struct ledger_1 *ledger = old->ledger;

	old->slot_end = ledger->slot_end;
	old->slab_end = ledger->slab_end;
	old->slots = (const void *)(ledger + 1);
	old->slabs = ledger_part(old, sizeof(*ledger) + OLD_SLOTS * sizeof(*old->slots),
				 old->slab_end * sizeof(*old->slabs));
	old->destroyed = &ledger->destroyed;
	old->declared = ledger->declared;
	memcpy(old->name, ledger->name, NAME_SIZE - 1);
	memcpy(&old->options, ledger->options[ledger->current_options != 0],
	       sizeof(*ledger->options));
	memcpy(&old->counters, ledger->counters, sizeof(ledger->counters));
	return old->slabs ? 0 : fail_cut_short();
}

static int queues_read(struct old_cache *old, const struct ledger_2 *ledger,
		       const struct remains *remains)
{
	const struct queue_record_2 *records =
		ledger_part(old, ledger->queues.offset, OLD_QUEUE_NUMBERS * sizeof(*records));
	const uint32_t end = MIN(ledger->queue_end, OLD_QUEUE_NUMBERS);

	old->queues = calloc(end + 1, sizeof(*old->queues));
	if (!records || !old->queues)
		return records ? fail_memory() : fail_cut_short();
	for (uint32_t number = 1; number < end; number++) {
		const struct queue_record_2 *record = &records[number];
		struct old_queue *queue = &old->queues[old->queue_count];
		AUTO_CLOSE int event_fd = -1;

		if (record->state != OLD_QUEUE_LIVE)
			continue;
		*queue = (struct old_queue){ number, record->pair, record->id,
					     .declared = record->declared };
		memcpy(queue->name, record->name, NAME_SIZE - 1);
		memcpy(&queue->options, record->options, sizeof(record->options));
		if (queue_options_complete(&queue->options) < 0)
			return -EINVAL;
		if (remains->take_queue(remains, record->pair, &queue->fd, &event_fd))
			old->queue_count++;
		else
			log_line(LOG_ERR,
				 "cache \"%s\": the service manager has not kept queue \"%s\"",
				 old->name, queue->name);
	}
	return 0;
}

static int ledger_2_read(struct old_cache *old, const struct remains *remains)
{
	struct ledger_2 *ledger = old->ledger;
	const struct options_2 *options =
		ledger_part(old, ledger->options.offset, 2 * sizeof(*options));
	/* Those after the first eight are about ticks, which begin anew. */
	const size_t counters_size = 8 * sizeof(uint64_t);
	const void *counters = ledger_part(old, ledger->counters.offset, counters_size);

	old->slot_end = ledger->slot_end;
	old->slab_end = ledger->slab_end;
	old->slots = ledger_part(old, ledger->slots.offset, OLD_SLOTS * sizeof(*old->slots));
	old->slabs = ledger_part(old, ledger->slabs.offset, old->slab_end * sizeof(*old->slabs));
	old->table = ledger_part(old, ledger->table.offset, old->slab_end * sizeof(*old->table));
	if (!options || !counters || !old->slots || !old->slabs || !old->table)
		return fail_cut_short();
	old->destroyed = &ledger->destroyed;
	old->declared = ledger->declared;
	old->displaced = ledger->displaced;
	old->has_had_queues = ledger->queue_end;
	memcpy(old->name, ledger->name, NAME_SIZE - 1);
	memcpy(&old->options, options[ledger->current_options != 0].words, sizeof(options->words));
	memcpy(&old->counters, counters, counters_size);
	return queues_read(old, ledger, remains);
}

int old_cache_open(struct old_cache *old, const struct remains *remains)
{
	int r;

	*old = (struct old_cache){ .ledger_fd = remains->ledger_fd,
				   .memory_fd = remains->memory_fd,
				   .ledger_size = memfd_size(remains->ledger_fd),
				   .identity = identity_read(remains->ledger_fd) };
	old->ledger = memfd_map(old->ledger_fd, old->ledger_size);
	if (!old->ledger)
		return fail_host("cannot map its ledger");
	r = old->identity.format == 1 ? ledger_1_read(old) : ledger_2_read(old, remains);
	if (r == 0)
		r = options_complete(&old->options)
			    ?: geometry_compute(&old->geometry, &old->options);
	if (r < 0)
		return r;
	old_geometry_lay_out(&old->geometry);
	if (memfd_size(old->memory_fd) != old->geometry.size || old->slot_end > OLD_SLOTS ||
	    old->slab_end > old->geometry.slabs)
		return fail(EPROTO, "its files do not have the sizes that its options give");
	return 0;
}

void old_cache_close(struct old_cache *old)
{
	while (old->queue_count)
		close(old->queues[--old->queue_count].fd);
	free(old->queues);
	if (old->ledger)
		munmap(old->ledger, old->ledger_size);
	close(old->ledger_fd);
	close(old->memory_fd);
}

/* If the kernel cannot say, it counts as attached, or we could copy what is still changing. */
bool old_cache_is_attached(const struct old_cache *old, uint32_t slot)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_start = slot ?: 1,
			      .l_len = slot ? 1 : OLD_SLOTS - 1 };

	return fcntl(old->memory_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

uint64_t old_slab_entry(const struct old_cache *old, uint32_t slab)
{
	const struct geometry *geometry = &old->geometry;

	if (has_classes(geometry))
		return old->table[slab];
	return entry_make(0, slab_shape(geometry, 0, slab).objects, slab * geometry->slab_size);
}

static struct track track_convert(const struct old_track *old)
{
	struct track track = { .pid = old->pid };

	memcpy(track.process, old->process, sizeof(old->process));
	memcpy(track.site, old->site, sizeof(old->site));
	return track;
}

int old_read_header(const struct old_cache *old, struct header *ret)
{
	struct old_header header;
	uint64_t refills, scans;

	if (memfd_read(old->memory_fd, OLD_HEADER_AT, &header, sizeof(header)) < 0 ||
	    memfd_read(old->memory_fd, OLD_REFILLS_AT, &refills, sizeof(refills)) < 0 ||
	    memfd_read(old->memory_fd, OLD_SCANS_AT, &scans, sizeof(scans)) < 0)
		return -EIO;
	ret->refills = refills;
	ret->scans = scans;
	ret->failed_acquires = header.failed_acquires;
	ret->misuse_count = header.misuse_count;
	for (size_t i = 0; i < ARRAY_SIZE(header.misuses); i++)
		ret->misuses[i] =
			(struct misuse){ header.misuses[i].kind, header.misuses[i].handle,
					 header.misuses[i].offset, header.misuses[i].found_ms,
					 track_convert(&header.misuses[i].suspect) };
	return 0;
}

int old_read_debug_record(const struct old_cache *old, uint32_t index, struct debug_record *ret)
{
	struct old_debug_record record;
	const struct old_track *acquired = &record.acquired;
	const int r = memfd_read(old->memory_fd,
				 old->geometry.at[ARRAY_DEBUG_RECORDS] + index * sizeof(record),
				 &record, sizeof(record));

	if (r < 0)
		return r;
	*ret = (struct debug_record){
		.poisoned = record.poisoned,
		.guarded = record.guarded,
		.reported = { record.reported[0], record.reported[1] },
		.slack = acquired->site[sizeof(acquired->site) - 1]
				 ? 0
				 : (uint64_t)acquired->slack[1] << 32 | acquired->slack[0],
		.acquired = track_convert(acquired),
		.released = track_convert(&record.released),
	};
	return 0;
}

/* The ring is at the end of the file, and has a power of two of cells. */
static uint32_t old_lap_shift(const struct old_cache *old, const struct queue_options *options)
{
	const uint64_t leases = options->max_deliveries > 1 ? MIN(old->geometry.limit, 4096) : 0;

	return 64 - __builtin_clzll(options->depth + MAX(leases, 16) - 1);
}

/* An old cache has no notes, so a message's sequence is the position of the cell that names it. */
static void cell_note(const struct queue_view *queue, uint64_t handle, uint64_t position)
{
	const uint32_t index = handle_index(handle);
	const uint64_t word = handle_is_present(queue->cache, handle)
				      ? word_peek(&queue->cache->words[index])
				      : 0;
	const bool is_leased = state_of(word) == LEASED;

	if (!word_names_a_queue(word) || queue_number_of(word) != queue->number ||
	    generation_of(word) != generation_of(handle) + is_leased)
		return;
	if (!queue->options.broadcast)
		message_note(queue, index, position);
	if (!is_leased)
		message_adopt(queue->cache, index, word);
}

int old_read_queue(const struct old_cache *old, const struct old_queue *queue,
		   const struct queue_view *ret)
{
	const uint32_t lap_shift = old_lap_shift(old, &queue->options);
	const uint64_t count = UINT64_C(1) << lap_shift, size = count * sizeof(uint64_t);
	const uint64_t lap_bit = UINT64_C(1) << 31;
	uint64_t *cells = malloc(size);
	struct queue_header_2 header;

	if (!cells)
		return fail_memory();
	if (memfd_read(queue->fd, 0, &header, sizeof(header)) < 0 ||
	    memfd_read(queue->fd, memfd_size(queue->fd) - size, cells, size) < 0) {
		free(cells);
		return -EIO;
	}
	ret->header->redeliveries = header.redeliveries;
	ret->header->abandoned = header.abandoned;
	ret->header->dropped = header.dropped;

	/* A cell whose message has been taken is copied too, so that the later ones keep their
	 * positions. */
	queue_start_at(ret, header.head);
	for (uint64_t position = header.head; position - header.head < count; position++) {
		const uint64_t cell = cells[position % count];
		const bool is_even_lap = !(position >> lap_shift & 1);

		if (!!(cell & lap_bit) != is_even_lap || !queue_fill_spare(ret, cell & ~lap_bit, 1))
			break;
		cell_note(ret, cell & ~lap_bit, position);
	}
	for (uint64_t end = queue_end(ret), position = end - MIN(end, count);
	     position < header.head; position++)
		cell_note(ret, cells[position % count] & ~lap_bit, position);
	free(cells);
	return 0;
}
