#include "daemon/peers/liveness.h"

#include <fcntl.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/mman.h>

#include "daemon/cache/registry.h"
#include "daemon/core/host.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "daemon/store/memfd.h"

/* The kernel reports a close just before it drops the lock, and may be preempted in between. */
static const unsigned recheck_delays_ms[] = { 1, 2, 4, 8, 8, 16, 16, 64, 256, 1024 };

/* Probing this many slots is quick enough. */
#define SLOTS_WITHOUT_TOKEN 32
/* Half of the fewest inotify watches that a host allows, so that caches can still have theirs. */
#define TOKENS_MAX 4096
#define REPORTS_A_READ 64

struct watch {
	int descriptor;
	struct cache *cache;
	uint32_t slot;	  /* whose token it is on; 0 for the cache's memory */
	struct list link; /* among its cache's tokens */
};

struct liveness {
	struct watch watch;
	struct list tokens;
	struct event *recheck_timer;
	unsigned rechecks; /* since the last report */
};

static int inotify_fd = -1;
static struct event *inotify_event;
/* A tsearch() tree of every struct watch. */
static void *watches;
static unsigned token_count;

static int watch_compare(const void *a, const void *b)
{
	return ((const struct watch *)a)->descriptor - ((const struct watch *)b)->descriptor;
}

static void watch_remove(struct watch *watch)
{
	tdelete(watch, &watches, watch_compare);
	inotify_rm_watch(inotify_fd, watch->descriptor);
	watch->descriptor = -1;
}

static void token_free(struct watch *token)
{
	bitset_remove(token->cache->tokens, token->slot);
	watch_remove(token);
	list_remove(&token->link);
	token_count--;
	free(token);
}

static void tokens_free(struct liveness *liveness)
{
	for (struct list *link; (link = list_pop(&liveness->tokens));)
		token_free(container_of(link, struct watch, link));
}

/* A memfd's first descriptor may report nothing when it is closed, so the client gets another. */
int liveness_make_token(struct cache *cache, uint32_t slot)
{
	AUTO_CLOSE int file = -1, fd = -1;
	struct watch *token;

	if (slot <= SLOTS_WITHOUT_TOKEN || token_count == TOKENS_MAX)
		return -1;
	file = memfd_make("slabd-token", cache->name, 0);
	fd = file < 0 ? -1 : memfd_reopen(file, O_RDWR);
	close_fd(&file);
	token = fd < 0 ? NULL : malloc(sizeof(*token));
	if (!token)
		return -1;
	*token = (struct watch){ inotify_add_watch(inotify_fd, fd_path(fd).text, IN_CLOSE_WRITE),
				 cache, slot };
	list_append(&cache->liveness->tokens, &token->link);
	token_count++;
	bitset_add(cache->tokens, slot);
	if (token->descriptor < 0 || !tsearch(token, &watches, watch_compare))
		token_free(token);
	return bitset_has(cache->tokens, slot) ? take_fd(&fd) : -1;
}

static void liveness_recheck(evutil_socket_t fd, short what, void *context)
{
	struct liveness *liveness = context;

	sweep_after_report(liveness->watch.cache, NULL);
	if (liveness->rechecks < ARRAY_SIZE(recheck_delays_ms) &&
	    peers_alive(liveness->watch.cache))
		timer_arm(liveness->recheck_timer, recheck_delays_ms[liveness->rechecks++]);
}

void liveness_check(struct cache *cache)
{
	cache->liveness->rechecks = 0;
	liveness_recheck(-1, 0, cache->liveness);
}

static void watch_report(struct watch *watch)
{
	struct cache *cache = watch->cache;

	if (watch->slot)
		token_free(watch);
	liveness_check(cache);
}

static void reports_were_lost(void)
{
	for_each_cache(cache) {
		tokens_free(cache->liveness);
		liveness_check(cache);
	}
}

/* Returns whether there may be more. */
static bool reports_read(void)
{
	/* Watches on files give events without names, so all are of one size. */
	_Alignas(struct inotify_event) char bytes[REPORTS_A_READ * sizeof(struct inotify_event)];
	const ssize_t size = read(inotify_fd, bytes, sizeof(bytes));

	for (ssize_t at = 0; at < size; at += sizeof(struct inotify_event)) {
		const struct inotify_event *event = (struct inotify_event *)(bytes + at);
		struct watch *const *found =
			tfind(&(struct watch){ event->wd }, &watches, watch_compare);

		if (event->mask & IN_Q_OVERFLOW)
			reports_were_lost();
		else if (found)
			watch_report(*found);
	}
	return size == sizeof(bytes);
}

static void inotify_read(evutil_socket_t fd, short what, void *context)
{
	reports_read();
}

void liveness_catch_up(struct cache *cache, struct waiter *waiter)
{
	/* The bound is for a client that keeps making reports. */
	for (int reads = 0; reads < TOKENS_MAX / REPORTS_A_READ && reports_read(); reads++)
		;
	sweep_after_report(cache, waiter);
}

int liveness_init(void)
{
	inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (inotify_fd < 0)
		return fail_host("cannot use inotify (see fs.inotify.max_user_instances)");
	inotify_event = event_new(loop, inotify_fd, EV_READ | EV_PERSIST, inotify_read, NULL);
	return inotify_event && event_add(inotify_event, NULL) == 0 ? 0 : fail_memory();
}

int liveness_start(struct cache *cache)
{
	struct liveness *liveness = calloc(1, sizeof(*liveness));

	if (!liveness)
		return fail_memory();
	cache->liveness = liveness;
	list_init(&liveness->tokens);
	liveness->watch = (struct watch){ segment_watch(&cache->segment, inotify_fd), cache };
	if (liveness->watch.descriptor < 0)
		return liveness->watch.descriptor;
	liveness->recheck_timer = evtimer_new(loop, liveness_recheck, liveness);
	if (!liveness->recheck_timer || !tsearch(&liveness->watch, &watches, watch_compare))
		return fail_memory();
	return 0;
}

void liveness_stop(struct cache *cache)
{
	struct liveness *liveness = cache->liveness;

	if (!liveness || liveness->watch.descriptor < 0)
		return;
	tokens_free(liveness);
	watch_remove(&liveness->watch);
	if (liveness->recheck_timer)
		event_free(liveness->recheck_timer);
}
