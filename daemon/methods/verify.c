/* Verify: what must hold of even a busy cache's words, and the misuses that clients found. */
#include "daemon/methods/methods.h"
#include "daemon/methods/text.h"
#include "daemon/queue/queue.h"
#include "proto/shm/cache/ticket.h"

#define PROBLEMS_LISTED 100

static const char *owner_check(const struct cache *cache, uint64_t word)
{
	const bool unused = cache->ledger.slots[slot_of(word)].state == SLOT_UNUSED;

	return state_of(word) == HELD && unused ? "held by a peer that does not exist" : NULL;
}

static const char *queue_word_check(const struct cache *cache, uint64_t word)
{
	const struct queue *queue = queue_by_number(cache, queue_number_of(word));

	/* A destroyed queue's words stay until the end of the next sweep, or of their lease. */
	if (!queue)
		return cache->ledger.queues[queue_number_of(word)].state == QUEUE_UNUSED
			       ? "in no known state, or in a queue that does not exist"
			       : NULL;
	if ((state_of(word) == PUBLISHED) != queue->view.options.broadcast ||
	    (state_of(word) == LEASED && !deliveries_of(word)))
		return "in a state that its queue does not allow";
	if ((slot_of(word) || state_of(word) == LEASED) &&
	    cache->ledger.slots[slot_of(word)].state == SLOT_UNUSED)
		return "queued or leased by a peer that does not exist";
	return NULL;
}

/* `head` is read on both sides of the end, since all three only rise. */
static bool queue_positions_are_sound(const struct queue_view *view)
{
	const uint64_t head = queue_head(view), end = queue_end(view);

	return head <= end && end <= queue_head(view) + view->cell_mask + 1;
}

static const char *object_check(const struct cache *cache, uint32_t index, uint64_t word)
{
	const struct view *view = &cache->view;
	const char *problem =
		word_names_a_queue(word) ? queue_word_check(cache, word) : owner_check(cache, word);

	if (state_of(word) == ABSENT && !cache->running_work)
		return "missing from a live slab";
	for (uint32_t i = 0; !problem && i < tickets_in_use(&view->geometry, word); i++) {
		const uint64_t ticket = atomic_load(&tickets_of(view, index)[i]);

		if (word_names_a_queue(ticket))
			problem = queue_word_check(cache, ticket);
		else if (state_of(ticket) > OFFERED)
			problem = "ticket in no known state";
		else if (ticket_is_taken(ticket, word))
			problem = owner_check(cache, ticket);
	}
	return problem;
}

static json_t *problem_add(json_t *problems, const char *kind, uint64_t handle)
{
	json_t *problem = json_pack("{ss so}", "kind", kind, "handle", id_to_json(handle));

	return json_array_append_new(problems, problem) == 0 ? problem : NULL;
}

static bool verify_slab(struct walk *walk, uint32_t slab)
{
	json_t *problems = call_of_walk(walk)->state;
	const struct view *view = &walk->cache->view;

	for (uint32_t index = slab_start(&view->geometry, slab); index < slab_stop(view, slab);
	     index++) {
		const uint64_t word = atomic_load(&view->words[index]);
		const char *kind = walk->cache->shared_table[slab] == view->table[slab]
					   ? object_check(walk->cache, index, word)
					   : "in a live slab that the table has wrong";

		if (kind)
			problem_add(problems, kind, handle_make(word, index));
		if (json_array_size(problems) >= PROBLEMS_LISTED)
			return false;
	}
	return true;
}

static void verify_end(struct walk *walk)
{
	struct call *call = call_of_walk(walk);
	struct header *header = walk->cache->view.header;
	const struct options *options = &walk->cache->options;

	for (uint32_t number = 1; number < walk->cache->queues_size; number++) {
		const struct queue *queue = queue_by_number(walk->cache, number);

		if (queue && !queue_positions_are_sound(&queue->view))
			json_object_set_new(
				problem_add(call->state, "its head and tail are out of step", 0),
				"queue", json_string(queue->name));
	}
	for (struct misuse *misuse = header->misuses; misuse < header->misuses + MISUSES_KEPT;
	     misuse++) {
		const uint32_t kind = misuse->kind;
		json_t *problem =
			kind ? problem_add(call->state, misuse_name(kind), misuse->handle) : NULL;

		json_object_set_new(problem, "offset", count_to_json(misuse->offset));
		json_object_set_new(problem, "suspect", track_to_json(&misuse->suspect));
		json_object_set_new(problem, "age_ms",
				    count_to_json((uint64_t)now_ms() - (uint64_t)misuse->found_ms));
		if (field_is_true(call->parameters, "clear"))
			misuse->kind = MISUSE_NONE;
	}
	call_reply(call, json_pack("{sO so sb}", "problems", call->state, "misuses",
				   count_to_json(header->misuse_count), "checks_bytes",
				   options->poison || options->red_zone));
}

static void problems_free(void *problems)
{
	json_decref(problems);
}

int handle_verify(struct call *call)
{
	int r = call_find_usable_cache(call);

	if (r < 0)
		return r;
	call->state = json_array();
	call->free_state = problems_free;
	walk_start(&call->walk, call->cache, TASK_ORDINARY, verify_slab, verify_end);
	return 0;
}
