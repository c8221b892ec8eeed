/* Poison, red zones and tracking. A cache without them never comes here. */
#include "client/lib/debug/debug.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "client/lib/attach/attachment.h"
#include "client/lib/attach/locate.h"
#include "client/lib/debug/checker.h"
#include "proto/util/error.h"

#define POISON 0x6b
#define RED_ZONE 0xbb

static struct debug_record *record_of(slabd_cache *cache, slabd_handle handle)
{
	return &cache->view.debug_records[handle_index(handle)];
}

/* The bytes that one kind of misuse would change, and what they should be. */
struct zone {
	unsigned char *object;
	uint64_t from, to;
	int value;
};

static struct zone zone_of(slabd_cache *cache, slabd_handle handle, enum misuse_kind kind)
{
	const uint64_t slack = record_of(cache, handle)->slack;
	struct location location;

	if (!object_locate(cache, handle_index(handle), &location))
		return (struct zone){ 0 };
	if (kind == MISUSE_WRITE_AFTER_RELEASE)
		return (struct zone){ (unsigned char *)location.data, 0, location.class->size,
				      POISON };
	return (struct zone){ (unsigned char *)location.data,
			      location.class->size - MIN(slack, location.class->size),
			      location.class->stride, RED_ZONE };
}

/* Returns whether it could, which a read-only attachment cannot. */
static bool zone_fill(slabd_cache *cache, slabd_handle handle, enum misuse_kind kind)
{
	const struct zone zone = zone_of(cache, handle, kind);

	if (cache->read_only || !zone.object)
		return false;
	checker_look_away(true);
	if (cache->checked)
		checker_fill_unseen(zone.object + zone.from, zone.value, zone.to - zone.from);
	else
		memset(zone.object + zone.from, zone.value, zone.to - zone.from);
	checker_look_away(false);
	return true;
}

/* Returns `to` if all is as it should be. */
static UNSEEN_BY_ASAN uint64_t zone_first_change(const struct zone *zone)
{
	uint64_t offset = zone->from;

	checker_look_away(true);
	while (offset < zone->to && zone->object[offset] == zone->value)
		offset++;
	checker_look_away(false);
	return offset;
}

static void track_record(slabd_cache *cache, struct track *ret, const void *caller)
{
	struct track track = { .pid = getpid() };
	const struct link_map *module;
	/* A return address may be on the line after the call. */
	const char *call = (const char *)caller - 1;
	Dl_info info;

	prctl(PR_GET_NAME, track.process);
	if (cache->options.track && dladdr1(call, &info, (void **)&module, RTLD_DL_LINKMAP))
		snprintf(track.site, sizeof(track.site), "%.44s+%#tx", basename(info.dli_fname),
			 (ptrdiff_t)((uintptr_t)call - module->l_addr));
	else if (cache->options.track)
		snprintf(track.site, sizeof(track.site), "%p", call);
	*ret = track;
}

static void record_misuse(slabd_cache *cache, const struct misuse *found)
{
	struct header *header = cache->view.header;
	const uint32_t generation = generation_of(found->handle);
	struct misuse *entry;

	if (atomic_exchange(
		    &record_of(cache, found->handle)->reported[found->kind == MISUSE_OVERRUN],
		    generation) == generation)
		return;
	entry = &header->misuses[atomic_fetch_add(&header->misuse_count, 1) % MISUSES_KEPT];
	entry->kind = MISUSE_NONE;
	entry->handle = found->handle;
	entry->offset = found->offset;
	entry->found_ms = now_ms();
	entry->suspect = found->suspect;
	entry->kind = found->kind;
}

static int misuse_report(slabd_cache *cache, const struct misuse *found)
{
	const struct track *suspect = &found->suspect;

	record_misuse(cache, found);
	return fail(EUCLEAN,
		    "cache \"%s\", object %016" PRIx64 ": %s at offset %" PRIu64
		    "; %s by process %d (%.*s)%s%.*s",
		    cache->name, found->handle, misuse_name(found->kind), found->offset,
		    misuse_suspect(found->kind), suspect->pid, PROCESS_NAME_SIZE, suspect->process,
		    *suspect->site ? " at " : "", CALL_SITE_SIZE, suspect->site);
}

/* Returns whether the bytes that this kind of misuse would change have changed. */
static bool find_misuse(slabd_cache *cache, slabd_handle handle, enum misuse_kind kind,
			struct misuse *ret)
{
	const struct debug_record *record = record_of(cache, handle);
	const struct zone zone = zone_of(cache, handle, kind);

