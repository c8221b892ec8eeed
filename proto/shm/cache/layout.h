/*
 * A cache's shared memory is one sparse file of arrays:
 *
 *	header | peers | hints | table | claims | magazines | words | lengths | ... | prototype |
 *objects | records
 *
 * The daemon chooses where each array lies, records that in the ledger, and tells every client. So
 * a library ignores an array that it does not know. The file holds indices, never pointers, and
 * every attached process can write all of it. Each side therefore keeps the geometry in private,
 * and checks what it reads against that.
 */
#pragma once

#include "proto/options/options.h"
#include "proto/shm/bell.h"
#include "proto/shm/cache/classes.h"
#include "proto/shm/cache/debug.h"
#include "proto/shm/cache/word.h"

/*
 * The version of everything in proto/shm, of the ledger, and of slabd-inline.h. A library attaches
 * only to a daemon of its own format, and daemon/migrate converts the caches of earlier ones.
 */
#define FORMAT 3

#define CACHE_LINE 64
#define HINT_LEVELS_MAX 7
/* A word of the tree of hints has a bit for each of 32 objects, or of 32 words below it. */
#define HINT_SHIFT 5
#define NO_GROW_MARK UINT32_MAX
#define PAGE_CLAIMS 16
/* Larger objects are in no magazine. To fill one takes far longer than to find it. */
#define KEPT_SIZE_MAX (64 * KIB)
/* The claims have room for every magazine, and for at least this many reserves besides. */
#define RESERVES_MIN 2048

/* Whether any messages of some kind may be set aside: they may if these differ. See lease.h. */
struct backlog {
	atomic_word added, cleared;
};

/* One thread's free objects of one class, where others can find them. See magazine.h. */
struct magazine {
	atomic_word gate;
	_Atomic uint32_t count;
	atomic_word handles[];
};

/* What a lease was, while its holder hands it on. */
struct saved_lease {
	atomic_word word, note, length;
	atomic_word
		unreported_holder; /* of a message that has failed, until the daemon has said so */
};

struct envelope {
	uint64_t reply_to;
	uint32_t meta_size;
	_Alignas(16) char meta[];
};

/* Two envelopes follow it. The fields are used only by tickets, since objects have arrays of them.
 */
struct record {
	_Alignas(16) atomic_word length;
	atomic_word note, first_seen;
	atomic_word borrowed_envelope; /* see envelope_bits() */
	struct saved_lease saved;
};

/* The records of this many objects lie side by side, and then those of their first tickets, and so
 * on. */
#define RECORDS_A_ROW 64

/* In `peers`, from a client's clean close until the daemon has seen it. No peer has slot 0. */
#define PEER_CLOSED (UINT64_C(1) << 63)

/* See shortage.h. Races over these can only make a turn longer or shorter. */
struct turn {
	_Atomic uint32_t class_plus_one; /* 0 if it is nobody's */
	_Atomic uint32_t releases_seen;
	_Atomic int64_t waiting_since_ms, ends_ms, released_ms, rests_until_ms;
};

/* A destroyed cache keeps the page that has all up to `turn`. */
struct header {
	/* Fast paths read these, and they are seldom written. */
	_Atomic uint32_t tick; /* DETAIL_BITS wide */
	_Atomic uint32_t destroyed;
	_Atomic uint32_t slab_end;   /* no slab from here on is present */
	_Atomic uint32_t closings;   /* odd while a live slab may have ABSENT words */
	_Atomic uint32_t claim_end;  /* no claim from here on was ever made */
	_Atomic uint32_t openers;    /* the daemons that have opened the cache so far */
	_Atomic uint32_t has_clones; /* an object has been cloned, or a borrow sent; see ticket.h */

	/* Clients write these on their slow paths, for the daemon's policy and for people. */
	APART _Atomic int64_t active_ms; /* the time of the last refill */
	atomic_word refills, scans, failed_acquires;
	_Atomic uint32_t met_limit;

