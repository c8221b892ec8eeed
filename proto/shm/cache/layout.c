#include "proto/shm/cache/layout.h"

#include <inttypes.h>

#include "proto/util/error.h"

/* Big enough that ending on a page wastes little, small enough that one object pins little. */
#define SLAB_SIZE_MIN (64 * KIB)
/* Bounds the work of one step of a scan. */
#define SLAB_SHIFT_MAX 12
#define COLOURED_STRIDE (2 * KIB)
#define CACHE_SIZE_MAX (16 * TIB)
/* A slab of a class has this many pages, if it has the indices to fill them. */
#define CLASS_SLAB_PAGES 16
/* Under a small limit, slabs are smaller, so that this many classes can each have one. */
#define CLASS_SLABS_MIN 16
/* The range of bytes is this much larger than the limit, so that a slab finds a gap to fit in. */
#define RANGE_FACTOR 4
/* With size classes, a thread has a magazine for each that it uses, so those are smaller. */
#define MAGAZINE_SIZE_MAX (4 * KIB)
#define CLASS_MAGAZINE_SIZE 512
#define MAGAZINE_SIZE_MIN 128
#define MAGAZINES 4096
#define CLASS_MAGAZINES 16384
/* The most memory that one magazine keeps. */
#define KEPT_BYTES_MAX (2 * MIB)

/*
 * Objects and words begin on page boundaries, and addresses that agree in their low 12 bits collide
 * in the CPU. So the other things that a fast path reads each begin somewhere else in a page.
 */
#define HEADER_AT 0xd00

_Static_assert(HEADER_AT + offsetof(struct header, page_claims) <= 4 * KIB,
	       "a destroyed cache keeps only its first page");

const char *const array_names[ARRAYS] = {
	[ARRAY_RECORDS] = "records",
	[ARRAY_OBJECTS] = "objects",
	[ARRAY_PROTOTYPE] = "prototype",
	[ARRAY_HEADER] = "header",
	[ARRAY_PEERS] = "peers",
	[ARRAY_HINT_LEAVES - 6] = "hints_6",
	[ARRAY_HINT_LEAVES - 5] = "hints_5",
	[ARRAY_HINT_LEAVES - 4] = "hints_4",
	[ARRAY_HINT_LEAVES - 3] = "hints_3",
	[ARRAY_HINT_LEAVES - 2] = "hints_2",
	[ARRAY_HINT_LEAVES - 1] = "hints_1",
	[ARRAY_HINT_LEAVES] = "hints_0",
	[ARRAY_TABLE] = "table",
	[ARRAY_CLAIMS] = "claims",
	[ARRAY_MAGAZINES] = "magazines",
	[ARRAY_WORDS] = "words",
	[ARRAY_LENGTHS] = "lengths",
	[ARRAY_FIRST_SEEN] = "first_seen",
	[ARRAY_DEBUG_RECORDS] = "debug_records",
	[ARRAY_TICKETS] = "tickets",
	[ARRAY_NOTES] = "notes",
	[ARRAY_SAVED_LEASES] = "saved_leases",
};

/* At such a stride, all objects would begin in a few of the CPU's cache sets. */
static uint64_t stride_coloured(uint64_t stride, uint64_t align)
{
	return stride < SLAB_SIZE_MIN && stride % COLOURED_STRIDE == 0 && align <= CACHE_LINE
		       ? stride + CACHE_LINE
		       : stride;
}

static void shape_one_size(struct geometry *geometry, const struct options *options)
{
	uint64_t stride = round_up(options->object_size + geometry->red_zone_size, options->align);
	uint32_t shift = 0;

	while (shift < SLAB_SHIFT_MAX && stride << shift < SLAB_SIZE_MIN)
		shift++;

	stride = stride_coloured(stride, options->align);
	geometry->stride = stride;
	geometry->slab_shift = shift;
	geometry->slab_size = round_up(stride << shift, page_size());
	geometry->slab_gap = geometry->slab_size - (stride << shift);
	geometry->slabs = slabs_for(geometry, geometry->limit);
	geometry->classes = 1;
	geometry->first_rank = UINT32_MAX;
	geometry->range_bytes = geometry->room_bytes =
		round_up(object_offset(geometry, geometry->limit - 1) + stride, page_size());
}

struct size_class size_class_of(const struct geometry *geometry, uint32_t class)
{
	const uint64_t unit = UINT64_C(1) << geometry->unit_shift,
		       indices = UINT64_C(1) << geometry->slab_shift;
	const uint64_t page = page_size(), wanted = MIN(CLASS_SLAB_PAGES * page,
							geometry->limit_bytes / CLASS_SLABS_MIN);
	struct size_class ret;

	if (!has_classes(geometry))
		return (struct size_class){ geometry->object_size, geometry->stride,
					    geometry->slab_size, indices };
	ret.size = MIN(class_units(geometry->first_rank + class) * unit, geometry->object_size);
	ret.stride = stride_coloured(round_up(ret.size + geometry->red_zone_size, unit), unit);
	ret.objects = MIN(MAX(divide_up(wanted, ret.stride), MAX(page / ret.stride, 1)), indices);
	ret.slab_size = round_up(ret.objects * ret.stride, page);
	return ret;
}

