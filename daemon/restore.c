/*
 * A cache is stored when both of its files are. A single file is what remains of a creation, a
 * destruction or a migration that was cut short, and is dropped. So are the files of a queue that
 * no cache has a record of.
 */
#include "daemon/restore.h"

#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "daemon/cache/open.h"
#include "daemon/core/host.h"
#include "daemon/core/log.h"
#include "daemon/migrate/migrate.h"
#include "daemon/migrate/old_cache.h"
#include "daemon/systemd/store.h"

struct stored_file {
	const char *name;
	struct stored_key key;
	uint64_t old_id; /* which an earlier format had in its names, instead of a pair's number */
	int fd;
};

struct stored_cache {
	struct stored_file
		*files; /* by role; their descriptors are -1 once they have been dropped */
	struct identity identity;
};

struct stored_queue {
	uint32_t pair;
	int fds[ROLES]; /* -1 once its cache has taken them */
};

struct inventory {
	struct stored_file *files;
	size_t file_count;
	struct stored_cache *caches;
	size_t cache_count;
	struct stored_queue *queues; /* by pair */
	size_t queue_count;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int pair_compare(const struct stored_file *a, const struct stored_file *b)
{
	if (a->key.kind != b->key.kind)
		return COMPARE(a->key.kind, b->key.kind);
	return COMPARE(a->key.pair, b->key.pair) ?: COMPARE(a->old_id, b->old_id);
}

static int file_compare(const void *left, const void *right)
{
	const struct stored_file *a = left, *b = right;

	return pair_compare(a, b) ?: COMPARE(a->key.role, b->key.role);
}

static bool cache_is_old(const struct stored_cache *cache)
{
	return cache->identity.format && cache->identity.format < FORMAT;
}

/* By ID. Among copies of one cache, the latest of the old formats comes first, and today's last. */
static int cache_compare_copies(const void *left, const void *right)
{
	const struct stored_cache *a = left, *b = right;

	if (a->identity.id != b->identity.id)
		return COMPARE(a->identity.id, b->identity.id);
	return COMPARE(cache_is_old(b), cache_is_old(a))
		       ?: COMPARE(b->identity.format, a->identity.format);
}

static int cache_compare_claims(const void *left, const void *right)
{
	const struct identity *a = &((const struct stored_cache *)left)->identity;
	const struct identity *b = &((const struct stored_cache *)right)->identity;

	return COMPARE(b->was_attached, a->was_attached) ?: COMPARE(b->created_us, a->created_us);
}

static int file_drop(struct stored_file *file)
{
	store_count(file->name, -1);
	close_fd(&file->fd);
	return store_drop(file->name);
}

/* Returns the listening socket, or -1. */
static int inventory_take_files(struct inventory *inventory, char **names, int count)
{
	int listener = -1;

	for (int i = 0; i < count; i++) {
		struct stored_file file = { .name = names[i], .fd = SD_LISTEN_FDS_START + i };

		file.old_id = old_name_parse(file.name, &file.key.role);
		if (file.old_id || stored_name_parse(file.name, &file.key)) {
			inventory->files[inventory->file_count++] = file;
		} else if (listener < 0 &&
			   sd_is_socket_unix(file.fd, SOCK_STREAM, true, NULL, 0) > 0) {
			store_count_listener(names[i]);
			listener = file.fd;
			continue;
		} else {
			log_line(LOG_ERR, "leaving the unknown stored descriptor \"%s\" untouched",
				 names[i]);
			close(file.fd);
		}
		store_count(names[i], 1);
	}
	return listener;
}

static void inventory_add_cache(struct inventory *inventory, struct stored_file *files)
{
	inventory->caches[inventory->cache_count++] =
		(struct stored_cache){ files, identity_read(files[ROLE_LEDGER].fd) };
}

/*
 * Where kcmp() is forbidden, systemd takes all eventfds for one and keeps only the first. The queue
 * then gets a new one. Until its clients open it again, those that poll may hear of a message late.
 */
static void inventory_add_queue(struct inventory *inventory, const struct stored_file *files,
				bool has_event)
{
	struct stored_queue *queue = &inventory->queues[inventory->queue_count++];

	queue->pair = files->key.pair;
	queue->fds[ROLE_QUEUE_MEMORY] = files[ROLE_QUEUE_MEMORY].fd;
	queue->fds[ROLE_QUEUE_EVENT] = has_event ? files[ROLE_QUEUE_EVENT].fd : -1;
	store_occupy(queue->pair);
	if (!has_event)
		store_count(stored_name_make((struct stored_key){ KEPT_QUEUE, ROLE_QUEUE_EVENT,
								  queue->pair })
				    .text,
			    1);
}

static int inventory_pair_files(struct inventory *inventory)
{
	struct stored_file *file = inventory->files, *end = file + inventory->file_count;

	qsort(file, inventory->file_count, sizeof(*file), file_compare);
	while (file < end) {
		const bool paired = file + 1 < end && pair_compare(&file[0], &file[1]) == 0;
		int r = 0;

		if (file->key.kind == KEPT_QUEUE && file->key.role == ROLE_QUEUE_MEMORY)
			inventory_add_queue(inventory, file, paired);
		else if (file->key.kind == KEPT_CACHE && paired)
			inventory_add_cache(inventory, file);
		else
			r = file_drop(file);
		if (r < 0)
			return r;
		file += paired ? ROLES : 1;
	}
	return 0;
}

/*
 * A migration that was cut short leaves two copies of a cache; migrate/migrate.h says which counts.
 * The queues of the other are dropped later, as no cache claims them.
 */
static int inventory_drop_copies(struct inventory *inventory)
{
	uint64_t kept_id = 0;
	int r = 0;

	qsort(inventory->caches, inventory->cache_count, sizeof(*inventory->caches),
	      cache_compare_copies);
	for (size_t i = 0; i < inventory->cache_count && r == 0; i++) {
		struct stored_cache *cache = &inventory->caches[i];

		if ((kept_id && cache->identity.id == kept_id) ||
		    (cache_is_old(cache) && cache->identity.destroyed)) {
			r = file_drop(&cache->files[ROLE_LEDGER])
				    ?: file_drop(&cache->files[ROLE_MEMORY]);
			continue;
		}
		kept_id = cache->identity.id;
		if (cache->files->key.pair)
			store_occupy(cache->files->key.pair);
	}
	return r;
}

static int queue_compare_pairs(const void *left, const void *right)
{
	const struct stored_queue *a = left, *b = right;

	return COMPARE(a->pair, b->pair);
}

static bool inventory_take_queue(const struct remains *remains, uint32_t pair, int *ret_memory_fd,
				 int *ret_event_fd)
{
	const struct inventory *inventory = remains->context;
	struct stored_queue *queue =
		bsearch(&(struct stored_queue){ .pair = pair }, inventory->queues,
			inventory->queue_count, sizeof(*queue), queue_compare_pairs);

	if (!queue || queue->fds[ROLE_QUEUE_MEMORY] < 0)
		return false;
	*ret_memory_fd = take_fd(&queue->fds[ROLE_QUEUE_MEMORY]);
	*ret_event_fd = take_fd(&queue->fds[ROLE_QUEUE_EVENT]);
	return true;
}

/* A cache that was left untouched may have a record of such a queue, so then they all stay. */
static void inventory_drop_unclaimed_queues(struct inventory *inventory, bool every_cache_is_known)
{
	for (size_t i = 0; i < inventory->queue_count; i++) {
		struct stored_queue *queue = &inventory->queues[i];

		if (queue->fds[ROLE_QUEUE_MEMORY] < 0)
			continue;
		close_fd(&queue->fds[ROLE_QUEUE_MEMORY]);
		close_fd(&queue->fds[ROLE_QUEUE_EVENT]);
		if (every_cache_is_known && store_remove(KEPT_QUEUE, queue->pair) == 0)
			store_release(queue->pair);
	}
}

/*
 * The first cache to be restored under a name keeps it: one that has been used, and then the
 * newest.
 */
static void inventory_restore(struct inventory *inventory)
{
	size_t restored = 0, untouched = 0;

	qsort(inventory->caches, inventory->cache_count, sizeof(*inventory->caches),
	      cache_compare_claims);
	for (size_t i = 0; i < inventory->cache_count; i++) {
		const struct stored_cache *cache = &inventory->caches[i];
		const struct remains remains = {
			.pair = cache->files->key.pair,
			.ledger_fd = cache->files[ROLE_LEDGER].fd,
			.memory_fd = cache->files[ROLE_MEMORY].fd,
			.take_queue = inventory_take_queue,
			.name_is_taken = cache_name_is_taken,
			.context = inventory,
		};
		struct stored_name names[ROLES];

		if (remains.ledger_fd < 0)
			continue;
		for (int role = 0; role < ROLES; role++)
			snprintf(names[role].text, sizeof(names[role].text), "%s",
				 cache->files[role].name);
		if ((cache_is_old(cache) ? migration_add(&remains, names)
					 : cache_restore(&remains)) == 0) {
			restored++;
		} else {
			log_line(LOG_ERR, "leaving stored cache %s untouched: %s",
				 names[ROLE_LEDGER].text, error_last());
			untouched++;
		}
	}
	inventory_drop_unclaimed_queues(inventory, !untouched);
	if (restored)
		log_line(LOG_INFO, "restored %zu cache%s", restored, restored == 1 ? "" : "s");
}

static int inventory_process(struct inventory *inventory, char **names, int count,
			     int *ret_listener)
{
	int r;

	inventory->files = calloc(count + 1, sizeof(*inventory->files));
	inventory->caches = calloc(count / ROLES + 1, sizeof(*inventory->caches));
	inventory->queues = calloc(count + 1, sizeof(*inventory->queues));
	if (!inventory->files || !inventory->caches || !inventory->queues)
		return fail_memory();
	*ret_listener = inventory_take_files(inventory, names, count);
	r = inventory_pair_files(inventory);
	if (r < 0)
		return r;
	r = inventory_drop_copies(inventory);
	if (r == 0)
		inventory_restore(inventory);
	return r;
}

int restore_everything(int *ret_listener)
{
	AUTO_FREE char **names = NULL;
	const int count = sd_listen_fds_with_names(true, &names);
	struct inventory inventory = { 0 };
	int r;

	errno = -count;
	if (count < 0)
		return fail_host("cannot take the descriptors that the service manager passed");
	store_init();
	r = inventory_process(&inventory, names, count, ret_listener);
	free(inventory.files);
	free(inventory.caches);
	free(inventory.queues);
	for (int i = 0; i < count; i++)
		free(names[i]);
	return r;
}
