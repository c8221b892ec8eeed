#include "daemon/config/check.h"

#include <stdio.h>

#include "daemon/memory/cost.h"
#include "daemon/queue/queue.h"
#include "proto/util/error.h"
#include "proto/util/parse.h"

static int check_budget(const struct config *config)
{
	uint64_t cost = 0;

	list_for_each(link, &config->declarations) {
		const struct declaration *declaration =
			container_of(link, struct declaration, link);
		const struct options *options =
			&config_find(config, declaration->name, "")->options;
		struct geometry geometry;

		geometry_compute(&geometry, options);
		cost += *declaration->queue ? queue_cost(&geometry, &declaration->queue_options)
					    : need_initial(&geometry, options).charged;
		if (cost > config->settings.memory)
			return fail(
				ENOMEM,
				"%s: the caches so far need %s, which is over the budget of %s (memory)",
				declaration->where, size_label(cost).text,
				size_label(config->settings.memory).text);
	}
	return 0;
}

static void report_counts(const char *path, unsigned caches, unsigned queues)
{
	printf("%s and its conf.d are valid, and declare %u cache%s", path, caches,
	       caches == 1 ? "" : "s");
	if (queues)
		printf(" and %u queue%s", queues, queues == 1 ? "" : "s");
	putchar('\n');
}

int config_check(const struct config_source *source)
{
	struct config config;
	int r = config_read(&config, source);

	if (r == 0)
		r = check_budget(&config);
	if (r == 0 && access(source->path, F_OK) < 0)
		printf("%s does not exist; any conf.d beside it is valid\n", source->path);
	else if (r == 0)
		report_counts(source->path, config.count - config.queue_count, config.queue_count);
	config_free(&config);
	return r;
}