struct size_class slab_shape(const struct geometry *geometry, uint32_t class, uint32_t slab)
{
	struct size_class shape = size_class_of(geometry, class);

	shape.objects = MIN(shape.objects, geometry->limit - slab_start(geometry, slab));
	shape.slab_size = round_up(shape.objects * shape.stride, page_size());
	return shape;
}

/*
 * A slab has the indices for a page of the smallest objects, so none wastes much at any page
 * size.
 */
static void shape_classes(struct geometry *geometry, const struct options *options)
{
	const uint64_t unit = MAX(options->align, CLASS_SIZE_MIN);
	const uint32_t indices_max = UINT32_MAX / (options->max_readers + 1);
	uint64_t smallest_slab = UINT64_MAX, largest_slab = 0;
	struct size_class class = { 0 };

	geometry->unit_shift = __builtin_ctzll(unit);
	geometry->slab_shift = MIN(__builtin_ctzll(page_size() / CLASS_SIZE_MIN), SLAB_SHIFT_MAX);
	geometry->first_rank = class_rank(divide_up(options->min_object_size, unit));
	geometry->classes = class_for_size(geometry, options->object_size) + 1;
	geometry->limit_bytes = options->limit_bytes;
	for (uint32_t number = 0; number < geometry->classes; number++) {
		class = size_class_of(geometry, number);
		smallest_slab = MIN(smallest_slab, class.slab_size);
		largest_slab = MAX(largest_slab, class.slab_size);
	}
	geometry->stride = class.stride;
	geometry->slab_size = class.slab_size;
	/* Padding must not keep the one object that the limit promises out. */
	geometry->room_bytes = MAX(round_up(options->limit_bytes, page_size()), largest_slab);
	geometry->slabs =
		MIN(geometry->room_bytes / smallest_slab, indices_max >> geometry->slab_shift);
	geometry->limit = geometry->slabs << geometry->slab_shift;
	geometry->range_bytes = RANGE_FACTOR * geometry->room_bytes;
}

uint32_t magazine_capacity(const struct geometry *geometry, const struct size_class *class)
{
	const uint64_t room =
		(geometry->magazine_size - sizeof(struct magazine)) / sizeof(atomic_word);
	const uint64_t limit =
		has_classes(geometry) ? geometry->room_bytes / class->stride : geometry->limit;
	const uint64_t capacity = MIN(KEPT_BYTES_MAX / class->stride, limit / 4);

	return class->size > KEPT_SIZE_MAX ? 0 : MAX(1, MIN(capacity, room));
}

/* The size is a power of two, so that each lies within a page and on cache lines of its own. */
static void shape_magazines(struct geometry *geometry)
{
	const struct size_class smallest = size_class_of(geometry, 0);
	uint32_t capacity;

	geometry->magazine_size = has_classes(geometry) ? CLASS_MAGAZINE_SIZE : MAGAZINE_SIZE_MAX;
	capacity = magazine_capacity(geometry, &smallest);
	geometry->magazines = !capacity ? 0 : has_classes(geometry) ? CLASS_MAGAZINES : MAGAZINES;
	while (geometry->magazine_size > MAGAZINE_SIZE_MIN &&
	       geometry->magazine_size / 2 >=
		       sizeof(struct magazine) + capacity * sizeof(atomic_word))
		geometry->magazine_size /= 2;
}

static void shape_hints(struct geometry *geometry)
{
	uint64_t words = geometry->limit;

	geometry->hint_trees = has_classes(geometry) ? 2 * geometry->classes : 1;
	do {
		words = divide_up(words, 1 << HINT_SHIFT);
		geometry->hint_words[geometry->hint_levels++] = words;
	} while (words > 1);
}

/* Above the leaves, the words of all trees for one run of objects lie side by side. */
static uint64_t hints_size_up_to(const struct geometry *geometry, uint32_t level, uint32_t index)
{
	if (level >= geometry->hint_levels)
		return 0;
	return divide_up(index, UINT64_C(1) << HINT_SHIFT * (level + 1)) *
	       (level ? geometry->hint_trees : 1) * sizeof(atomic_word);
}

uint64_t array_size_up_to(const struct geometry *geometry, enum array array, uint32_t index)
{
	if (geometry->lacking_arrays >> array & 1)
		return 0;
	if (array > ARRAY_PEERS && array <= ARRAY_HINT_LEAVES)
		return hints_size_up_to(geometry, ARRAY_HINT_LEAVES - array, index);
	switch (array) {
	case ARRAY_RECORDS:
		return round_up(index, RECORDS_A_ROW) * (geometry->max_readers + 1) *
		       geometry->record_size;
	case ARRAY_OBJECTS:
		return geometry->range_bytes;
	case ARRAY_PROTOTYPE:
		return geometry->prototype_size;
	case ARRAY_HEADER:
		return sizeof(struct header);
	case ARRAY_PEERS:
		return 2 * SLOTS * sizeof(atomic_word);
	case ARRAY_TABLE:
		return slabs_for(geometry, index) * sizeof(atomic_word);
	case ARRAY_MAGAZINES:
		return (uint64_t)MIN(index, geometry->magazines) * geometry->magazine_size;
	case ARRAY_DEBUG_RECORDS:
		return geometry->has_debug_records ? index * sizeof(struct debug_record) : 0;
	case ARRAY_TICKETS:
		return index * sizeof(atomic_word) * geometry->max_readers;
	case ARRAY_SAVED_LEASES:
		return index * sizeof(struct saved_lease);
	default:
		return index * sizeof(atomic_word);
	}
}

