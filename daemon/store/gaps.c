#include "daemon/store/gaps.h"

#include <string.h>

#include "proto/util/array.h"

int gaps_reserve(struct gaps *gaps, uint32_t slabs)
{
	return ARRAY_GROW(&gaps->list, &gaps->capacity, slabs);
}

const struct extent *gaps_find(const struct gaps *gaps, uint64_t size)
{
	for (size_t i = 0; i < gaps->count; i++)
		if (gaps->list[i].size >= size)
			return &gaps->list[i];
	return NULL;
}

static size_t gaps_up_to(const struct gaps *gaps, uint64_t offset)
{
	size_t low = 0, high = gaps->count;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (gaps->list[middle].offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void gap_insert(struct gaps *gaps, size_t at, struct extent gap)
{
	if (!gap.size)
		return;
	memmove(&gaps->list[at + 1], &gaps->list[at], (gaps->count++ - at) * sizeof(gap));
	gaps->list[at] = gap;
}

static struct extent gap_remove(struct gaps *gaps, size_t at)
{
	const struct extent gap = gaps->list[at];

	memmove(&gaps->list[at], &gaps->list[at + 1], (--gaps->count - at) * sizeof(gap));
	return gap;
}

void gaps_take(struct gaps *gaps, struct extent extent)
{
	const size_t at = gaps_up_to(gaps, extent.offset) - 1;
	const struct extent gap = gap_remove(gaps, at);
	const uint64_t end = extent.offset + extent.size;

	gap_insert(gaps, at, (struct extent){ end, gap.offset + gap.size - end });
	gap_insert(gaps, at, (struct extent){ gap.offset, extent.offset - gap.offset });
}

void gaps_give_back(struct gaps *gaps, struct extent extent)
{
	size_t at = gaps_up_to(gaps, extent.offset);

	if (at < gaps->count && gaps->list[at].offset == extent.offset + extent.size)
		extent.size += gap_remove(gaps, at).size;
	if (at && gaps->list[at - 1].offset + gaps->list[at - 1].size == extent.offset) {
		const struct extent below = gap_remove(gaps, --at);

		extent = (struct extent){ below.offset, below.size + extent.size };
	}
	gap_insert(gaps, at, extent);
}
