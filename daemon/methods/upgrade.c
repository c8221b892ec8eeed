/* What calls do about the caches of an earlier format that have not been converted yet. */
#include <string.h>

#include "daemon/methods/methods.h"
#include "daemon/migrate/migrate.h"

static void wake_to_handle(struct waiter *waiter, const struct failure *unused)
{
	call_handle(call_of_waiter(waiter));
}

static bool call_is(const struct call *call, const char *method)
{
	return strcmp(field_string(call->request.message, "method"), method) == 0;
}

/*
 * A process that is still attached must go on as it does while the daemon is away. Its library
 * takes a hang-up for that, and keeps looking for released objects, whereas an error would end its
 * wait.
 */
static bool call_is_from_old_process(const struct call *call, const struct migration *migration)
{
	return call_is(call, "io.slabd.Grow") && field_id(call->parameters, "peer") &&
	       migration_waits_for_processes(migration);
}

/* A cache that there is no room to convert must not be one that nobody can get rid of. */
static bool call_discards(const struct call *call, const struct migration *migration)
{
	return call_is(call, "io.slabd.DestroyCache") && field_is_true(call->parameters, "force") &&
	       access_check_manage(call->caller, migration_name(migration),
				   migration_options(migration)) == 0;
}

/* Returns whether it has answered the call, or will handle it later. */
static bool call_defer_for_upgrade(struct call *call)
{
	const char *name = field_string(call->parameters, "name");
	struct migration *migration =
		name ? migration_find(name, field_id(call->parameters, "id")) : NULL;
	const bool lists_all = !name && (call_is(call, "io.slabd.ListCaches") ||
					 call_is(call, "io.slabd.ListQueues"));
	const bool has_waited = call->has_waited_for_upgrade;

	call->has_waited_for_upgrade = true;
	if (!migration)
		return lists_all && !has_waited &&
		       migration_wait(NULL, call->caller, call_waiter(call, wake_to_handle));
	if (call_is_from_old_process(call, migration))
		request_reply_text(&call->request, NULL);
	else if (call->request.oneway && call_is(call, "io.slabd.Grow"))
		call_reply(call, json_object());
	else if (!has_waited && call_discards(call, migration) && migration_discard(migration))
		migration_wait(migration, call->caller, call_waiter(call, call_wake_to_reply));
	else if (has_waited ||
		 !migration_wait(migration, call->caller, call_waiter(call, wake_to_handle)))
		call_fail_if(call, migration_explain(migration, call->caller));
	return true;
}

void call_handle(struct call *call)
{
	if (!call_defer_for_upgrade(call))
		call_fail_if(call, call->handler(call));
}

json_t *upgrades_describe(const struct caller *caller)
{
	json_t *upgrades = json_array();

	for (struct migration *migration = NULL; (migration = migration_next(migration));) {
		migration_explain(migration, caller);
		json_array_append_new(upgrades,
				      json_pack("{ss so ss}", "name", migration_name(migration),
						"id", id_to_json(migration_id(migration)),
						"message", error_last()));
	}
	return upgrades;
}
