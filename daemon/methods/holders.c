/* ListHolders: who has what, and since when. */
#include "daemon/core/settings.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/text.h"
#include "daemon/queue/queue.h"
#include "proto/shm/cache/first_seen.h"
#include "proto/shm/cache/ticket.h"
#include "proto/shm/queue/broadcast.h"

#define OBJECTS_LISTED 1000

enum relation {
	HOLDS,
	BORROWS,
	HAS_NOT_TAKEN,
	PUBLISHES,
	RELATIONS
};

static const char *const relation_names[] = { "held", "borrowed", "untaken", "published" };

struct finding {
	uint64_t handle, age_ms;
	uint32_t slot;
	enum relation relation;
	uint32_t queue_number; /* or 0 */
	bool is_lease;
	uint64_t sequence; /* of a lease */
};

/*
 * The oldest objects seen so far. The list is sorted and cut only when it reaches twice its size.
 */
struct shortlist {
	size_t count;
	bool was_cut;
	struct finding findings[2 * OBJECTS_LISTED];
};

struct inquiry {
	uint64_t older_than_ms;
	bool list_held;
	struct shortlist taken, waiting; /* apart, so that neither crowds out the other */
	uint64_t found, queued;
	uint32_t slots;
	struct holding {
		uint64_t counts[RELATIONS];
		uint64_t leased; /* of those that it holds */
		uint64_t oldest_ms;
		bool has_any, has_others; /* than leases */
	} by_slot[];
};

/* At least this long. Ticks from before a change of the interval count for nothing. */
static uint64_t held_for_ms(const struct cache *cache, uint64_t word)
{
	const struct counters *counters = cache->ledger.counters;
	const uint64_t ticks = (cache->ledger.header->tick - detail_of(word)) & DETAIL_MASK;

	if (!ticks || !counters->ticked_ms)
		return 0;
	return MIN(ticks - 1, counters->even_ticks) * counters->tick_interval_ms +
	       (now_ms() - counters->ticked_ms);
}

/* A receiver records the time by a coarse clock. Other ages are counted in ticks. */
static uint64_t precision_ms(bool is_lease)
{
	return is_lease ? 3 * FIRST_SEEN_UNIT_MS : settings.reap_interval_ms;
}

static json_t *object_describe(const struct cache *cache, const struct finding *finding)
{
	const uint64_t handle = finding->handle;
	const uint32_t slot = finding->slot;
	const struct queue *queue = queue_by_number(cache, finding->queue_number);
	json_t *object = slot ? process_to_json(&cache->ledger.slots[slot]) : json_object();

	json_object_set_new(object, "handle", id_to_json(handle));
	if (queue)
		json_object_set_new(object, "queue", json_string(queue->name));
	json_object_set_new(object, "state", json_string(relation_names[finding->relation]));
	json_object_set_new(object, "age_ms", count_to_json(finding->age_ms));
	json_object_set_new(object, "precision_ms", count_to_json(precision_ms(finding->is_lease)));
	if (finding->is_lease)
		json_object_set_new(object, "sequence", count_to_json(finding->sequence));
	if (cache->options.track) {
		const struct debug_record *record =
			&cache->view.debug_records[handle_index(handle)];

		json_object_set_new(object, "acquired_by", track_to_json(&record->acquired));
		json_object_set_new(object, "released_by", track_to_json(&record->released));
	}
	return object;
}

static int oldest_first(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return (a->age_ms < b->age_ms) - (a->age_ms > b->age_ms);
}

static void shortlist_cut(struct shortlist *list)
{
	qsort(list->findings, list->count, sizeof(*list->findings), oldest_first);
	list->count = MIN(list->count, OBJECTS_LISTED);
	list->was_cut = true;
}

static void shortlist_add(struct shortlist *list, struct finding finding)
{
	if (list->was_cut && finding.age_ms <= list->findings[OBJECTS_LISTED - 1].age_ms)
		return;
	list->findings[list->count++] = finding;
	if (list->count == ARRAY_SIZE(list->findings))
		shortlist_cut(list);
}

static void shortlist_describe(struct shortlist *list, const struct cache *cache, json_t *objects)
{
	shortlist_cut(list);
	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(objects, object_describe(cache, &list->findings[i]));
}

static enum relation relation_of(uint64_t word, uint64_t claim)
{
	if (state_of(claim) == HELD || state_of(claim) == LEASED)
		return is_shared(word) ? BORROWS : HOLDS;
	return state_of(claim) == PUBLISHED ? PUBLISHES : HAS_NOT_TAKEN;
}

