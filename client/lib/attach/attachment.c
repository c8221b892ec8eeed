#include "client/lib/attach/attachment.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "client/lib/alloc/magazine.h"
#include "client/lib/alloc/watch.h"
#include "client/lib/attach/fork.h"
#include "client/lib/attach/locate.h"
#include "client/lib/attach/mapping.h"
#include "client/lib/attach/pages.h"
#include "client/lib/debug/checker.h"
#include "client/lib/link/deadline.h"
#include "client/lib/link/link.h"
#include "proto/shm/cache/lease.h"
#include "proto/shm/cache/sweep.h"
#include "proto/util/barrier.h"
#include "proto/util/bitset.h"
#include "proto/util/error.h"
#include "proto/util/futex.h"
#include "proto/varlink/options.h"

/*
 * Closing off the unused parts takes about a dozen of the 65,530 mappings that a process may have,
 * so only this many of its attachments do.
 */
#define CLOSED_OFF_ATTACHMENTS_MAX 1024

#define LOSS_CHECK_INTERVAL_US 500000
#define LOSS_CHECK_TIMEOUT_US 20000

static _Atomic unsigned attachments;

static int geometry_from_reply(slabd_cache *cache, const json_t *reply, struct geometry *ret)
{
	const json_t *offsets = json_object_get(reply, "offsets");
	uint64_t at[ARRAYS];

	if (options_from_json(&cache->options, json_object_get(reply, "cache")) < 0 ||
	    options_complete(&cache->options) < 0 || geometry_compute(ret, &cache->options) < 0)
		return -EINVAL;
	for (int array = 0; array < ARRAYS; array++)
		at[array] = field_integer(offsets, array_names[array]);
	if (geometry_set_offsets(ret, at, at[ARRAY_RECORDS] + array_size(ret, ARRAY_RECORDS)) < 0)
		return fail(EPROTO, "cannot use cache \"%s\": %s", cache->name, error_last());
	return 0;
}

static void choose_paths(slabd_cache *cache)
{
	const struct geometry *geometry = &cache->view.geometry;

	cache->debugged = options_debug(&cache->options);
	cache->checked = checker_is_watching();
	cache->prepares = options_touch_objects(&cache->options) || cache->checked;
	cache->is_simple = !has_classes(geometry) && !cache->prepares && !cache->read_only;
	for (uint32_t class = 0; class < geometry->classes; class ++)
		cache->classes[class] = size_class_of(geometry, class);
}

static bool records_map(const struct view *view, uint32_t index)
{
	slabd_cache *cache = container_of(view, slabd_cache, view);
	const uint32_t objects = records_to_map(&view->geometry, index);
	char *records;

	fork_block();
	records = index < view->recorded
			  ? NULL
			  : mapping_add_records(
				    &cache->mapping,
				    array_size_up_to(&view->geometry, ARRAY_RECORDS, objects));
	if (records) {
		cache->view.records = records;
		cache->view.recorded = objects;
	}
	fork_unblock();
	return index < view->recorded;
}

static int map_reply(const json_t *reply, struct inbox *inbox, void *context)
{
	const int *locked_fd = inbox_fd_for("fd", reply, inbox);
	const int *read_only_fd = inbox_fd_for("read_only_fd", reply, inbox);
	slabd_cache *cache = context;
	struct geometry geometry;
	int r = geometry_from_reply(cache, reply, &geometry);

	if (r < 0)
		return r;
	if (!locked_fd || !read_only_fd)
		return -EBADMSG;
	r = mapping_create(&cache->mapping, geometry.at[ARRAY_RECORDS], *locked_fd, *read_only_fd);
	if (r < 0)
		return r;
	if (json_is_integer(json_object_get(reply, "token_fd")) &&
	    inbox_fd_for("token_fd", reply, inbox))
		mapping_add_token(&cache->mapping, *inbox_fd_for("token_fd", reply, inbox));
	view_init(&cache->view, &geometry, cache->mapping.shared);
	cache->view.map_records = records_map;
	cache->view.wake_pollers = watch_wake_pollers;
	cache->objects = (char *)cache->mapping.shared + geometry.at[ARRAY_OBJECTS];
	if (!cache->read_only)
		r = mapping_add_borrowed(&cache->mapping, *read_only_fd, geometry.at[ARRAY_OBJECTS],
					 geometry.range_bytes);
	cache->borrowed = cache->mapping.borrowed ?: cache->objects;
	choose_paths(cache);
	cache->id = field_id(json_object_get(reply, "cache"), "id");
	cache->peer = field_id(reply, "peer");
	if (r == 0 && pages_init(cache, attachments <= CLOSED_OFF_ATTACHMENTS_MAX) < 0)
		r = fail_system("cannot open the mapping of cache \"%s\"", cache->name);
	if (r < 0) {
		mapping_destroy(&cache->mapping);
		return r;
	}
	atomic_store(&process_state_of(cache)->attached, true);
	return 0;
}

