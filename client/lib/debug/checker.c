#include "client/lib/debug/checker.h"

#include <string.h>
#include <valgrind/memcheck.h>

#include "client/lib/attach/locate.h"

/* How far beyond the highest object that it has taken an overrun is sure to be seen. */
#define MARKED_AHEAD MIB

/* These are NULL unless the program has ASan's runtime. */
void asan_poison(const volatile void *start, size_t size) __asm__("__asan_poison_memory_region")
	__attribute__((weak));
void asan_unpoison(const volatile void *start, size_t size) __asm__("__asan_unpoison_memory_region")
	__attribute__((weak));

/* valgrind's other tools, such as its profilers, do not answer memcheck's requests. */
bool checker_is_watching(void)
{
	const char *wanted = secure_getenv("SLABD_CHECKER");

	if (wanted && strcasecmp(wanted, "off") == 0)
		return false;
	return asan_poison || VALGRIND_MAKE_MEM_DEFINED(&wanted, sizeof(wanted));
}

static void range_mark(const char *start, size_t size, bool is_ours)
{
	if (is_ours)
		(void)VALGRIND_MAKE_MEM_DEFINED(start, size);
	else
		(void)VALGRIND_MAKE_MEM_NOACCESS(start, size);
	if (asan_poison)
		(is_ours ? asan_unpoison : asan_poison)(start, size);
}

/* `start` is in the writable view. The same bytes of the view for borrows are marked alike. */
static void checker_mark(const slabd_cache *cache, const char *start, size_t size, bool is_ours)
{
	range_mark(start, size, is_ours);
	if (cache->mapping.borrowed)
		range_mark(cache->mapping.borrowed + (start - cache->objects), size, is_ours);
}

/* ASan takes a byte for every eight that are marked, so the range is marked only as it is met. */
static void mark_range_up_to(slabd_cache *cache, const char *end)
{
	struct mapping *mapping = &cache->mapping;
	const uint64_t opened = cache->opened_bytes;
	const uint64_t size = MIN((uint64_t)(end - cache->objects) + MARKED_AHEAD, opened);

	if (size <= mapping->marked_size)
		return;
	checker_mark(cache, cache->objects + mapping->marked_size, size - mapping->marked_size,
		     false);
	mapping->marked = cache->objects;
	mapping->marked_size = size;
}

/* The lock orders this after the marks of a thread that has just given the same object up. */
void checker_taken(slabd_cache *cache, uint32_t index, size_t size)
{
	struct location location;

	if (!object_locate(cache, index, &location))
		return;
	pthread_mutex_lock(&process_state_of(cache)->marking);
	mark_range_up_to(cache, location.data + location.class->stride);
	checker_mark(cache, location.data + size, location.class->stride - size, false);
	checker_mark(cache, location.data, size, true);
	pthread_mutex_unlock(&process_state_of(cache)->marking);
}

void checker_given_up(slabd_cache *cache, uint32_t index)
{
	struct location location;

	pthread_mutex_lock(&process_state_of(cache)->marking);
	if (handle_is_present(&cache->view, handle_make(0, index)) &&
	    object_locate(cache, index, &location) && !own_handle_of(cache, index))
		checker_mark(cache, location.data, location.class->stride, false);
	pthread_mutex_unlock(&process_state_of(cache)->marking);
}

void checker_forget(const struct mapping *mapping)
{
	if (!mapping->marked_size || !asan_unpoison)
		return;
	asan_unpoison(mapping->marked, mapping->marked_size);
	if (mapping->borrowed)
		asan_unpoison(mapping->borrowed, mapping->marked_size);
}

void checker_look_away(bool away)
{
	if (away)
		VALGRIND_DISABLE_ERROR_REPORTING;
	else
		VALGRIND_ENABLE_ERROR_REPORTING;
}

UNSEEN_BY_ASAN void checker_fill_unseen(void *bytes, int value, size_t size)
{
	for (volatile char *byte = bytes; size--;)
		*byte++ = (char)value;
}