	*ret = (struct misuse){ kind, handle, zone_first_change(&zone),
				.suspect = kind == MISUSE_OVERRUN ? record->acquired
								  : record->released };
	return ret->offset < zone.to;
}

static void use_begin(slabd_cache *cache, slabd_handle handle, uint64_t slack, const void *caller)
{
	struct debug_record *record = record_of(cache, handle);

	track_record(cache, &record->acquired, caller);
	record->slack = slack;
	record->guarded = generation_of(handle);
}

/* The red zone stays where it is, unless the sender's length reaches into it. */
void debug_taken(slabd_cache *cache, const struct slabd_object *object, const void *caller)
{
	const uint64_t slack = record_of(cache, object->handle)->slack;
	const uint64_t size = zone_of(cache, object->handle, MISUSE_WRITE_AFTER_RELEASE).to;

	use_begin(cache, object->handle, MIN(slack, size - object->size), caller);
}

void debug_renamed(slabd_cache *cache, slabd_handle old, slabd_handle new)
{
	uint32_t guarded = generation_of(old);

	atomic_compare_exchange_strong(&record_of(cache, old)->guarded, &guarded,
				       generation_of(new));
}

/* Checks the use that `handle` names. Its owner may have died, or closed, without releasing. */
static bool find_any_misuse(slabd_cache *cache, slabd_handle handle, bool is_free,
			    struct misuse *ret)
{
	const struct debug_record *record = record_of(cache, handle);

	if (cache->options.poison && is_free && record->poisoned == generation_of(handle) &&
	    find_misuse(cache, handle, MISUSE_WRITE_AFTER_RELEASE, ret))
		return true;
	return cache->options.red_zone && record->guarded == generation_of(handle) &&
	       find_misuse(cache, handle, MISUSE_OVERRUN, ret);
}

int debug_acquired(slabd_cache *cache, slabd_handle handle, uint64_t slack, const void *caller)
{
	const uint32_t index = handle_index(handle);
	const slabd_handle previous =
		handle_make(word_make(generation_of(handle) - 1, FREE, 0), index);
	struct misuse found;

	if (find_any_misuse(cache, previous, true, &found)) {
		object_free(&cache->view, index, word_peek(&cache->view.words[index]), CAUSE_NONE);
		return misuse_report(cache, &found);
	}
	use_begin(cache, handle, slack, caller);
	if (cache->options.red_zone)
		zone_fill(cache, handle, MISUSE_OVERRUN);
	return 0;
}

int debug_check_red_zone(slabd_cache *cache, slabd_handle handle)
{
	struct misuse found;

	if (!cache->options.red_zone || !find_misuse(cache, handle, MISUSE_OVERRUN, &found))
		return 0;
	zone_fill(cache, handle, MISUSE_OVERRUN);
	return misuse_report(cache, &found);
}

int debug_releasing(slabd_cache *cache, slabd_handle handle, const void *caller)
{
	struct debug_record *record = record_of(cache, handle);
	const int r = debug_check_red_zone(cache, handle);

	track_record(cache, &record->released, caller);
	/* Poison will cover the part of the red zone that lies within the object. */
	record->slack = 0;
	if (cache->options.poison && zone_fill(cache, handle, MISUSE_WRITE_AFTER_RELEASE))
		record->poisoned = generation_of(handle);
	return r;
}

/* The object is not ours, so what we saw counts only if its word has not moved meanwhile. */
static int verify_object(slabd_cache *cache, uint32_t index)
{
	const uint64_t word = atomic_load(&cache->view.words[index]);
	struct misuse found;

	if (state_of(word) == ABSENT ||
	    !find_any_misuse(cache, handle_make(word, index), state_of(word) == FREE, &found))
		return 0;
	return object_is_unchanged(&cache->view.words[index], word) ? misuse_report(cache, &found)
								    : 0;
}

int slabd_cache_verify(slabd_cache *cache)
{
	const struct view *view = &cache->view;
	int r = attachment_ensure(cache);

	if (r < 0 || !cache->debugged)
		return r;
	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++)
		for (uint32_t index = slab_start(&view->geometry, slab);
		     handle_is_present(view, handle_make(0, index)) &&
		     index < slab_stop(view, slab);
		     index++)
			r = verify_object(cache, index) ?: r;
	return r;
}
