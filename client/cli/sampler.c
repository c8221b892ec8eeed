#include "client/cli/sampler.h"

#include "client/cli/verbs.h"

static void add_rate(json_t *cache, const json_t *before, int64_t elapsed_ms)
{
	const int64_t acquired =
		field_integer(cache, "acquires") - field_integer(before, "acquires");
	const int64_t rate = before ? MAX(acquired, 0) * 1000 / MAX(elapsed_ms, 1) : 0;
	json_t *history = before ? json_incref(json_object_get(before, "history")) : json_array();

	json_array_append_new(history, json_integer(rate));
	if (json_array_size(history) > HISTORY_SAMPLES)
		json_array_remove(history, 0);
	json_object_set_new(cache, "acquires_per_second", json_integer(rate));
	json_object_set_new(cache, "history", history);
}

int sampler_update(struct sampler *sampler, const struct invocation *invocation)
{
	json_auto_t *reply = NULL, *queues = NULL, *previous = json_object();
	json_t *cache;
	size_t position;
	int r = ask(invocation, "io.slabd.ListCaches", json_object(), &reply);

	if (r == 0)
		r = queues_ask(invocation, NULL, &queues);
	if (r < 0)
		return r;
	queues_add_rates(queues, sampler->queues, now_ms() - sampler->taken_ms);
	json_decref(sampler->queues);
	sampler->queues = json_incref(queues);
	json_array_foreach(sampler->caches, position, cache)
		json_object_set(previous, field_string(cache, "id"), cache);
	json_decref(sampler->caches);
	sampler->caches = json_incref(json_object_get(reply, "caches"));
	json_array_foreach(sampler->caches, position, cache)
		add_rate(cache, json_object_get(previous, field_string(cache, "id")),
			 now_ms() - sampler->taken_ms);
	sampler->taken_ms = now_ms();
	return 0;
}
