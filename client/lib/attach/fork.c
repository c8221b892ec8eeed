#include "client/lib/attach/fork.h"

#include "client/lib/attach/pages.h"
#include "proto/util/error.h"

static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;
static slabd_cache *tracked;
static bool watching;

void fork_block(void)
{
	pthread_mutex_lock(&fork_lock);
}

void fork_unblock(void)
{
	pthread_mutex_unlock(&fork_lock);
}

static void after_fork_in_child(void)
{
	const int saved_errno = errno;

	process_count_fork();
	for (slabd_cache *cache = tracked; cache; cache = cache->next)
		if (mapping_inherit(&cache->mapping))
			pages_open_view(cache, cache->mapping.spare);
	fork_unblock();
	errno = saved_errno;
}

static void install_handlers(void)
{
	watching = pthread_atfork(fork_block, fork_unblock, after_fork_in_child) == 0;
}

int fork_watch(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_handlers);
	return watching ? 0 : fail_memory();
}

void fork_track(slabd_cache *cache)
{
	cache->next = tracked;
	cache->link = &tracked;
	if (tracked)
		tracked->link = &cache->next;
	tracked = cache;
}

void fork_untrack(slabd_cache *cache)
{
	*cache->link = cache->next;
	if (cache->next)
		cache->next->link = cache->link;
}
