/* Arrays that grow as they are used. */
#pragma once

#include <string.h>

#include "proto/util/error.h"

/* Makes room for the element at `index`. New elements are zeros. `*size` counts elements. */
#define ARRAY_GROW(array, size, index) \
	array_grow((void **)(array), size, index, sizeof(__typeof__(**(array))))

static inline int array_grow(void **array, uint32_t *size, uint32_t index, size_t element_size)
{
	const size_t new_size = 2 * (size_t)index + 1;
	char *grown;

	if (index < *size)
		return 0;
	grown = reallocarray(*array, new_size, element_size);
	if (!grown)
		return fail_memory();
	memset(grown + *size * element_size, 0, (new_size - *size) * element_size);
	*array = grown;
	*size = new_size;
	return 0;
}
