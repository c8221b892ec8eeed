/* A real daemon and real client processes for each test. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <slabd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "proto/shm/cache/layout.h"
#include "proto/varlink/wire.h"

#include <cmocka.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED false
#endif

#define PATIENCE_MS 20000
#define NOBODY 65534

/* daemon.c */
extern struct fixture {
	char directory[64];
	char socket[80];
	pid_t daemon;
	slabd *link;
} fixture;

/* The state, if any, is the reap interval; by default no tick comes during a test. */
int fixture_setup(void **state);
int fixture_teardown(void **state);
/* Makes the fixture's directory, and sets the environment. With NULL, the socket is inside. */
void fixture_prepare(const char *socket);
#define TEST(function) cmocka_unit_test_setup_teardown(function, fixture_setup, fixture_teardown)
#define TICKING_TEST(function, interval)                                                    \
	cmocka_unit_test_prestate_setup_teardown(function, fixture_setup, fixture_teardown, \
						 (void *)(interval))

/* `prefix` is shell text that goes before the daemon's name. */
void daemon_start(const char *prefix, const char *arguments);
/* Checks that it exits cleanly, which under a sanitizer includes leaking nothing. */
void daemon_stop(void);
void daemon_kill(void);
/* Writes the config file, and reloads. */
void configure(const char *text);
/* Makes $TEST_DIRECTORY/faults, for a daemon that is started with tests/faults/shim.c. */
struct faults *faults_create(void);

#define OPTIONS_OF(...)                                                                    \
	(&(struct slabd_cache_options){ .struct_size = sizeof(struct slabd_cache_options), \
					__VA_ARGS__ })
/* These caches are closed when the test ends, unless cache_close() does it sooner. */
#define CREATE(name, ...) cache_create(name, OPTIONS_OF(__VA_ARGS__))
/*
 * With size classes, `size` is the largest of several, and the limit is so many objects of that. It
 * must be 64 KiB or more, so that each has a slab.
 */
#define CREATE_EITHER(name, with_classes, size, count, ...)                        \
	CREATE(name, .object_size = (size), .limit = (with_classes) ? 0 : (count), \
	       .min_object_size = (with_classes) ? 8 : 0,                          \
	       .limit_bytes = (with_classes) ? (uint64_t)(count) * (size) : 0, __VA_ARGS__)
slabd_cache *cache_create(const char *name, const struct slabd_cache_options *options);
slabd_cache *cache_open(const char *name);
void cache_close(slabd_cache *cache);
void close_at_teardown(void *thing, void (*close)(void *thing));
void close_now(void *thing);

struct slabd_object acquire(slabd_cache *cache);
slabd_peer peer_of(slabd_cache *cache);
/* A field of an object in the reply. */
int64_t reply_count(const char *method, const char *parameters, const char *object,
		    const char *field);
/* A field of GetCache. */
int64_t count_of(const char *cache, const char *field);
/* Makes the caches "c<first>" up to "c<end - 1>", of one object each, without attaching to them. */
void create_small_caches(long first, long end);
long count_caches(void);
/*
 * Opens, read-only, the daemon's "slabd" or "slabd-ledger" file of a cache, or its "slabd-queue" of
 * a queue.
 */
int daemon_file(const char *kind, const char *cache);
/* Asks the kernel, not the daemon. */
int64_t resident_bytes(const char *cache);
/* Acquires until -ENOSPC, expects that many distinct objects, and releases them. */
void assert_gives_out(slabd_cache *cache, size_t expected);

/* integrity.c */
/* What is wrong with a cache that nobody is using, or NULL. */
const char *integrity_problem(const char *cache);
/* An attachment's own mapping, to plant damage in. */
const struct view *cache_view(slabd_cache *cache);
/* Gives the daemon time to finish what it is doing. */
void assert_sound(const char *cache);

/* process.c */
struct child {
	pid_t pid;
	int channel;
};

/* The body's own end of the channel is `parent`. It must use REQUIRE, not cmocka. */
extern struct child parent;
struct child spawn(void (*body)(void *), void *argument);
void tell(struct child other, uint64_t value);
uint64_t hear(struct child other);
/* A body that acquires one object of a cache, says so, and waits to be killed. */
void hold_one(void *cache);
/* A body that keeps cache "c" growing and shrinking, and checks its objects, until it is told. */
void churn_until_told(void *cache);
void child_kill(struct child child);
void child_stop(struct child child);
/* Waits for it to return from its body. */
void child_join(struct child child);
void children_kill_all(void);
/* From now on, any system call but exiting kills this process. */
void forbid_system_calls(void);
/* From now on it fails with EPERM, in this thread and in those that it starts. */
void refuse_system_call(int number);
/* Where $EXPECTED_SKIPS is set, as in CI, a reason that it does not list fails the test instead. */
void skip_if(bool condition, const char *reason);
/* As root only; other users skip the test. */
void need_root(void);
void become(uid_t uid, gid_t supplementary_group);

#define REQUIRE(condition) ((condition) ? (void)0 : require_failed(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void require_failed(const char *condition, const char *file, int line);

/* Runs bash, expects the status, and returns both outputs, valid until the next call. */
const char *shell(int status, const char *format, ...) PRINTF_LIKE(2);
/* Raises this process's limit on descriptors as far as it can, and returns it. */
uint64_t allow_all_descriptors(void);
/* How often this process's threads have gone to sleep. */
long sleeps_so_far(void);
int count_descriptors(pid_t pid);
int count_cache_mappings(pid_t pid);

/* raw.c: the protocol without the library */
int raw_connect(void);
void raw_send(int socket, const char *text);
/* NULL when the daemon has hung up. `fds` may be NULL, or gets two. */
json_t *raw_receive(int socket, int *fds);
/* For a stream of short replies: it reads no further than the end of one. */
json_t *raw_receive_next(int socket);

uint64_t random_next(uint64_t *state);
/* $SEED, or 1. */
uint64_t test_seed(void);

void check_contains(const char *text, const char *part, const char *file, int line);
void check_result(int result, int expected, const char *words, const char *file, int line);
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
#define OK(call) check_result(call, 0, NULL, __FILE__, __LINE__)
#define FAILS(call, error, words) check_result(call, -(error), words, __FILE__, __LINE__)

#define EVENTUALLY(condition)                                                        \
	for (int64_t give_up_ms = now_ms() + PATIENCE_MS; !(condition); usleep(500)) \
		if (now_ms() > give_up_ms)                                           \
	fail_msg("never true: %s", #condition)
