/*
 * Adding the slabs that demand.h asks for. Their pages are allocated before their objects are
 * published, so a lack of memory is an error here and never a fault in a client.
 */
#pragma once

#include "daemon/cache/work.h"
#include "daemon/memory/cost.h"
#include "daemon/memory/demand.h"

int grow_init(struct cache *cache);
/* What it would take for a class to have that many objects. */
struct need grow_need(const struct cache *cache, uint32_t class, uint64_t objects);
