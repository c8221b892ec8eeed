#include "proto/shm/cache/lease.h"

#include <string.h>

#include "proto/shm/cache/first_seen.h"
#include "proto/util/array.h"

/*
 * An acquire frees the oldest of this many, so that its cost does not grow with their number. It
 * starts at the slab of the last one that was freed, and so goes round the cache as that was
 * filled.
 */
#define CANDIDATES_MAX 1024

uint64_t lease_behind(const struct view *view, uint32_t place, uint64_t queued)
{
	const uint64_t lease = atomic_load(&saved_at(view, place)->word);

	return state_of(lease) == LEASED && slot_of(lease) == slot_of(queued) &&
			       generation_of(lease) + 1 == generation_of(queued)
		       ? lease
		       : 0;
}

uint64_t lease_note(const struct view *view, uint32_t place, uint64_t lease)
{
	const struct saved_lease *saved = saved_at(view, place);

	return atomic_load(&saved->word) == lease ? word_peek(&saved->note)
						  : word_peek(note_at(view, place));
}

uint64_t lease_length(const struct view *view, uint32_t place, uint64_t lease)
{
	const struct saved_lease *saved = saved_at(view, place);

	return word_peek(atomic_load(&saved->word) == lease ? &saved->length
							    : length_at(view, place));
}

void lease_restore(const struct view *view, uint32_t place, uint64_t lease, uint64_t note)
{
	atomic_store(length_at(view, place), lease_length(view, place, lease));
	atomic_store(note_at(view, place), note);
}

void lease_acknowledge(const struct view *view, uint32_t place, uint64_t lease, uint32_t tick)
{
	atomic_store(word_at(view, place), word_moved(lease, HELD, tag_make(slot_of(lease), tick)));
	if (word_peek(&saved_at(view, place)->word))
		atomic_store(&saved_at(view, place)->word, 0);
}

static int aside_list_add(struct aside_list *list, struct aside_entry entry)
{
	if (ARRAY_GROW(&list->entries, &list->capacity, list->count) < 0)
		return -ENOMEM;
	list->entries[list->count++] = entry;
	return 0;
}

static struct aside_entry aside_entry_of(const struct view *view, uint32_t place, uint64_t word,
					 uint64_t age_ms)
{
	return (struct aside_entry){ word, age_ms, word_peek(note_at(view, place)) & NOTE_SEQUENCE,
				     place };
}

static int oldest_last(const void *left, const void *right)
{
	const struct aside_entry *a = left, *b = right;

	if (a->age_ms != b->age_ms)
		return a->age_ms < b->age_ms ? -1 : 1;
	return (a->sequence < b->sequence) - (a->sequence > b->sequence);
}

static void aside_list_sort(struct aside_list *list)
{
	if (list->count)
		qsort(list->entries, list->count, sizeof(*list->entries), oldest_last);
}

int aside_list_queue(struct aside_list *list, const struct view *view, uint32_t queue_number,
		     enum aside_kind kind)
{
	list->count = 0;
	for (uint32_t slab = 0, slab_end = view_slab_end(view); slab < slab_end; slab++) {
		if (!slab_can_be_read(view, slab))
			continue;
		for_each_message(scan, view, slab)
			if (queue_number_of(scan.word) == queue_number &&
			    aside_kind_of(view, scan.place, scan.word) == kind &&
			    aside_list_add(list, aside_entry_of(view, scan.place, scan.word, 0)) <
				    0)
				return -ENOMEM;
	}
	aside_list_sort(list);
	return 0;
}

/* What keeps an object in use. */
struct keepers {
	uint32_t failed, may_give_way, others;
	struct aside_entry latest; /* of the failed messages */
};

static void keepers_add(struct keepers *keepers, const struct view *view, uint32_t place,
			uint64_t word, int64_t now)
{
	uint64_t age_ms;

	if (aside_kind_of(view, place, word) != ASIDE_FAILED) {
		keepers->others++;
		return;
	}
	age_ms = first_seen_age_ms(view, place, word, now);
	if (!keepers->failed++ || age_ms < keepers->latest.age_ms)
		keepers->latest = aside_entry_of(view, place, word, age_ms);
	keepers->may_give_way += message_may_give_way(view, place, word);
}

static ALWAYS_INLINE struct keepers keepers_of(const struct view *view, uint32_t index, int64_t now)
{
	const uint64_t word = atomic_load(&view->words[index]);
	struct keepers keepers = { 0 };

	if (state_of(word) == QUEUED) {
		keepers_add(&keepers, view, index, word, now);
	} else if (is_shared(word) && atomic_load(&view->header->has_clones) &&
		   view_has_records(view, index)) {
		keepers.others = state_of(word) == PUBLISHED;
		for (uint32_t i = 0; i < tickets_in_use(&view->geometry, word); i++) {
			const uint64_t ticket = atomic_load(&tickets_of(view, index)[i]);

			if (ticket_is_taken(ticket, word))
				keepers_add(&keepers, view, ticket_place(view, index, i), ticket,
					    now);
		}
	} else {
		keepers.others = word_is_in_use(word);
	}
	return keepers;
}

static bool all_may_give_way(const struct keepers *keepers)
{
	return keepers->failed && keepers->may_give_way == keepers->failed && !keepers->others;
}

struct failed_count slab_count_failed(const struct view *view, uint32_t slab)
{
	struct failed_count count = { 0 };

	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const struct keepers keepers = keepers_of(view, index, 0);

		count.all += keepers.failed && !keepers.others;
		count.may_give_way += all_may_give_way(&keepers);
	}
	return count;
}