/* A daemon that does not know the "layout" parameter cannot refuse us in its own words. */
static int refuse_old_daemon(slabd *daemon)
{
	struct call call = { .method = "org.varlink.service.GetInfo", .parameters = json_object() };
	json_auto_t *reply = NULL;

	link_call(daemon, &call, &reply);
	return fail(EPROTO,
		    "the slabd daemon is version %.20s and this libslabd is version " SLABD_VERSION
		    ", and their formats differ; upgrade the daemon",
		    field_string(reply, "version") ?: "unknown");
}

static int attach(slabd_cache *cache)
{
	struct call call = { .method = "io.slabd.Attach", .use_fds = map_reply, .context = cache };
	char name[PROCESS_NAME_SIZE] = "";
	int r;

	prctl(PR_GET_NAME, name);
	call.parameters = json_pack("{ss so si so*}", "name", cache->name, "id",
				    cache->id ? id_to_json(cache->id) : json_null(), "layout",
				    FORMAT, "process", json_string(name));
	r = link_call(cache->daemon, &call, NULL);
	process_state_of(cache)->loss.link_serial = call.link_serial;
	/* If the daemon has gone by now, an acquire that needs the barrier asks again. */
	if (r == 0 && !barrier_is_available())
		magazines_do_without_barriers(cache, true);
	return r == -DAEMON_TOO_OLD ? refuse_old_daemon(cache->daemon) : r;
}

/*
 * While the connection that last found the cache is unbroken, the same daemon still has it. A
 * daemon that is away or slow says nothing, and the cache goes on working.
 */
int attachment_check_lost(slabd_cache *cache)
{
	struct loss_check *loss = &process_state_of(cache)->loss;

	if (atomic_load(&cache->view.header->destroyed))
		return fail_destroyed(cache->name);
	if (!loss->lost && turn_take(&loss->due_us, LOSS_CHECK_INTERVAL_US) &&
	    !link_is_unbroken(cache->daemon, loss->link_serial)) {
		struct call call = {
			.method = "io.slabd.FindCache",
			.parameters = json_pack("{ss so}", "name", cache->name, "id",
						id_to_json(cache->id)),
			.deadline = now_us() + LOSS_CHECK_TIMEOUT_US,
			.once = true,
		};
		const int r = link_call(cache->daemon, &call, NULL);

		if (r == 0)
			loss->link_serial = call.link_serial;
		loss->lost = r == -EIDRM;
	}
	if (!loss->lost)
		return 0;
	return fail(
		EIDRM,
		"cache \"%s\" was lost when the daemon stopped; close it and its queues, then create or open them again",
		cache->name);
}

/* The shared view is not in a child, and something else may be at its address by now. */
static void disown_shared_view(slabd_cache *cache)
{
	if (!process_state_of(cache)->attached)
		mapping_disown(&cache->mapping);
}

static int keep_inherited_view(slabd_cache *cache)
{
	struct inherited_view *inherited_view;

	if (!cache->mapping.spare)
		return 0;
	inherited_view = malloc(sizeof(*inherited_view));
	if (!inherited_view)
		return fail_memory();

	fork_block();
	disown_shared_view(cache);
	*inherited_view = (struct inherited_view){ cache->inherited_views, cache->mapping };
	cache->inherited_views = inherited_view;
	cache->mapping = (struct mapping){ 0 };
	fork_unblock();
	return 0;
}

int attachment_renew(slabd_cache *cache)
{
	struct process_state *state = process_state_of(cache);
	int r = 0;

	if (cache->closed)
		return fail(EBADF,
			    "cache \"%s\" has been closed, so its queues can only be closed too",
			    cache->name);
	pthread_mutex_lock(&state->attaching);
	if (!state->attached)
		r = keep_inherited_view(cache) ?: attach(cache);
	pthread_mutex_unlock(&state->attaching);
	return r;
}

int attachment_open(slabd *daemon, const char *name, uint64_t id, bool read_only, slabd_cache **ret)
{
	slabd_cache *cache = map_private(ATTACHMENT_SIZE);
	int r = 0;

	if (!cache)
		return fail_system("cannot map memory for an attachment");
	cache->daemon = link_hold(daemon);
	cache->references = 1;
	list_init(&cache->open_broadcasts);
	cache->watch = (struct watch){ .poller.epoll_fd = -1, .event.fd = -1 };
	attachments++;
	cache->id = id;
	cache->read_only = read_only;
	snprintf(cache->name, sizeof(cache->name), "%s", name);
	fork_block();
	fork_track(cache);
	fork_unblock();

	if (madvise(process_state_of(cache), ATTACHMENT_SIZE - PROCESS_STATE_OFFSET,
		    MADV_WIPEONFORK) < 0)
		r = fail_system("cannot prepare an attachment for fork()");
	r = r ?: attach(cache);
	if (r < 0)
		slabd_cache_close(cache);
	else
		*ret = cache;
	return r;
}

static enum cause judge_own(uint64_t word, uint32_t index, void *context)
{
	const slabd_cache *cache = context;

	if (state_of(word) == LEASED && slot_of(word) == slot_of(cache->peer))
		return view_has_records_for(&cache->view, index) &&
				       lease_ends_at_close(&cache->view, index, word)
			       ? CAUSE_RELEASED
			       : CAUSE_NONE;
	if (state_of(word) == OFFERED)
		return tag_of(word) == tag_of(cache->peer) ? CAUSE_PEER_GONE : CAUSE_NONE;
	return slot_of(word) == slot_of(cache->peer) ? CAUSE_PEER_GONE : CAUSE_NONE;
}

