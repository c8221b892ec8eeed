/* ListCaches and GetCache: counts of the words, taken when somebody asks. */
#include "daemon/cache/registry.h"
#include "daemon/core/memory.h"
#include "daemon/core/settings.h"
#include "daemon/memory/shrinker.h"
#include "daemon/methods/listing.h"
#include "daemon/methods/methods.h"
#include "daemon/migrate/migrate.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "proto/varlink/options.h"

#define MAP_CELLS 512

struct counts {
	uint64_t active, failed, total, payload, used;
	uint64_t full_slabs, partial_slabs, empty_slabs;
	struct class_counts {
		uint32_t active, slabs;
	} by_class[CLASSES_MAX];
};

struct survey {
	bool one;	    /* GetCache */
	const char *format; /* of the reply, for listing_reply() */
	struct listing listing;
	struct counts counts;
	uint32_t slabs_per_cell, cells; /* 0: no map is wanted */
	struct {
		uint32_t active, total;
	} map[MAP_CELLS];
	struct snapshot snapshot;
	size_t done;
};

json_t *cache_identity(const struct cache *cache)
{
	json_auto_t *id = id_to_json(cache->id);
	json_auto_t *identity = json_pack("{ss sO}", "name", cache->name, "id", id);

	return identity && options_to_json(&cache->options, identity) == 0 ? json_incref(identity)
									   : NULL;
}

static json_t *class_describe(const struct size_class *shape, const struct class_counts *counts)
{
	const uint64_t used = counts->active * shape->size;
	const struct count_field fields[] = {
		{ "size", shape->size },
		{ "padded_size", shape->stride },
		{ "slab_size", shape->slab_size },
		{ "objects_per_slab", shape->objects },
		{ "active_objects", counts->active },
		{ "total_objects", (uint64_t)counts->slabs * shape->objects },
		{ "slabs", counts->slabs },
		{ "used_bytes", used },
		{ "wasted_bytes", counts->slabs * shape->slab_size - used },
	};
	json_auto_t *object = json_object();

	return counts_add(object, fields, ARRAY_SIZE(fields)) < 0 ? NULL : json_incref(object);
}

static json_t *classes_describe(const struct geometry *geometry, const struct counts *counts)
{
	json_t *classes = json_array();

	for (uint32_t class = 0; class < geometry->classes; class ++) {
		const struct size_class shape = size_class_of(geometry, class);

		json_array_append_new(classes, class_describe(&shape, &counts->by_class[class]));
	}
	return classes;
}

static json_t *cache_describe(const struct cache *cache, const struct counts *counts)
{
	const struct geometry *geometry = &cache->view.geometry;
	const struct counters *counters = cache->ledger.counters;
	const uint64_t resident = segment_resident_bytes(&cache->segment);
	const struct count_field fields[] = {
		{ "padded_size", geometry->stride },
		{ "slab_size", geometry->slab_size },
		{ "objects_per_slab",
		  MIN(size_class_of(geometry, geometry->classes - 1).objects, geometry->limit) },
		{ "used_bytes", counts->used },
		{ "active_objects", counts->active },
		{ "failed_objects", counts->failed },
		{ "total_objects", counts->total },
		{ "peak_objects", counters->peak_objects },
		{ "slabs", counts->full_slabs + counts->partial_slabs + counts->empty_slabs },
		{ "full_slabs", counts->full_slabs },
		{ "partial_slabs", counts->partial_slabs },
		{ "empty_slabs", counts->empty_slabs },
		{ "resident_bytes", resident },
		{ "wasted_bytes", resident - MIN(resident, counts->payload) },
		{ "attachments", peers_alive(cache) },
		{ "acquires", counters->acquires },
		{ "failed_acquires", atomic_load(&cache->view.header->failed_acquires) },
		{ "grows", counters->grows },
		{ "reaps", counters->reaps },
		{ "yields", counters->yields },
		{ "declined_growths", counters->declined_growths },
		{ "refills", atomic_load(&cache->view.header->refills) },
		{ "scans", atomic_load(&cache->view.header->scans) },
		{ "reclaims", counters->reclaims },
		{ "expiries", counters->expiries },
		{ "given_way", atomic_load(&cache->view.header->given_way) },
		{ "misuses", atomic_load(&cache->view.header->misuse_count) },
		{ "next_reap_ms", tick_due_in_ms() },
	};
	json_auto_t *object = cache_identity(cache);

	return counts_add(object, fields, ARRAY_SIZE(fields)) < 0 ? NULL : json_incref(object);
}

