#include "region.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sysexits.h>

#include "library.h"

unsigned fork_depth;

/* The library's handler locks first, so nothing here may call what takes its locks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list regions = LIST_INITIALIZER(regions);
static bool fork_lacks_memory;

#define for_each_region(region)                                                  \
	for (struct list *at = regions.next, *next = at->next;                   \
	     at != &regions && (region = container_of(at, struct region, link)); \
	     at = next, next = at->next)

static char *first_page(const struct region *region)
{
	return region->start - (uintptr_t)region->start % page_size();
}

static size_t pages_size(const struct region *region)
{
	return round_up(region->start - first_page(region) + region->size, page_size());
}

bool region_begin(struct region *region, struct region wanted)
{
	if (wanted.kind == REGION_COPY_ON_WRITE) {
		char *view =
			library_map_private(wanted.cache, first_page(&wanted), pages_size(&wanted));

		if (!view)
			return false;
		wanted.start = view + (wanted.start - first_page(&wanted));
	}
	*region = wanted;
	region->fork_depth = fork_depth;
	pthread_mutex_lock(&lock);
	list_append(&regions, &region->link);
	pthread_mutex_unlock(&lock);
	return true;
}

static bool pages_move(char *from, const struct region *to)
{
	return mremap(from, to->size, to->size, MREMAP_MAYMOVE | MREMAP_FIXED, to->start) !=
	       MAP_FAILED;
}

bool region_end(struct region *region)
{
	const enum region_kind kind = region->kind;

	if (kind == REGION_NONE)
		return true;
	pthread_mutex_lock(&lock);
	list_remove(&region->link);
	region->kind = REGION_NONE;
	pthread_mutex_unlock(&lock);

	if (kind == REGION_COPY_ON_WRITE ||
	    (kind == REGION_IN_PLACE && region->fork_depth != fork_depth))
		munmap(first_page(region), pages_size(region));
	else if (region->shared_pages)
		return pages_move(region->shared_pages, region);
	return true;
}

/* The kernel copies each page as a write would, so another thread's own writes are not lost. */
static bool region_detach(struct region *region)
{
	if (madvise(first_page(region), pages_size(region), MADV_POPULATE_WRITE) < 0)
		return false;
	list_remove(&region->link);
	return true;
}

bool regions_detach(const void *object)
{
	struct region *region;
	bool done = true;

	pthread_mutex_lock(&lock);
	for_each_region(region) if (region->object == object &&
				    region->kind == REGION_COPY_ON_WRITE) done &=
		region_detach(region);
	pthread_mutex_unlock(&lock);
	return done;
}

/* Puts a private view of the same pages in their place. It fails at the limit on mappings. */
static void region_make_private(struct region *region)
{
	char *shared = mremap(region->start, 0, region->size, MREMAP_MAYMOVE);
	char *view = shared == MAP_FAILED
			     ? NULL
			     : library_map_private(region->cache, region->start, region->size);

	if (view && pages_move(view, region)) {
		region->shared_pages = shared;
		return;
	}
	if (view)
		munmap(view, region->size);
	if (shared != MAP_FAILED)
		munmap(shared, region->size);
}

/* The child inherits the pages for a moment, so that no other handler can take their addresses. */
static bool region_copy_for_child(struct region *region)
{
	region->childs_copy = malloc(region->size + 1);
	if (!region->childs_copy)
		return false;
	memcpy(region->childs_copy, region->start, region->size);
	madvise(first_page(region), pages_size(region), MADV_DOFORK);
	return true;
}

static void before_fork(void)
{
	struct region *region;

	pthread_mutex_lock(&lock);
	fork_lacks_memory = false;
	for_each_region(region)
	{
		if (region->kind == REGION_IN_PLACE && !region->shared_pages)
			region_make_private(region);
		fork_lacks_memory |= region->kind == REGION_COPY_ON_WRITE || region->shared_pages
					     ? !region_detach(region)
					     : !region_copy_for_child(region);
	}
}

static void after_fork_in_parent(void)
{
	const int saved_errno = errno;
	struct region *region;

	for_each_region(region)
	{
		if (region->childs_copy)
			madvise(first_page(region), pages_size(region), MADV_DONTFORK);
		free(region->childs_copy);
		region->childs_copy = NULL;
	}
	pthread_mutex_unlock(&lock);
	errno = saved_errno;
}

/* Small objects share pages, so all pages are replaced before any is filled. */
static void after_fork_in_child(void)
{
	static const char complaint[] =
		"slabd: there is no memory to copy this process's arrays for its child\n";
	struct region *region;

	fork_depth++;
	for_each_region(region) fork_lacks_memory |=
		region->size && mmap(first_page(region), pages_size(region), PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED;
	if (fork_lacks_memory) {
		(void)!write(STDERR_FILENO, complaint, sizeof(complaint) - 1);
		_exit(EX_OSERR);
	}
	for_each_region(region)
	{
		memcpy(region->start, region->childs_copy, region->size);
		free(region->childs_copy);
		list_remove(&region->link);
	}
	pthread_mutex_unlock(&lock);
}

bool regions_watch_forks(void)
{
	return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}