	/* See shortage.h. */
	struct bell released_bell;
	_Atomic uint32_t releases; /* of those that somebody was waiting for */
	struct turn turn;

	/* See client/lib/alloc/refill.c. */
	atomic_word page_claims[PAGE_CLAIMS];

	/* See magazine.h. The first counts the openings of all classes. */
	_Atomic uint32_t last_opening, openings[CLASSES_MAX];
	/* The slots that cannot make a barrier, or must not. Slot 0 stands for the daemon. */
	atomic_word fencing_slots[SLOTS / 64];

	/* By class: the objects of its live slabs, and the index below which those are never
	 * reaped. */
	_Atomic uint32_t live_objects[CLASSES_MAX], reserves[CLASSES_MAX];
	/* By class, for objects that are in no magazine: the index of the last to be freed. */
	_Atomic uint32_t warmest[CLASSES_MAX];
	/* By class: a refill from this index on asks for growth. */
	_Atomic uint32_t grow_marks[CLASSES_MAX];
	/* By class: the errno, if growth failed the last time that it was needed. */
	_Atomic uint32_t growth_refused[CLASSES_MAX];
	_Atomic int64_t refused_ms; /* when that last was, for any class */
	/* By class: one more than the highest index that a refill has begun at in this tick. */
	_Atomic uint32_t reached[CLASSES_MAX];

	struct backlog failed; /* those that may give way, of all queues */
	atomic_word given_way;
	_Atomic uint32_t gave_way_at;	/* the slab of the last that did */
	_Atomic uint32_t has_droppable; /* a broadcast may keep messages only for those who drop */

	/* The slots whose attachments may have given their pages to a device; see view_is_pinned().
	 */
	atomic_word pinning_slots[SLOTS / 64];
	_Atomic uint32_t punching; /* a worker of the daemon may be punching just now */

	atomic_word misuse_count;
	struct misuse misuses[MISUSES_KEPT]; /* the latest */
};

/* A ledger stores the offsets in this order, so add a new array at the end. */
enum array {
	ARRAY_RECORDS, /* it comes last in the file, and is mapped apart; see message.h */
	ARRAY_OBJECTS,
	ARRAY_PROTOTYPE, /* the daemon maps only what lies before this */
	ARRAY_HEADER,
	ARRAY_PEERS,
	/* The levels of the tree of hints. The small ones come first, so that they share a page. */
	ARRAY_HINT_LEAVES = ARRAY_PEERS + HINT_LEVELS_MAX,
	ARRAY_TABLE,
	/* These two are used as far as there are claims; see claims.h. */
	ARRAY_CLAIMS,
	ARRAY_MAGAZINES,
	/* These have an entry for each object. Only the words are touched by every object. */
	ARRAY_WORDS,
	ARRAY_LENGTHS,
	ARRAY_FIRST_SEEN,
	ARRAY_DEBUG_RECORDS,
	ARRAY_TICKETS,
	ARRAY_NOTES,
	ARRAY_SAVED_LEASES,
	ARRAYS,
};

/* An array that is added after this one is lacking in older caches, where its offset is 0. */
#define LAST_ARRAY_OF_EVERY_CACHE ARRAY_SAVED_LEASES

/* As in the reply to Attach. */
extern const char *const array_names[ARRAYS];

#define for_each_object_array(array) for (int array = ARRAY_WORDS; (array) < ARRAYS; (array)++)

struct geometry {
	/* These four are of the largest class. */
	uint64_t object_size;
	uint64_t stride;   /* between the objects of a slab */
	uint64_t slab_gap; /* unused bytes that end a slab on a page boundary */
	uint64_t slab_size;

	uint32_t slab_shift; /* each slab has 2^slab_shift indices, whether or not it fills them */
	uint32_t limit;	     /* of indices */
	uint32_t slabs;
	uint32_t max_readers;

