/* Who may do what, and how much of it. These change user, so they need root. */
#include "tests/support/support.h"

#define ALICE 61001
#define BOB 61002
#define TEAM 61100

/* The build directory may be where other users cannot look, so they run a copy. */
static const char *as(int status, uid_t uid, const char *groups, const char *arguments)
{
	return shell(status,
		     "cd $TEST_DIRECTORY; [ -e slabctl ] || cp $(which slabctl) .; "
		     "setpriv --reuid=%u --regid=%u %s ./slabctl %s",
		     uid, uid, groups ?: "--clear-groups", arguments);
}

struct attempt {
	uid_t uid;
	gid_t group;
	int expected;
};

static void try_to_open(void *argument)
{
	const struct attempt *attempt = argument;
	slabd_cache *cache;

	become(attempt->uid, attempt->group);
	REQUIRE(slabd_cache_open(fixture.link, "c", &cache) == attempt->expected);
	REQUIRE(slabd_call(fixture.link, "io.slabd.Grow", "{\"name\":\"c\"}", NULL) ==
		attempt->expected);
}

#define ASSERT_OPENS(...) child_join(spawn(try_to_open, &(struct attempt){ __VA_ARGS__ }))

static void attaching_follows_owner_group_and_mode(void **state)
{
	need_root();
	as(0, ALICE, "--groups=61100", "create c --size 1 --group 61100");
	ASSERT_OPENS(ALICE, 0, 0);
	ASSERT_OPENS(BOB, TEAM, -EACCES);
	as(0, ALICE, NULL, "set c --mode 0640");
	ASSERT_OPENS(BOB, TEAM, -EACCES);
	as(0, ALICE, NULL, "set c --mode 0660");
	ASSERT_OPENS(BOB, TEAM, 0);
	ASSERT_OPENS(TEAM, 0, 0);
	ASSERT_OPENS(BOB, 0, -EACCES);
	assert_contains(as(1, BOB, NULL, "shrink c"), "may not use");
	assert_contains(as(1, BOB, NULL, "holders c"), "may not use");
	assert_contains(as(1, BOB, NULL, "verify c"), "may not use");
	cache_open("c");
}

static void only_the_owner_or_root_changes_or_destroys(void **state)
{
	need_root();
	as(0, ALICE, NULL, "create c --size 1 --mode 666");
	assert_contains(as(1, BOB, NULL, "destroy c"), "only root or its owner");
	assert_contains(as(1, BOB, NULL, "set c --mode 600"), "only root or its owner");
	assert_contains(as(1, BOB, NULL, "create c --size 1"), "another user");
	assert_contains(as(1, BOB, NULL, "reload"), "only root");
	assert_contains(as(1, ALICE, NULL, "set c --owner 61002"), "only root");
	assert_contains(as(1, ALICE, NULL, "set c --group 61100"), "not a member");
	assert_contains(as(1, ALICE, NULL, "create d --size 1 --owner 61002"), "only root");
	shell(0, "slabctl set c --owner 61002");
	as(0, BOB, NULL, "destroy c");

	shell(0, "slabctl create public --size 1 --mode 666");
	as(0, BOB, NULL, "create public --size 1");
}

static void grow_after_losing_permission(void *unused)
{
	slabd_cache *cache;

	become(BOB, 0);
	REQUIRE(slabd_cache_open(fixture.link, "c", &cache) == 0);
	tell(parent, 0);
	hear(parent);
	REQUIRE(slabd_acquire(cache, &(struct slabd_object){ 0 }) == 0);
}

static void an_attachment_outlasts_its_permission(void **state)
{
	struct child bob;

	need_root();
	shell(0, "slabctl create c --size 1 --mode 666");
	bob = spawn(grow_after_losing_permission, NULL);
	hear(bob);
	shell(0, "slabctl set c --mode 600");
	tell(bob, 0);
	child_join(bob);
}

static void acquire_for_another_user(void *parameters)
{
	become(BOB, 0);
	REQUIRE(slabd_call(fixture.link, "io.slabd.Acquire", parameters, NULL) == -EACCES);
}

static void a_peer_is_only_its_own_users_to_name(void **state)
{
	char parameters[64];

	need_root();
	snprintf(parameters, sizeof(parameters), "{\"name\":\"c\",\"peer\":\"%016llx\"}",
		 (unsigned long long)peer_of(CREATE("c", .object_size = 1, .mode = 0666)));
	child_join(spawn(acquire_for_another_user, parameters));
}