/*
 * The daemon would do the same a moment later, but the caller expects it done on return. A lease
 * that must come again is left to the daemon, since its queue may not be open here.
 */
static void let_everything_go(slabd_cache *cache)
{
	const struct view *view = &cache->view;

	deadlines_cancel(cache, NULL);
	if (process_state_of(cache)->close_routes)
		process_state_of(cache)->close_routes(cache);
	magazines_retire_all(cache);
	if (atomic_load(&view->header->destroyed))
		return;
	atomic_store(&view->peers[slot_of(cache->peer)], PEER_CLOSED);
	for (uint32_t slab = 0, end = view_slab_end(view); slab < end; slab++)
		if (slab_can_be_read(view, slab))
			slab_sweep(view, slab, judge_own, cache, &(struct tally){ 0 });
}

/* Leaves it just as a fork leaves the child's copy. */
void slabd_cache_detach(slabd_cache *cache)
{
	if (!process_state_of(cache)->attached)
		return;
	let_everything_go(cache);
	fork_block();
	if (mapping_make_private(&cache->mapping))
		pages_open_view(cache, cache->mapping.spare);
	memset(process_state_of(cache), 0, sizeof(struct process_state));
	fork_unblock();
}

void slabd_cache_close(slabd_cache *cache)
{
	if (!cache)
		return;
	if (process_state_of(cache)->attached)
		let_everything_go(cache);

	fork_block();
	fork_untrack(cache);
	fork_unblock();
	disown_shared_view(cache);
	checker_forget(&cache->mapping);
	mapping_destroy(&cache->mapping);
	while (cache->inherited_views) {
		struct inherited_view *inherited_view = cache->inherited_views;

		cache->inherited_views = inherited_view->next;
		checker_forget(&inherited_view->mapping);
		mapping_destroy(&inherited_view->mapping);
		free(inherited_view);
	}
	watch_close(cache);
	slabd_disconnect(cache->daemon);
	cache->closed = true;
	process_state_of(cache)->attached = false;
	attachment_put(cache);
}

void attachment_hold(slabd_cache *cache)
{
	atomic_fetch_add(&cache->references, 1);
}

void attachment_put(slabd_cache *cache)
{
	if (atomic_fetch_sub(&cache->references, 1) > 1)
		return;
	attachments--;
	munmap(cache, ATTACHMENT_SIZE);
}

int slabd_cache_peer(slabd_cache *cache, slabd_peer *ret)
{
	int r = attachment_ensure(cache);

	if (r == 0)
		*ret = cache->peer;
	return r;
}

uint64_t slabd_cache_id(slabd_cache *cache)
{
	return cache->id;
}

/* The order of the two steps is explained at view_is_pinned(). */
static int attachment_pin(slabd_cache *cache)
{
	struct header *header = cache->view.header;
	const int64_t deadline = now_us() + link_timeout_us(cache->daemon);
	const uint32_t slot = slot_of(cache->peer);

	atomic_fetch_or(&header->pinning_slots[slot / 64], bit_of(slot));
	for (uint32_t seen; (seen = atomic_load(&header->punching));
	     futex_wait(&header->punching, seen, 1000))
		if (now_us() >= deadline)
			return fail(ETIMEDOUT,
				    "the slabd daemon is still giving pages of cache \"%s\" back",
				    cache->name);
	return 0;
}

int slabd_cache_range(slabd_cache *cache, void **ret_start, size_t *ret_size)
{
	int r = attachment_ensure(cache) ?: attachment_pin(cache);

	if (r < 0)
		return r;
	if (pages_open_all(cache) < 0)
		return fail_system("cannot open the range of cache \"%s\"", cache->name);
	cache->borrowed = cache->objects;
	*ret_start = cache->objects;
	*ret_size = cache->view.geometry.range_bytes;
	return 0;
}

int slabd_handle_of(slabd_cache *cache, const void *data, slabd_handle *ret)
{
	const struct geometry *geometry = &cache->view.geometry;
	uint64_t offset;
	bool is_read_only;
	int r = attachment_ensure(cache);

	if (r < 0)
		return r;
	offset = (uintptr_t)data - (uintptr_t)cache->objects;
	is_read_only = offset >= geometry->range_bytes && cache->mapping.borrowed;
	if (is_read_only)
		offset = (uintptr_t)data - (uintptr_t)cache->mapping.borrowed;
	if (offset >= geometry->range_bytes)
		return fail(EINVAL, "address %p is not in this attachment of cache \"%s\"", data,
			    cache->name);
	*ret = own_handle_at(cache, offset);
	if (*ret && is_read_only)
		*ret = own_borrow_of(cache, place_object(&cache->view, handle_index(*ret))) ?: *ret;
	return *ret ? 0
		    : fail(ESTALE,
			   "address %p is in no object of cache \"%s\" that this attachment holds or borrows",
			   data, cache->name);
}
