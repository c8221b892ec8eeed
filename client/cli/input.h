/* Objects' bytes, from standard input and to standard output. */
#pragma once

#include <slabd.h>

#include "proto/util/base.h"

/*
 * With `whole`, it reads until the end or until the largest object is full; otherwise it reads
 * once. With `wait`, it waits at the cache's limit. The object's size is then the length that was
 * read.
 */
int input_to_object(slabd_cache *cache, bool whole, bool wait, struct slabd_object *ret);
int input_read(void *bytes, size_t room, bool whole, size_t *ret);
int output_write(const void *bytes, size_t size);
void output_as_hex(const void *bytes, size_t size);
/* The last fields of a JSON object, and its end. */
void output_as_json(const struct slabd_object *object);
