/* Text that clients chose, as JSON that is safe to show. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "daemon/store/ledger.h"
#include "proto/util/error.h"

/* The text need not end within its `size` bytes. */
static inline json_t *text_to_json(const char *text, int size)
{
	char ended[CALL_SITE_SIZE + 1], escaped[4 * sizeof(ended)];

	snprintf(ended, sizeof(ended), "%.*s", size, text);
	text_escape(escaped, sizeof(escaped), ended);
	return json_string(escaped);
}

/* NULL if nobody has left a track. */
static inline json_t *track_to_json(const struct track *shared)
{
	const struct track track = *shared;

	if (!track.pid)
		return NULL;
	return json_pack("{si so so}", "pid", track.pid, "process",
			 text_to_json(track.process, sizeof(track.process)), "site",
			 text_to_json(track.site, sizeof(track.site)));
}

static inline json_t *process_to_json(const struct slot_record *record)
{
	return json_pack("{si so sI}", "pid", record->pid, "process",
			 text_to_json(record->process, sizeof(record->process)), "uid",
			 (json_int_t)record->uid);
}
