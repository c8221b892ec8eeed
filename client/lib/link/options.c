#include "client/lib/link/options.h"

#include <inttypes.h>
#include <string.h>

#include "proto/util/error.h"

/* Catches a struct_size that was never set, before we read that far. */
#define STRUCT_SIZE_MAX 4096

/* Where an option is in its public struct: a member, or a bit of `flags`. */
struct public_member {
	size_t offset, size;
	uint64_t flag;
};

#define MEMBER_PLACE(type, name) \
	{ .offset = offsetof(struct type, name), .size = sizeof(((struct type *)0)->name) },
#define FLAG_PLACE(type, bit) \
	{ .offset = offsetof(struct type, flags), .size = sizeof(uint64_t), .flag = bit },
#define CACHE_MEMBER(name, ...) MEMBER_PLACE(slabd_cache_options, name)
#define CACHE_FLAG(name, flag_text, bit, ...) FLAG_PLACE(slabd_cache_options, bit)
#define QUEUE_MEMBER(name, ...) MEMBER_PLACE(slabd_queue_options, name)
#define QUEUE_FLAG(name, flag_text, bit, ...) FLAG_PLACE(slabd_queue_options, bit)

static const struct public_member cache_places[] = { CACHE_OPTIONS(CACHE_MEMBER, CACHE_FLAG) };
static const struct public_member queue_places[] = { QUEUE_OPTIONS(QUEUE_MEMBER, QUEUE_FLAG) };

static uint64_t public_get(const void *options, const struct public_member *place)
{
	const void *member = (const char *)options + place->offset;

	if (place->flag)
		return (*(const uint64_t *)member & place->flag) != 0;
	return place->size == sizeof(uint32_t) ? *(const uint32_t *)member
					       : *(const uint64_t *)member;
}

static void public_set(void *options, const struct public_member *place, uint64_t value)
{
	void *member = (char *)options + place->offset;

	if (place->flag)
		*(uint64_t *)member = value ? *(uint64_t *)member | place->flag
					    : *(uint64_t *)member & ~place->flag;
	else if (place->size == sizeof(uint32_t))
		*(uint32_t *)member = value;
	else
		*(uint64_t *)member = value;
}

static int check_struct_size(size_t size, const char *type)
{
	if (size >= 2 * sizeof(size_t) && size <= STRUCT_SIZE_MAX)
		return 0;
	return fail(size > STRUCT_SIZE_MAX ? E2BIG : EINVAL,
		    "struct_size is %zu; set it to sizeof(struct %s)", size, type);
}

int struct_import(void *ours, size_t our_size, const void *theirs, const char *type)
{
	const size_t their_size = *(const size_t *)theirs;
	int r = check_struct_size(their_size, type);

	if (r < 0)
		return r;
	for (size_t i = our_size; i < their_size; i++)
		if (((const char *)theirs)[i])
			return fail(E2BIG, "an option at offset %zu is unknown to this libslabd",
				    i);
	memcpy(ours, theirs, MIN(their_size, our_size));
	return 0;
}

/* Sets each option that is not zero. It clears the flags that it knows, and leaves any others. */
static int options_take(void *ret, const struct option_table *table,
			const struct public_member *places, void *known)
{
	for (size_t i = 0; i < table->count; i++) {
		const uint64_t value = public_get(known, &places[i]);

		if (value && option_set(ret, &table->specs[i], value) < 0)
			return -EINVAL;
		if (places[i].flag)
			public_set(known, &places[i], false);
	}
	return 0;
}

int options_import(struct options *ret, const struct slabd_cache_options *theirs)
{
	struct slabd_cache_options known = { 0 };
	int r;

	*ret = (struct options){ 0 };
	if (!theirs)
		return fail(EINVAL, "the options are NULL, but object_size must be given");
	r = struct_import(&known, sizeof(known), theirs, "slabd_cache_options");
	if (r < 0)
		return r;
	if (options_take(ret, &cache_option_table, cache_places, &known) < 0)
		return -EINVAL;
	if (known.flags)
		return fail(EINVAL, "unknown cache flags %#" PRIx64, known.flags);
	if (!known.prototype != !known.prototype_size)
		return fail(EINVAL, "prototype and prototype_size must be given together");
	return 0;
}

int queue_options_import(struct queue_options *ret, const struct slabd_queue_options *theirs)
{
	struct slabd_queue_options known = { 0 };
	int r = theirs ? struct_import(&known, sizeof(known), theirs, "slabd_queue_options") : 0;

	*ret = (struct queue_options){ 0 };
	if (r < 0)
		return r;
	if (options_take(ret, &queue_option_table, queue_places, &known) < 0)
		return -EINVAL;
	if (known.flags & SLABD_DROP_OLDEST)
		return fail(
			EINVAL,
			"SLABD_DROP_OLDEST is each subscriber's choice, so give it to slabd_queue_subscribe()");
	return known.flags ? fail(EINVAL, "unknown queue flags %#" PRIx64, known.flags) : 0;
}

int queue_options_export(struct slabd_queue_options *ret, const struct queue_options *ours)
{
	struct slabd_queue_options known = { .struct_size = sizeof(known) };

	for (size_t i = 0; i < queue_option_table.count; i++)
		public_set(&known, &queue_places[i],
			   option_get(ours, &queue_option_table.specs[i]));
	return struct_export(ret, &known, "slabd_queue_options");
}

int struct_export(void *theirs, const void *ours, const char *type)
{
	const size_t their_size = *(size_t *)theirs, our_size = *(const size_t *)ours;
	int r = check_struct_size(their_size, type);

	if (r < 0)
		return r;
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, MIN(their_size, our_size));
	*(size_t *)theirs = their_size;
	return 0;
}

int options_export(struct slabd_cache_options *ret, const struct options *ours,
		   const void *prototype)
{
	struct slabd_cache_options known = {
		.struct_size = sizeof(known),
		.prototype = ours->prototype_size ? prototype : NULL,
	};

	for (size_t i = 0; i < OPTIONS; i++)
		public_set(&known, &cache_places[i], option_get(ours, &option_specs[i]));
	if (ours->min_object_size)
		known.limit = 0; /* it is derived, and could not be given again */
	return struct_export(ret, &known, "slabd_cache_options");
}