	uint32_t classes;
	uint32_t first_rank, unit_shift; /* see classes.h */
	uint32_t red_zone_size;
	uint64_t limit_bytes; /* 0 if the limit is a number of objects of one size */
	uint64_t room_bytes;  /* what the live slabs may take together */
	uint64_t range_bytes; /* the size of ARRAY_OBJECTS, in which they lie */
	uint64_t prototype_size;
	bool has_debug_records;
	uint32_t max_meta_size, record_size;

	uint32_t magazines, magazine_size;
	uint32_t hint_trees; /* see hints.h */
	uint32_t hint_levels;
	uint64_t hint_words[HINT_LEVELS_MAX]; /* leaves first; above them, for each tree */

	uint64_t at[ARRAYS];
	uint32_t lacking_arrays; /* as bits */
	uint64_t size;		 /* of the file */
};

/* One process's pointers into the file. */
struct view {
	struct header *header;
	atomic_word *words;
	/* By slab; see classes.h. The daemon's view has the copy that is in the ledger. */
	atomic_word *table;
	struct geometry geometry;
	atomic_word *lengths;	 /* written by a sender before it hands the object on */
	atomic_word *first_seen; /* see first_seen.h */
	atomic_word *notes;	 /* this and the next are for messages; see lease.h */
	struct saved_lease *saved_leases;
	atomic_word *tickets;
	struct debug_record *debug_records;
	atomic_word *peers;	/* by slot: the ID of the living peer, PEER_CLOSED or 0 */
	atomic_word *deadlines; /* by slot: the time at which the kernel will kill it, or 0 */
	atomic_word *hints[HINT_LEVELS_MAX];
	atomic_word *claims;
	char *magazines;

	/*
	 * A client can touch only what belongs to the objects below `opened`, until `open_to` has
	 * opened more (see client/lib/attach/pages.h). In the daemon, `opened` is the limit.
	 */
	_Atomic uint32_t opened;
	bool (*open_to)(const struct view *view, uint32_t index);
	/* Likewise, the records of the objects below `recorded` are mapped. They may move as more
	 * are. */
	_Atomic(char *) records;
	_Atomic uint32_t recorded;
	bool (*map_records)(const struct view *view, uint32_t index);
	/* And so many claims, with their magazines, can be touched. */
	_Atomic uint32_t claims_opened;
	bool (*open_claims)(const struct view *view, uint32_t count);

	/* Makes the descriptors of slabd_cache_fd() readable. Returns whether it could. */
	bool (*wake_pollers)(const struct view *view);
};

/* Shapes the slabs and lays out a new file. The options must have passed options_complete(). */
int geometry_compute(struct geometry *geometry, const struct options *options);
/* Replaces the layout with that of a file that exists. -EPROTO if an array does not fit in it. */
int geometry_set_offsets(struct geometry *geometry, const uint64_t at[ARRAYS], uint64_t size);
/* How much of an array, from its start, belongs to the objects below an index, or to so many
 * claims. */
uint64_t array_size_up_to(const struct geometry *geometry, enum array array, uint32_t index);
struct size_class size_class_of(const struct geometry *geometry, uint32_t class);
void view_init(struct view *view, const struct geometry *geometry, void *base);

/* How many objects of a class a magazine holds. It is 0 for those that are too large. */
uint32_t magazine_capacity(const struct geometry *geometry, const struct size_class *class);

static inline bool array_follows_claims(enum array array)
{
	return array == ARRAY_CLAIMS || array == ARRAY_MAGAZINES;
}

static inline uint32_t claims_max(const struct geometry *geometry)
{
	return geometry->magazines + RESERVES_MIN;
}

static inline uint64_t array_size(const struct geometry *geometry, enum array array)
{
	return array_size_up_to(geometry, array,
				array_follows_claims(array) ? claims_max(geometry)
							    : geometry->limit);
}

/* How many objects' records to map, for one that has this index. It doubles, from about a megabyte.
 */
