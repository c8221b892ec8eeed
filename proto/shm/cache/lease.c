#include "proto/shm/cache/lease.h"

#include "proto/shm/cache/first_seen.h"
#include "proto/util/array.h"

/* An acquire frees the oldest of this many, so that its cost does not grow with their number. */
#define CANDIDATES_MAX 4096

uint64_t lease_behind(const struct view *view, uint32_t index, uint64_t queued)
{
	const uint64_t lease = atomic_load(&view->saved_leases[index].word);

	return state_of(lease) == LEASED && slot_of(lease) == slot_of(queued) &&
			       generation_of(lease) + 1 == generation_of(queued)
		       ? lease
		       : 0;
}

uint64_t lease_note(const struct view *view, uint32_t index, uint64_t lease)
{
	const struct saved_lease *saved = &view->saved_leases[index];

	return atomic_load(&saved->word) == lease ? word_peek(&saved->note)
						  : word_peek(&view->notes[index]);
}

void lease_restore(const struct view *view, uint32_t index, uint64_t lease, uint64_t note)
{
	const struct saved_lease *saved = &view->saved_leases[index];

	if (atomic_load(&saved->word) == lease)
		atomic_store(&view->lengths[index], word_peek(&saved->length));
	atomic_store(&view->notes[index], note);
}

void lease_acknowledge(const struct view *view, uint32_t index, uint64_t lease, uint32_t tick)
{
	atomic_store(&view->words[index], word_moved(lease, HELD, tag_make(slot_of(lease), tick)));
	if (word_peek(&view->saved_leases[index].word))
		atomic_store(&view->saved_leases[index].word, 0);
}

static int aside_list_add(struct aside_list *list, const struct view *view, uint32_t index,
			  uint64_t word, uint64_t age_ms)
{
	if (ARRAY_GROW(&list->entries, &list->capacity, list->count) < 0)
		return -ENOMEM;
	list->entries[list->count++] =
		(struct aside_entry){ word, age_ms, word_peek(&view->notes[index]) & NOTE_SEQUENCE,
				      index };
	return 0;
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
		const uint32_t end = slab_can_be_read(view, slab) ? slab_stop(view, slab) : 0;

		for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
			const uint64_t word = atomic_load(&view->words[index]);

			if (aside_kind_of(view, index, word) == kind &&
			    queue_number_of(word) == queue_number &&
			    aside_list_add(list, view, index, word, 0) < 0)
				return -ENOMEM;
		}
	}
	aside_list_sort(list);
	return 0;
}

struct failed_count slab_count_failed(const struct view *view, uint32_t slab)
{
	struct failed_count count = { 0 };

	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		count.all += aside_kind_of(view, index, word) == ASIDE_FAILED;
		count.may_give_way += message_may_give_way(view, index, word);
	}
	return count;
}

/* It counts first, so that a death in between leaves the count too high and not a message
 * unreported. */
bool message_give_way(const struct view *view, uint32_t index, uint64_t word)
{
	atomic_fetch_add(&view->header->given_way, 1);
	if (object_free(view, index, word, CAUSE_GAVE_WAY))
		return true;
	atomic_fetch_sub(&view->header->given_way, 1);
	return false;
}

uint32_t slab_has_only_failed(const struct view *view, uint32_t slab, uint64_t *ret_age_ms)
{
	const int64_t now = now_ms();
	uint32_t count = 0;

	*ret_age_ms = UINT64_MAX;
	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);
		uint64_t age_ms;

		if (!word_is_in_use(word))
			continue;
		if (!message_may_give_way(view, index, word))
			return 0;
		age_ms = first_seen_age_ms(view, index, word, now);
		*ret_age_ms = MIN(*ret_age_ms, age_ms);
		count++;
	}
	return count;
}

void slab_give_way(const struct view *view, uint32_t slab)
{
	for (uint32_t index = slab_start(&view->geometry, slab), end = slab_stop(view, slab);
	     index < end; index++) {
		const uint64_t word = atomic_load(&view->words[index]);

		if (message_may_give_way(view, index, word))
			message_give_way(view, index, word);
	}
}

/* Lists the class's messages that may give way. Returns whether any class has one. */
static bool candidates_list(struct aside_list *list, const struct view *view, uint32_t class,
			    uint64_t enough)
{
	const int64_t now = now_ms();
	bool any = false;

	for (uint32_t slab = 0, slab_end = view_slab_end(view);
	     slab < slab_end && list->count < enough; slab++) {
		const uint32_t end = slab_can_be_read(view, slab) ? slab_stop(view, slab) : 0;

		for (uint32_t index = slab_start(&view->geometry, slab); index < end; index++) {
			const uint64_t word = atomic_load(&view->words[index]);

			if (!message_may_give_way(view, index, word))
				continue;
			any = true;
			if (slab_class(view, slab) == class)
				aside_list_add(list, view, index, word,
					       first_seen_age_ms(view, index, word, now));
		}
	}
	aside_list_sort(list);
	return any;
}

/* A message of another class is of use only if its whole slab then becomes free. */
static bool oldest_slab_give_way(const struct view *view, uint32_t spared_class)
{
	uint64_t oldest_ms = 0, age_ms;
	uint32_t oldest = UINT32_MAX;

	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++) {
		if (slab_can_be_read(view, slab) && slab_class(view, slab) != spared_class &&
		    slab_has_only_failed(view, slab, &age_ms) &&
		    (oldest == UINT32_MAX || age_ms > oldest_ms)) {
			oldest = slab;
			oldest_ms = age_ms;
		}
	}
	if (oldest != UINT32_MAX)
		slab_give_way(view, oldest);
	return oldest != UINT32_MAX;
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
	for (; enough && lacking; lacking--) {
		const struct aside_entry *oldest = &list.entries[--list.count];

		message_give_way(view, oldest->index, oldest->word);
	}
	free(list.entries);
	return enough || (any && slabs_can_go && has_classes(&view->geometry) &&
			  oldest_slab_give_way(view, class));
}