static bool survey_count_slab(struct walk *walk, uint32_t slab)
{
	struct survey *survey = call_of_walk(walk)->state;
	struct counts *counts = &survey->counts;
	const struct view *view = &walk->cache->view;
	const uint32_t objects = slab_stop(view, slab) - slab_start(&view->geometry, slab),
		       class = slab_class(view, slab);
	const uint64_t size = size_class_of(&view->geometry, class).size;
	const uint32_t in_use = slab_count_in_use(walk->cache, slab);
	const uint32_t failed =
		cache_has_had_queues(walk->cache) ? slab_count_failed(view, slab).all : 0;
	const uint32_t active = in_use - MIN(in_use, failed);

	counts->active += active;
	counts->failed += failed;
	counts->total += objects;
	counts->payload += objects * size;
	counts->used += active * size;
	counts->by_class[class].active += active;
	counts->by_class[class].slabs++;
	counts->full_slabs += in_use == objects;
	counts->empty_slabs += in_use == 0;
	counts->partial_slabs += in_use && in_use < objects;
	if (survey->slabs_per_cell && slab / survey->slabs_per_cell < MAP_CELLS) {
		survey->cells = slab / survey->slabs_per_cell + 1;
		survey->map[survey->cells - 1].active += in_use;
		survey->map[survey->cells - 1].total += objects;
	}
	return true;
}

/* 0 and 100 are kept for what is wholly empty and wholly full. */
static int occupancy_percent(uint64_t active, uint64_t total)
{
	return !total ? -1 : active ? (int)MAX(active * 100 / total, 1) : 0;
}

static void survey_add_map(json_t *object, const struct survey *survey)
{
	json_t *cells = json_array();

	for (uint32_t i = 0; i < survey->cells; i++)
		json_array_append_new(cells, json_integer(occupancy_percent(survey->map[i].active,
									    survey->map[i].total)));
	json_object_set_new(object, "slabs_per_cell", json_integer(survey->slabs_per_cell));
	json_object_set_new(object, "occupancy", cells);
}

static int survey_append(struct survey *survey, struct cache *cache)
{
	json_t *object;

	if (cache_is_destroyed(cache))
		return survey->one ? fail_destroyed(cache->name) : 0;
	cache_update_peak(cache, survey->counts.active);
	object = cache_describe(cache, &survey->counts);
	if (survey->one && has_classes(&cache->view.geometry))
		json_object_set_new(object, "classes",
				    classes_describe(&cache->view.geometry, &survey->counts));
	if (survey->slabs_per_cell)
		survey_add_map(object, survey);
	listing_add(&survey->listing, object);
	return 0;
}

static void survey_counted(struct walk *walk);

static void survey_continue(struct call *call)
{
	struct survey *survey = call->state;

	survey->counts = (struct counts){ 0 };
	if (survey->done < survey->snapshot.count)
		walk_start(&call->walk, survey->snapshot.caches[survey->done++], TASK_ORDINARY,
			   survey_count_slab, survey_counted);
	else
		listing_reply(
			&survey->listing, &call->request, survey->format,
			survey->one || !migration_next(NULL)
				? NULL
				: json_pack("{so}", "upgrades", upgrades_describe(call->caller)));
}

static void survey_counted(struct walk *walk)
{
	struct call *call = call_of_walk(walk);
	int r = survey_append(call->state, walk->cache);

	if (r < 0)
		call_fail_if(call, r);
	else
		survey_continue(call);
}

static void survey_free(void *state)
{
	struct survey *survey = state;

	snapshot_free(&survey->snapshot);
	listing_free(&survey->listing);
	free(survey);
}

static int survey_start(struct call *call, struct cache *only, const char *format)
{
	struct survey *survey;

	if (call_allocate_state(call, sizeof(*survey)) < 0)
		return -ENOMEM;
	survey = call->state;
	call->free_state = survey_free;
	survey->one = only;
	survey->format = format;
	if (only && field_is_true(call->parameters, "map"))
		survey->slabs_per_cell =
			divide_up(MAX(only->ledger.header->slab_end, 1), MAP_CELLS);
	if (snapshot_take(&survey->snapshot, only) < 0)
		return -ENOMEM;
	survey_continue(call);
	return 0;
}

int reply_with_cache(struct call *call)
{
	return survey_start(call, call->cache, "\"cache\":%.*s");
}

int reply_with_new_cache(struct call *call)
{
	return survey_start(call, call->cache, "\"cache\":%.*s,\"created\":true");
}

int handle_get_cache(struct call *call)
{
	return call_find_cache(call) ?: reply_with_cache(call);
}

int handle_find_cache(struct call *call)
{
	const int r = call_find_cache(call);
	json_auto_t *identity = r < 0 ? NULL : cache_identity(call->cache);

	return r ?: call_reply(call, json_pack("{sO}", "cache", identity));
}

int handle_list_caches(struct call *call)
{
	return survey_start(call, NULL, "\"caches\":[%.*s]");
}

int handle_get_memory(struct call *call)
{
	const struct count_field fields[] = {
		{ "budget_bytes", settings.memory },
		{ "charged_bytes", quota_total(RESOURCE_MEMORY) },
		{ "spare_bytes", memory_measure().spare },
		{ "pressure_episodes", shrinker_pressure_episodes() },
	};
	json_auto_t *reply = json_pack("{sb}", "under_pressure", shrinker_is_under_pressure());

	return counts_add(reply, fields, ARRAY_SIZE(fields))
		       ?: call_reply(call, json_incref(reply));
}