uint32_t slab_has_only_failed(const struct view *view, uint32_t slab, uint64_t *ret_age_ms)
{
	const int64_t now = now_ms();
	uint32_t count = 0;

	*ret_age_ms = UINT64_MAX;
	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const struct keepers keepers = keepers_of(view, index, now);

		if (!keepers.failed && !keepers.others)
			continue;
		if (!all_may_give_way(&keepers))
			return 0;
		*ret_age_ms = MIN(*ret_age_ms, keepers.latest.age_ms);
		count++;
	}
	return count;
}

/* It counts first, so that a death in between leaves the count too high and not a message
 * unreported. */
static void object_give_way(const struct view *view, uint32_t index)
{
	const struct keepers keepers = keepers_of(view, index, 0);
	struct message_scan scan = { .next_index = index, .end = index + 1 };

	while (all_may_give_way(&keepers) && message_scan_next(view, &scan)) {
		if (!message_may_give_way(view, scan.place, scan.word))
			continue;
		atomic_fetch_add(&view->header->given_way, 1);
		if (!message_free(view, scan.place, scan.word, CAUSE_GAVE_WAY))
			atomic_fetch_sub(&view->header->given_way, 1);
	}
}

void slab_give_way(const struct view *view, uint32_t slab)
{
	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++)
		object_give_way(view, index);
}

/* Lists a message for each object of the class that may give way. Returns whether any message may.
 */
static bool candidates_list(struct aside_list *list, const struct view *view, uint32_t class,
			    uint64_t enough)
{
	const int64_t now = now_ms();
	const uint32_t slabs = view_slab_end(view), first = atomic_load(&view->header->gave_way_at);
	bool any = false;

	for (uint32_t tried = 0, first_found = 0;
	     tried < slabs && list->count < enough + first_found; tried++) {
		const uint32_t slab = (first + (uint64_t)tried) % slabs;
		const uint32_t end = slab_can_be_read(view, slab) ? slab_stop(view, slab) : 0;

		for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
			const struct keepers keepers = keepers_of(view, index, now);

			any |= keepers.may_give_way != 0;
			if (all_may_give_way(&keepers) && slab_class(view, slab) == class)
				aside_list_add(list, keepers.latest);
		}
		first_found = tried ? first_found : list->count;
	}
	aside_list_sort(list);
	return any;
}

/* Messages of other classes are of use only if whole slabs then become free, and enough of them. */
static bool oldest_slab_give_way(const struct view *view, uint32_t class, uint64_t lacking)
{
	const struct size_class wanted = size_class_of(&view->geometry, class);
	uint64_t oldest_ms = 0, age_ms,
		 staying = divide_up(lacking, wanted.objects) * wanted.slab_size;
	uint32_t oldest = UINT32_MAX;

	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++) {
		if (!slab_can_be_read(view, slab) || !slab_is_in_use(view, slab))
			continue;
		if (slab_class(view, slab) == class || !slab_has_only_failed(view, slab, &age_ms)) {
			staying += size_class_of(&view->geometry, slab_class(view, slab)).slab_size;
		} else if (oldest == UINT32_MAX || age_ms > oldest_ms) {
			oldest = slab;
			oldest_ms = age_ms;
		}
	}
	if (oldest == UINT32_MAX || staying > view->geometry.room_bytes)
		return false;
	slab_give_way(view, oldest);
	return true;
}

bool failed_give_way(const struct view *view, uint32_t class, uint64_t lacking, bool slabs_can_go)
{
	const uint64_t added = atomic_load(&view->header->failed.added);
	struct aside_list list = { 0 };
	bool any, enough;

	if (!backlog_is_pending(&view->header->failed))
		return false;
	any = candidates_list(&list, view, class, MAX(lacking, CANDIDATES_MAX));
	if (!any)
		backlog_clear(&view->header->failed, added);
	enough = list.count >= lacking;
	for (uint64_t freed = 0; enough && freed < lacking && list.count; freed++) {
		const uint32_t index = place_object(view, list.entries[--list.count].place);

		object_give_way(view, index);
		atomic_store(&view->header->gave_way_at, index >> view->geometry.slab_shift);
	}
	free(list.entries);
	return enough || (any && slabs_can_go && has_classes(&view->geometry) &&
			  oldest_slab_give_way(view, class, lacking - list.count));
}

void envelope_copy(const struct view *view, uint32_t to, uint32_t from, uint64_t length)
{
	memcpy(envelope_at(view, to, length), envelope_at(view, from, length),
	       sizeof(struct envelope) + view->geometry.max_meta_size);
}

void lease_copy_to_ticket(const struct view *view, uint32_t index, uint64_t lease)
{
	const uint64_t ticket = first_ticket_handle(view, handle_make(lease, index));
	const uint64_t length = lease_length(view, index, lease);
	const uint32_t place = handle_index(ticket);

	atomic_store(note_at(view, place), lease_note(view, index, lease));
	atomic_store(length_at(view, place), length);
	first_seen_store(view, place, ticket,
			 (int64_t)(uint32_t)word_peek(first_seen_at(view, index)) *
				 FIRST_SEEN_UNIT_MS);
	if (length & LENGTH_HAS_ENVELOPE)
		envelope_copy(view, place, index, length);
	borrow_set_envelope(view, ticket, length);
}

void lease_copy_to_object(const struct view *view, uint32_t from, uint64_t held)
{
	const uint64_t lease = word_peek(&view->words[from]);
	const uint64_t length = lease_length(view, from, lease);
	const uint32_t to = handle_index(held);

	atomic_store(note_at(view, to), lease_note(view, from, lease));
	atomic_store(length_at(view, to), length);
	if (length & LENGTH_HAS_ENVELOPE)
		envelope_copy(view, to, from, length);
	first_seen_store(view, to, held, now_ms());
	atomic_store(&view->words[to], word_moved(held, LEASED, tag_of(lease)));
}
