#include "daemon/store/ledger.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/core/host.h"
#include "daemon/core/random.h"
#include "daemon/store/memfd.h"
#include "proto/options/queue.h"

_Static_assert(sizeof(struct counters) <= COUNTERS_MAX * sizeof(uint64_t), "too many counters");
_Static_assert(sizeof(struct queue_options) <= sizeof((struct queue_record){ 0 }.options),
	       "too many queue options");

static uint64_t ledger_size(uint32_t slabs)
{
	return sizeof(struct ledger_file) +
	       slabs * (sizeof(struct slab_record) + sizeof(atomic_word));
}

static int ledger_map(struct ledger *ledger, uint32_t slabs)
{
	struct ledger_file *file = memfd_map(ledger->fd, ledger_size(slabs));

	if (!file)
		return fail_host("cannot map a cache's ledger");
	*ledger = (struct ledger){
		.fd = ledger->fd,
		.size = ledger_size(slabs),
		.header = &file->header,
		.options = file->options,
		.counters = &file->counters,
		.slots = file->slots,
		.queues = file->queues,
		.slabs = file->slabs,
		.table = (void *)&file->slabs[slabs],
	};
	return 0;
}

int ledger_create(struct ledger *ledger, const char *name, const struct options *options,
		  const struct geometry *geometry)
{
	int r = memfd_make("slabd-ledger", name, ledger_size(geometry->slabs));

	if (r < 0)
		return r;
	ledger->fd = r;
	r = ledger_map(ledger, geometry->slabs);
	if (r < 0)
		return r;

	ledger->header->format = FORMAT;
	ledger->header->id = random_secret();
	ledger->header->created_us = now_us();
	ledger->header->slot_end = 1;
	ledger->header->memory_size = geometry->size;
	memcpy(ledger->header->array_at, geometry->at, sizeof(geometry->at));
	snprintf(ledger->header->name, NAME_SIZE, "%s", name);
	ledger_save_options(ledger, options);
	return 0;
}

int ledger_read_header(int fd, struct ledger_header *ret)
{
	*ret = (struct ledger_header){ 0 };
	if (pread(fd, ret, sizeof(*ret), 0) < 0)
		return fail_host("cannot read its ledger");
	if (ret->format != FORMAT)
		return fail(EPROTO, "it has format %u, and this slabd knows only up to %d",
			    ret->format, FORMAT);
	return 0;
}

static int options_load(int fd, const struct ledger_header *header, struct options *ret)
{
	struct stored_options copies[2] = { 0 };
	const struct stored_options *stored = &copies[header->current_options != 0];

	if (pread(fd, copies, sizeof(copies), offsetof(struct ledger_file, options)) < 0)
		return fail_host("cannot read its ledger");
	for (size_t word = 1 + OPTIONS; word < ARRAY_SIZE(stored->words); word++)
		if (stored->words[word])
			return fail(EPROTO,
				    "it uses option number %zu, which is from a later slabd", word);
	memcpy(ret, stored->words, sizeof(*ret));
	/* An option of a later daemon's is forgotten here, so it must not count as set. */
	ret->given &= UINT64_MAX >> (OPTIONS_MAX - OPTIONS);
	return options_complete(ret);
}

int ledger_open(struct ledger *ledger, struct options *ret_options, struct geometry *ret_geometry)
{
	struct ledger_header header;
	int r = ledger_read_header(ledger->fd, &header)
			?: options_load(ledger->fd, &header, ret_options);

	if (r < 0)
		return r;
	r = geometry_compute(ret_geometry, ret_options)
		    ?: geometry_set_offsets(ret_geometry, header.array_at, header.memory_size);
	if (r < 0)
		return r;
	if (memfd_size(ledger->fd) != ledger_size(ret_geometry->slabs))
		return fail(EPROTO, "its ledger does not have the size that its options give");
	return ledger_map(ledger, ret_geometry->slabs);
}

void ledger_save_options(struct ledger *ledger, const struct options *options)
{
	const uint32_t spare = !ledger->header->current_options;

	ledger->options[spare] = (struct stored_options){ 0 };
	memcpy(ledger->options[spare].words, options, sizeof(*options));
	ledger->header->current_options = spare;
}

void ledger_close(struct ledger *ledger)
{
	if (ledger->header)
		munmap(ledger->header, ledger->size);
	close_fd(&ledger->fd);
}
