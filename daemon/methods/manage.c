/* The methods that make, change and destroy caches. */
#include <fcntl.h>

#include "daemon/cache/change.h"
#include "daemon/cache/create.h"
#include "daemon/cache/destroy.h"
#include "daemon/cache/registry.h"
#include "daemon/config/reload.h"
#include "daemon/methods/methods.h"
#include "daemon/peers/peers.h"
#include "daemon/peers/sweep.h"
#include "proto/varlink/options.h"

static void wake_to_describe(struct waiter *waiter, const struct failure *failure)
{
	struct call *call = call_of_waiter(waiter);

	if (failure)
		request_fail(&call->request, failure);
	else
		call_fail_if(call, reply_with_cache(call));
}

static void wake_from_creation(struct waiter *waiter, const struct failure *failure)
{
	struct call *call = call_of_waiter(waiter);

	if (failure)
		request_fail(&call->request, failure);
	else
		call_fail_if(call, reply_with_new_cache(call));
}

/* Room has been made, or another call's creation of this name has ended, even if it failed. */
static void wake_to_create(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	call_fail_if(call, handle_create_cache(call));
}

/* Another user could have made a cache under a name that the caller is known to use, to read it. */
static int create_existing(struct call *call, const struct options *wanted)
{
	const struct cache *cache = call->cache;
	const uid_t owner = cache->options.owner;

	if (!caller_is_user(call->caller, owner) && !is_administrator(owner) &&
	    !cache->ledger.header->declared && !option_is_given(wanted, OPTION(owner)))
		return fail(EEXIST, "cache \"%s\" exists, and its owner is another user, %u",
			    cache->name, owner);
	return options_agree(&cache_option_table, cache->name, &cache->options, wanted)
		       ?: reply_with_cache(call);
}

/* Only a memfd is sure not to block whoever reads or closes it. */
static int prototype_take(struct call *call, int *ret)
{
	struct inbox *inbox = &call->request.connection->inbox;

	if (!inbox->fd_count || fcntl(inbox->fds[0], F_GET_SEALS) < 0)
		return fail(EINVAL, "prototype_size needs the prototype itself, passed as a memfd");
	*ret = inbox->fds[--inbox->fd_count];
	return 0;
}

static void prototype_put_back(struct call *call, int *fd)
{
	struct inbox *inbox = &call->request.connection->inbox;

	if (*fd >= 0)
		inbox->fds[inbox->fd_count++] = take_fd(fd);
}

static int create_new(struct call *call, const char *name, struct options *options,
		      int *prototype_fd)
{
	const struct ucred *credentials = &call->caller->credentials;
	struct cache *cache;
	int r = access_check_assign(call->caller, options);

	if (r < 0)
		return r;
	option_default(options, OPTION(owner), credentials->uid);
	option_default(options, OPTION(group), credentials->gid);
	r = options_complete(options);
	if (r < 0)
		return r;
	if (call_make_room(call, options->owner, cache_creation_need(options), wake_to_create)) {
		prototype_put_back(call, prototype_fd);
		return 0;
	}
	r = cache_create(name, options, *prototype_fd, &cache);
	if (r < 0)
		return r;
	*prototype_fd = -1;
	call_set_cache(call, cache);
	progress_follow(call);
	list_append(&cache->awaiting_ready, &call_waiter(call, wake_from_creation)->link);
	return 0;
}

int handle_create_cache(struct call *call)
{
	const char *name = field_string(call->parameters, "name");
	struct cache *cache = registry_find(name);
	AUTO_CLOSE int prototype_fd = -1;
	struct options wanted;

	if (cache && !cache_is_ready(cache)) {
		list_append(&cache->awaiting_ready, &call_waiter(call, wake_to_create)->link);
		return 0;
	}
	if (field_integer(call->parameters, "prototype_size") > 0 &&
	    prototype_take(call, &prototype_fd) < 0)
		return -EINVAL;
	if (name_check(name) < 0 || options_from_json(&wanted, call->parameters) < 0)
		return -EINVAL;
	if (!cache)
		return create_new(call, name, &wanted, &prototype_fd);
	call_set_cache(call, cache);
	return create_existing(call, &wanted);
}

/* The cache's options, with the changes that the call asks for. */
static int options_changed(const struct call *call, struct options *ret)
{
	struct options wanted;
	int r = options_from_json(&wanted, call->parameters);

	if (r < 0)
		return r;
	r = access_check_assign(call->caller, &wanted);
	if (r < 0)
		return r;
	*ret = call->cache->options;
	for_each_option(spec) {
		if (!option_is_given(&wanted, spec))
			continue;
		if (!spec->changeable)
			return fail(EINVAL, "%s cannot change on a live cache", spec->field);
		option_set(ret, spec, option_get(&wanted, spec));
	}
	return options_complete(ret);
}

static void wake_to_set(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	call_fail_if(call, handle_set_cache(call));
}

int handle_set_cache(struct call *call)
{
	struct options options;
	struct booking booking;
	int r = call_find_own_cache(call);

	if (r < 0)
		return r;
	r = options_changed(call, &options);
	if (r < 0)
		return r;
	if (call_make_room(call, options.owner, change_need(call->cache, &options), wake_to_set))
		return 0;
	progress_follow(call);
	r = change_book(call->cache, &options, &booking);
	booking_cancel(&booking);
	return r ?: change_apply(call->cache, &options, call_waiter(call, wake_to_describe));
}

int handle_reload(struct call *call)
{
	if (!is_administrator(call->caller->credentials.uid))
		return fail_access(call->caller,
				   "only root or the daemon's own user may reload it");
	reload_request(RELOAD_STRICT, call_waiter(call, call_wake_to_reply));
	return 0;
}

static void wake_to_destroy(struct waiter *waiter, const struct failure *unused)
{
	struct call *call = call_of_waiter(waiter);

	if (field_is_true(call->parameters, "unless_attached") && peers_alive(call->cache))
		call_fail_if(call, fail(EBUSY, "cache \"%s\" has attachments", call->cache->name));
	else
		cache_destroy(call->cache, field_is_true(call->parameters, "force"),
			      call_waiter(call, call_wake_to_reply));
}

/* It sweeps first: what a client held when it died a moment ago is no reason to refuse. */
int handle_destroy_cache(struct call *call)
{
	int r = call_find_own_cache(call);

	if (r == 0)
		sweep_request(call->cache, call_waiter(call, wake_to_destroy));
	return r;
}
