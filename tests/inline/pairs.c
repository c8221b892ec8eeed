/*
 * pairs KIND: uses the inline functions on a cache of that kind, before and after a fork, and
 * prints how many of them fell back to the calls. It is C99 and C++, and is linked with --wrap.
 */
#include <errno.h>
#include <slabd-inline.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAIRS 1000
#define REQUIRE(condition) ((condition) ? (void)0 : (puts(#condition), exit(1)))

static int calls, has_classes;

#ifdef __cplusplus
extern "C" {
#endif
int real_acquire(slabd_cache *cache, struct slabd_object *ret) __asm__("__real_slabd_acquire");
int real_release(slabd_cache *cache, slabd_handle handle) __asm__("__real_slabd_release");
int real_acquire_size(slabd_cache *cache, size_t size,
		      struct slabd_object *ret) __asm__("__real_slabd_acquire_size");
int counted_acquire_size(slabd_cache *cache, size_t size,
			 struct slabd_object *ret) __asm__("__wrap_slabd_acquire_size");
int counted_acquire(slabd_cache *cache, struct slabd_object *ret) __asm__("__wrap_slabd_acquire");
int counted_release(slabd_cache *cache, slabd_handle handle) __asm__("__wrap_slabd_release");
#ifdef __cplusplus
}
#endif

int counted_acquire(slabd_cache *cache, struct slabd_object *ret)
{
	calls++;
	return real_acquire(cache, ret);
}

int counted_acquire_size(slabd_cache *cache, size_t size, struct slabd_object *ret)
{
	calls++;
	return real_acquire_size(cache, size, ret);
}

int counted_release(slabd_cache *cache, slabd_handle handle)
{
	calls++;
	return real_release(cache, handle);
}

static void use(slabd_cache *cache, int zeroes)
{
	struct slabd_object object;
	slabd_handle found, previous = 0;

	for (int i = -100; i < PAIRS; i++) {
		const size_t size = has_classes || i % 2 ? (size_t)(i + 100) % 100 + 1 : 100;

		if (i == 0) /* the first pairs have set up the magazines */
			calls = 0;
		REQUIRE((has_classes || i % 2 ? slabd_acquire_size_inline(cache, size, &object)
					      : slabd_acquire_inline(cache, &object)) == 0);
		REQUIRE(object.size == size && object.handle != previous);
		REQUIRE(slabd_handle_of(cache, object.data, &found) == 0 && found == object.handle);
		REQUIRE(!zeroes || *(char *)object.data == 0);
		memset(object.data, 1, object.size);
		REQUIRE(slabd_release_inline(cache, object.handle) == 0);
		previous = object.handle;
	}
	printf("%d ", calls);
	fflush(stdout);
	REQUIRE(slabd_release_inline(cache, previous) == -ESTALE);
	REQUIRE(slabd_acquire_size_inline(cache, 0, &object) == -EINVAL);
	REQUIRE(slabd_acquire_size_inline(cache, 101, &object) == -EMSGSIZE);
	REQUIRE(slabd_release_inline(cache, 0) == -ESTALE);
	REQUIRE(slabd_release_inline(cache, UINT64_MAX) == -ESTALE);
}

int main(int argc, char **argv)
{
	static struct slabd_cache_options options;
	struct slabd_object held;
	slabd_cache *cache;
	slabd *link;
	int status;

	REQUIRE(argc == 2);
	options.struct_size = sizeof(options);
	options.object_size = 100;
	has_classes = !strcmp(argv[1], "classes");
	options.min_object_size = has_classes ? 10 : 0;
	options.flags = !strcmp(argv[1], "zero")    ? SLABD_CACHE_ZERO
			: !strcmp(argv[1], "debug") ? SLABD_CACHE_POISON
						    : 0;
	REQUIRE(slabd_connect(NULL, &link) == 0);
	REQUIRE(slabd_cache_create(link, argv[1], &options, &cache) == 0);
	use(cache, options.flags == SLABD_CACHE_ZERO);
	REQUIRE(slabd_acquire_inline(cache, &held) == 0);
	if (fork() == 0) {
		REQUIRE(slabd_release_inline(cache, held.handle) == -ESTALE);
		use(cache, options.flags == SLABD_CACHE_ZERO);
		return 0;
	}
	REQUIRE(wait(&status) > 0 && status == 0);
	return -slabd_release(cache, held.handle);
}