uint32_t records_to_map(const struct geometry *geometry, uint32_t index)
{
	uint64_t objects = RECORDS_A_ROW;

	while (objects < geometry->limit &&
	       (objects <= index || array_size_up_to(geometry, ARRAY_RECORDS, objects) < MIB))
		objects *= 2;
	return MIN(objects, geometry->limit);
}

/* The arrays that are punched slab by slab, or mapped by themselves, begin on a page. */
static uint64_t array_alignment(enum array array)
{
	if (array == ARRAY_OBJECTS)
		return ALIGN_MAX;
	return array >= ARRAY_HEADER && array < ARRAY_MAGAZINES ? _Alignof(struct header)
								: page_size();
}

static void array_append(struct geometry *geometry, enum array array)
{
	geometry->at[array] = round_up(geometry->size, array_alignment(array));
	geometry->size = geometry->at[array] + array_size(geometry, array);
}

int geometry_compute(struct geometry *geometry, const struct options *options)
{
	*geometry = (struct geometry){
		.object_size = options->object_size,
		.limit = options->limit,
		.max_readers = options->max_readers,
		.red_zone_size = options->red_zone ? RED_ZONE_SIZE : 0,
		.prototype_size = options->prototype_size,
		.has_debug_records = options_debug(options),
		.max_meta_size = options->max_meta_size,
		.record_size = sizeof(struct record) +
			       2 * (sizeof(struct envelope) +
				    round_up(options->max_meta_size, _Alignof(struct envelope))),
		.size = HEADER_AT,
	};
	(options->min_object_size ? shape_classes : shape_one_size)(geometry, options);
	if (!options->min_object_size && geometry->slabs > CACHE_SIZE_MAX / geometry->slab_size)
		return fail(EINVAL,
			    "a limit of %" PRIu64 " objects of %" PRIu64
			    " bytes needs more than the 16 TiB that a cache may span",
			    options->limit, options->object_size);
	shape_hints(geometry);
	shape_magazines(geometry);

	for (int array = ARRAY_HEADER; array < ARRAYS; array++)
		array_append(geometry, array);
	array_append(geometry, ARRAY_PROTOTYPE);
	array_append(geometry, ARRAY_OBJECTS);
	array_append(geometry, ARRAY_RECORDS);
	geometry->size = round_up(geometry->size, page_size());
	return 0;
}

int geometry_set_offsets(struct geometry *geometry, const uint64_t at[ARRAYS], uint64_t size)
{
	for (int array = 0; array < ARRAYS; array++) {
		const uint64_t end = array == ARRAY_RECORDS ? size : at[ARRAY_RECORDS];

		if (!at[array] && array <= LAST_ARRAY_OF_EVERY_CACHE)
			return fail(EPROTO, "it has no array \"%s\"", array_names[array]);
		geometry->lacking_arrays |= !at[array] << array;
		if (at[array] % array_alignment(array) || at[array] > end ||
		    array_size(geometry, array) > end - at[array])
			return fail(EPROTO, "its array \"%s\" does not fit in its file",
				    array_names[array]);
		geometry->at[array] = at[array];
	}
	geometry->size = size;
	return 0;
}

void view_init(struct view *view, const struct geometry *geometry, void *base)
{
	const uint64_t *at = geometry->at;
	char *bytes = base;

	*view = (struct view){
		.geometry = *geometry,
		.header = (void *)(bytes + at[ARRAY_HEADER]),
		.peers = (void *)(bytes + at[ARRAY_PEERS]),
		.deadlines = (atomic_word *)(bytes + at[ARRAY_PEERS]) + SLOTS,
		.table = (void *)(bytes + at[ARRAY_TABLE]),
		.words = (void *)(bytes + at[ARRAY_WORDS]),
		.lengths = (void *)(bytes + at[ARRAY_LENGTHS]),
		.first_seen = (void *)(bytes + at[ARRAY_FIRST_SEEN]),
		.debug_records = (void *)(bytes + at[ARRAY_DEBUG_RECORDS]),
		.tickets = (void *)(bytes + at[ARRAY_TICKETS]),
		.notes = (void *)(bytes + at[ARRAY_NOTES]),
		.saved_leases = (void *)(bytes + at[ARRAY_SAVED_LEASES]),
		.claims = (void *)(bytes + at[ARRAY_CLAIMS]),
		.magazines = bytes + at[ARRAY_MAGAZINES],
		.opened = geometry->limit,
		.claims_opened = claims_max(geometry),
	};
	for (uint32_t level = 0; level < geometry->hint_levels; level++)
		view->hints[level] = (void *)(bytes + at[ARRAY_HINT_LEAVES - level]);
}