static void one_users_budget_is_not_anothers(void **state)
{
	need_root();
	configure("[daemon]\nmemory = 20M\nuser-memory = 8M\nuser-caches = 2");
	as(0, ALICE, NULL, "create a --size 1M --reserve 6");
	assert_contains(as(1, ALICE, NULL, "set a --reserve 9"), "user-memory");
	as(0, ALICE, NULL, "create a2 --size 1");
	assert_contains(as(1, ALICE, NULL, "create a3 --size 1"), "user-caches");
	as(0, BOB, NULL, "create b --size 1M --reserve 7");
	assert_contains(shell(1, "slabctl create r --size 1M --prewarm 7"),
			"daemon's budget of 20 MiB");
	shell(0, "slabctl set a --reserve 0; slabctl set b --reserve 0");
	as(0, ALICE, NULL, "shrink");
	assert_int_equal(count_of("b", "total_objects"), 7);
	shell(0, "slabctl create r --size 1M --prewarm 7");
	shell(0, "slabctl set a2 --owner 61002");
	as(0, ALICE, NULL, "create a3 --size 1");
}

static void a_reload_does_not_adopt_a_squatters_cache(void **state)
{
	need_root();
	as(0, BOB, NULL, "create frames --size 1");
	assert_contains(
		shell(1,
		      "printf '[cache frames]\\nsize=1' >$TEST_DIRECTORY/slabd.conf; slabctl reload"),
		"is user 61002's");
}

static void daemon_and_clients_need_share_only_the_socket(void **state)
{
	const char *contain = "unshare --pid --fork --kill-child --mount-proc --ipc --net";

	need_root();
	daemon_kill();
	shell(0,
	      "cd $TEST_DIRECTORY; contain='%s'; "
	      "$contain slabd --socket socket & daemon=$!; trap 'kill -9 $daemon' EXIT; "
	      "until slabctl create c --size 1k; do sleep 0.01; done; head -c 1M /dev/urandom >file; "
	      "$contain send <file | $contain receive | cmp - file || exit; "
	      "$contain holder c 3 >said & holder=$!; until [ -s said ]; do sleep 0.01; done; "
	      "active() { slabctl --json show c | jq -e \".cache.active_objects == $1\"; }; active 3 || exit; "
	      "kill -9 $holder; for _ in {1..2000}; do active 0 && exit; sleep 0.01; done; exit 1",
	      contain);
}

static void users_that_the_daemons_namespace_cannot_tell_apart_match_nobody(void **state)
{
	const char *as_owner = "setpriv --reuid=61000 --regid=61000 --clear-groups";

	need_root();
	skip_if(system("setpriv --reuid=61000 unshare --user true") != 0, "user-namespace");
	daemon_stop();
	shell(0,
	      "cd $TEST_DIRECTORY; chown -R 61000 .; mkdir bin; printf '#!/bin/sh\\nexec %s unshare --user --map-root-user "
	      "%%s \"$@\"' $PWD/daemon >bin/slabd; chmod +x bin/slabd",
	      as_owner);
	shell(0, "cp $(which slabd) $TEST_DIRECTORY/daemon");
	daemon_start("PATH=$TEST_DIRECTORY/bin:$PATH", "");

	assert_contains(as(1, ALICE, NULL, "create mine --size 1"), "no mapping in it");
	as(0, 61000, NULL, "create nobodys --size 1 --owner 65534 --group 65534 --mode 660");
	as(0, 61000, NULL, "create public --size 1 --mode 666");
	assert_contains(as(1, ALICE, NULL, "put nobodys /dev/null"), "no mapping in it");
	assert_contains(as(1, ALICE, NULL, "destroy nobodys"), "no mapping in it");
	as(0, ALICE, NULL, "put public /dev/null");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(attaching_follows_owner_group_and_mode),
		TEST(only_the_owner_or_root_changes_or_destroys),
		TEST(an_attachment_outlasts_its_permission),
		TEST(a_peer_is_only_its_own_users_to_name),
		TEST(one_users_budget_is_not_anothers),
		TEST(a_reload_does_not_adopt_a_squatters_cache),
		TEST(daemon_and_clients_need_share_only_the_socket),
		TEST(users_that_the_daemons_namespace_cannot_tell_apart_match_nobody),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