/* `claim` is the object's word or one of its tickets, and `place` is where that is. */
static void inquiry_add(struct call *call, uint32_t place, uint64_t word, uint64_t claim)
{
	const struct cache *cache = call->cache;
	const uint32_t index = place_object(&cache->view, place);
	struct inquiry *inquiry = call->state;
	const struct finding finding = {
		.handle = handle_make(word, index),
		.age_ms = state_of(claim) == HELD ? held_for_ms(cache, claim)
			  : state_of(claim) == LEASED
				  ? first_seen_age_ms(&cache->view, place, claim, now_ms())
				  : first_seen_age_ms(&cache->view, index, word, now_ms()),
		.slot = slot_of(claim) < inquiry->slots ? slot_of(claim) : 0,
		.relation = relation_of(word, claim),
		.queue_number = word_names_a_queue(claim)  ? queue_number_of(claim)
				: word_names_a_queue(word) ? queue_number_of(word)
							   : 0,
		.is_lease = state_of(claim) == LEASED,
		.sequence = state_of(claim) == LEASED
				    ? lease_note(&cache->view, place, claim) & NOTE_SEQUENCE
				    : 0,
	};
	const bool taken = finding.relation == HOLDS || finding.relation == BORROWS;
	struct holding *holding = &inquiry->by_slot[finding.slot];

	if (finding.age_ms < inquiry->older_than_ms)
		return;
	holding->counts[finding.relation]++;
	holding->has_any = true;
	holding->has_others |= !finding.is_lease;
	holding->leased += finding.is_lease;
	holding->oldest_ms = MAX(holding->oldest_ms, finding.age_ms);
	if (taken && !inquiry->list_held)
		return;
	inquiry->found++;
	shortlist_add(taken ? &inquiry->taken : &inquiry->waiting, finding);
}

static bool inquiry_visit_slab(struct walk *walk, uint32_t slab)
{
	struct call *call = call_of_walk(walk);
	struct inquiry *inquiry = call->state;
	const struct view *view = &walk->cache->view;

	for (uint32_t index = slab_start(&view->geometry, slab); index < slab_stop(view, slab);
	     index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if (word_is_queued(word))
			inquiry->queued++;
		else if (word_is_in_use(word) && state_of(word) != SHARED)
			inquiry_add(call, index, word, word);
		for (uint32_t i = 0; i < tickets_in_use(&view->geometry, word); i++) {
			const uint64_t ticket = atomic_load(&tickets_of(view, index)[i]);

			if (word_is_queued(ticket))
				inquiry->queued++;
			else if (ticket_is_taken(ticket, word) &&
				 (state_of(ticket) != LEASED || view_has_records(view, index)))
				inquiry_add(call, ticket_place(view, index, i), word, ticket);
		}
	}
	return true;
}

/* With no record, it is what belongs to nobody: offers to anyone, and persistent publications. */
static json_t *holder_describe(const struct slot_record *record, const struct holding *holding,
			       uint64_t deadline_ms)
{
	json_t *holder =
		record ? process_to_json(record) : json_pack("{ss}", "process", "(anyone)");

	json_object_set_new(holder, "peer", id_to_json(record ? record->peer : UINT64_MAX));
	for (int relation = 0; relation < RELATIONS; relation++)
		json_object_set_new(holder, relation_names[relation],
				    count_to_json(holding->counts[relation]));
	json_object_set_new(holder, "leased", count_to_json(holding->leased));
	json_object_set_new(holder, "oldest_ms", count_to_json(holding->oldest_ms));
	if (deadline_ms)
		json_object_set_new(holder, "deadline_ms",
				    count_to_json(position_back(deadline_ms, now_ms())));
	if (holding->has_any)
		json_object_set_new(holder, "precision_ms",
				    count_to_json(precision_ms(!holding->has_others)));
	return holder;
}

static void inquiry_end(struct walk *walk)
{
	struct call *call = call_of_walk(walk);
	struct inquiry *inquiry = call->state;
	const struct holding *unowned = &inquiry->by_slot[0];
	json_auto_t *holders = json_array(), *objects = json_array();

	for (uint32_t slot = 1; slot < inquiry->slots; slot++) {
		const struct slot_record *record = &walk->cache->ledger.slots[slot];

		if (record->state == SLOT_ALIVE &&
		    inquiry->by_slot[slot].oldest_ms >= inquiry->older_than_ms)
			json_array_append_new(
				holders,
				holder_describe(record, &inquiry->by_slot[slot],
						atomic_load(&walk->cache->view.deadlines[slot])));
	}
	if (unowned->counts[HAS_NOT_TAKEN] || unowned->counts[PUBLISHES])
		json_array_append_new(holders, holder_describe(NULL, unowned, 0));
	shortlist_describe(&inquiry->waiting, walk->cache, objects);
	shortlist_describe(&inquiry->taken, walk->cache, objects);
	call_reply(call, json_pack("{sO sO so so}", "holders", holders, "objects", objects,
				   "queued", count_to_json(inquiry->queued), "omitted",
				   count_to_json(inquiry->found - json_array_size(objects))));
}

int handle_list_holders(struct call *call)
{
	struct inquiry *inquiry;
	int r = call_find_usable_cache(call);

	if (r < 0)
		return r;
	r = call_allocate_state(call, sizeof(*inquiry) + call->cache->ledger.header->slot_end *
								 sizeof(struct holding));
	if (r < 0)
		return r;
	inquiry = call->state;
	inquiry->slots = call->cache->ledger.header->slot_end;
	inquiry->older_than_ms = field_integer(call->parameters, "older_than_ms");
	inquiry->list_held = inquiry->older_than_ms || call->cache->options.track;
	walk_start(&call->walk, call->cache, TASK_ORDINARY, inquiry_visit_slab, inquiry_end);
	return 0;
}
