#include "proto/shm/cache/claims.h"

#include <string.h>

static bool claims_open(const struct view *view, uint32_t count)
{
	return likely(count <= view->claims_opened) || view->open_claims(view, count);
}

uint32_t claims_end(const struct view *view)
{
	const uint32_t published = atomic_load(&view->header->claim_end);
	const uint32_t end = MIN(published, claims_max(&view->geometry));

	return claims_open(view, end) ? end : view->claims_opened;
}

int claim_add(const struct view *view, uint64_t claim)
{
	const uint32_t end =
		claim_reserved(claim) ? claims_max(&view->geometry) : view->geometry.magazines;

	for (uint32_t number = 0; number < end && claims_open(view, number + 1); number++) {
		if (word_peek(&view->claims[number]))
			continue;
		atomic_raise(&view->header->claim_end, number + 1);
		if (word_swap(&view->claims[number], 0, claim))
			return (int)number;
	}
	return -1;
}

void claims_sum_reserves(const struct view *view, uint64_t ret[CLASSES_MAX])
{
	memset(ret, 0, CLASSES_MAX * sizeof(*ret));
	for (uint32_t number = 0, end = claims_end(view); number < end; number++) {
		const uint64_t claim = atomic_load(&view->claims[number]);

		if (claim_class(claim) < view->geometry.classes)
			ret[claim_class(claim)] += claim_reserved(claim);
	}
}