uint32_t records_to_map(const struct geometry *geometry, uint32_t index);

/* The first index of a slab; for the slab after the last, the limit. */
static inline uint32_t slab_start(const struct geometry *geometry, uint32_t slab)
{
	return MIN((uint64_t)slab << geometry->slab_shift, geometry->limit);
}

static inline uint32_t slabs_for(const struct geometry *geometry, uint64_t indices)
{
	return divide_up(indices, UINT64_C(1) << geometry->slab_shift);
}

/* A class's shape in this slab. The limit may cut the last slab short. */
struct size_class slab_shape(const struct geometry *geometry, uint32_t class, uint32_t slab);

/* Whether the cache was given a range of sizes, and so has a limit in bytes. */
static inline bool has_classes(const struct geometry *geometry)
{
	return geometry->limit_bytes;
}

/*
 * In a cache of one size, slabs are all alike, so the lowest gap for a slab is always where its
 * number says. Fast paths use this in place of the table.
 */
static inline uint64_t object_offset(const struct geometry *geometry, uint32_t index)
{
	return index * geometry->stride + (index >> geometry->slab_shift) * geometry->slab_gap;
}

/* The size is from 1 to object_size. */
static inline uint32_t class_for_size(const struct geometry *geometry, uint64_t size)
{
	const uint32_t rank = class_rank(((size - 1) >> geometry->unit_shift) + 1);

	return rank - MIN(rank, geometry->first_rank);
}

static inline uint32_t slab_class(const struct view *view, uint32_t slab)
{
	const uint32_t class = entry_class(word_peek(&view->table[slab]));

	return class < view->geometry.classes ? class : 0;
}

static inline uint32_t class_of_object(const struct view *view, uint32_t index)
{
	return slab_class(view, index >> view->geometry.slab_shift);
}

/* The index after a slab's last object. An absent slab has none. */
static inline uint32_t slab_stop(const struct view *view, uint32_t slab)
{
	const uint32_t objects = entry_objects(word_peek(&view->table[slab]));

	return MIN(slab_start(&view->geometry, slab + 1),
		   (uint64_t)slab_start(&view->geometry, slab) + objects);
}

static inline uint32_t view_slab_end(const struct view *view)
{
	uint32_t end = atomic_load(&view->header->slab_end);

	return MIN(end, view->geometry.slabs);
}

/* To read the words of an absent slab would allocate their page. */
static inline bool slab_is_present(const struct view *view, uint32_t slab)
{
	return atomic_load_explicit(&view->table[slab], memory_order_acquire);
}

/* Whether this process can touch what belongs to that object, present or not. */
static inline bool view_opens_to(const struct view *view, uint64_t index)
{
	return likely(index < atomic_load_explicit(&view->opened, memory_order_acquire)) ||
	       (index < view->geometry.limit && view->open_to(view, index));
}

/* Whether the handle names an object whose word can be read without allocating it. */
static inline bool handle_is_present(const struct view *view, uint64_t handle)
{
	const uint32_t index = handle_index(handle);

	return view_opens_to(view, index) &&
	       slab_is_present(view, index >> view->geometry.slab_shift);
}

static inline bool slab_can_be_read(const struct view *view, uint32_t slab)
{
	return handle_is_present(view, handle_make(0, slab_start(&view->geometry, slab)));
}

static inline bool slots_have_any(const atomic_word *slots)
{
	uint64_t any = 0;

	for (size_t i = 0; i < SLOTS / 64; i++)
		any |= atomic_load(&slots[i]);
	return any;
}

/*
 * Whether a device may have pinned the cache's pages, which would go stale if they were punched. A
 * worker sets `punching` and then looks here. A client sets its bit and then waits for
 * `punching` to be 0. So no punch follows a pin.
 */
static inline bool view_is_pinned(const struct view *view)
{
	return slots_have_any(view->header->pinning_slots);
}
