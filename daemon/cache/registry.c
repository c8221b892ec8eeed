#include "daemon/cache/registry.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/error.h"

struct list registered_caches = LIST_INITIALIZER(registered_caches);
struct list ending_caches = LIST_INITIALIZER(ending_caches);

/* A tsearch() tree, whose keys point at the caches' own `name` members. */
static void *names;
static size_t name_count;

static int name_compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct cache *cache_of_node(const void *node)
{
	return container_of(*(char *const *)node, struct cache, name);
}

int registry_add(struct cache *cache)
{
	const void *node = tsearch(cache->name, &names, name_compare);

	if (!node)
		return fail_memory();
	if (cache_of_node(node) != cache)
		return fail(EEXIST, "another cache is named \"%s\"", cache->name);
	list_append(&registered_caches, &cache_hold(cache)->link);
	name_count++;
	return 0;
}

void registry_remove(struct cache *cache)
{
	if (list_is_empty(&cache->link))
		return;
	tdelete(cache->name, &names, name_compare);
	list_remove(&cache->link);
	name_count--;
	cache_put(cache);
}

struct cache *registry_find(const char *name)
{
	const void *node = tfind(name, &names, name_compare);

	return node ? cache_of_node(node) : NULL;
}

void name_displace(char ret[NAME_SIZE], const char *name, uint64_t id)
{
	const int room = NAME_SIZE - sizeof(".0123456789abcdef");

	snprintf(ret, NAME_SIZE, "%.*s.%016" PRIx64, room, name, id);
}

struct cache *registry_find_by_id(const char *name, uint64_t id)
{
	struct cache *cache = registry_find(name);
	char displaced[NAME_SIZE];

	if (!cache || cache->id != id) {
		name_displace(displaced, name, id);
		cache = registry_find(displaced);
	}
	return cache && cache->id == id ? cache : NULL;
}

static void snapshot_visit(const void *node, VISIT visit, void *context)
{
	struct snapshot *snapshot = context;
	struct cache *cache = cache_of_node(node);

	/* Despite its name, "postorder" is the visit between a node's two subtrees. */
	if ((visit == postorder || visit == leaf) && cache_is_ready(cache))
		snapshot->caches[snapshot->count++] = cache_hold(cache);
}

int snapshot_take(struct snapshot *snapshot, struct cache *only)
{
	*snapshot =
		(struct snapshot){ .caches = calloc(only ? 1 : name_count + 1, sizeof(void *)) };
	if (!snapshot->caches)
		return fail_memory();
	if (only)
		snapshot->caches[snapshot->count++] = cache_hold(only);
	else
		twalk_r(names, snapshot_visit, snapshot);
	return 0;
}

void snapshot_free(struct snapshot *snapshot)
{
	while (snapshot->count)
		cache_put(snapshot->caches[--snapshot->count]);
	free(snapshot->caches);
}
