/*
 * Shows valgrind's memcheck, or ASan in a program that was built with it, which bytes of a cache
 * are the program's. Only an attachment that is `checked` comes here. SLABD_CHECKER=off prevents
 * that.
 */
#pragma once

#include "client/lib/cache.h"

#define UNSEEN_BY_ASAN __attribute__((no_sanitize_address))

bool checker_is_watching(void);
/* The object is now the program's, up to `size`. */
void checker_taken(slabd_cache *cache, uint32_t index, size_t size);
/* The attachment has given up a use of the object, though it may have another. */
void checker_given_up(slabd_cache *cache, uint32_t index);
/* Before a mapping goes, since its addresses may be used again. */
void checker_forget(const struct mapping *mapping);

/* The library's own look at poison and red zones is no fault. Calls nest. */
void checker_look_away(bool away);
/* memset(), in a way that ASan does not see. */
void checker_fill_unseen(void *bytes, int value, size_t size);
