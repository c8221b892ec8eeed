/*
 * Waiting for a release. A waiter arms the cache's bell, closes the magazines, and looks once more.
 * No magazine opens while the bell is armed, so the next release is announced, and rings it.
 *
 * With size classes that is not enough, since a stream of one class takes each object back as soon
 * as it is free, and room for a larger one never gathers. So the class that has waited longest gets
 * a *turn*, in which the acquires of other classes that can wait do so.
 *
 * Those may be just the ones who must go on before anything more can be released. So a turn lapses
 * when releases stop, and there is then a rest of three times as long. It also ends unless its
 * waiter keeps renewing it, so one that dies or stops holds nobody up.
 */
#pragma once

#include "proto/shm/cache/layout.h"

#define TURN_RENEWAL_MS 20

/* What an attachment remembers of its wait for one class, over any number of calls. */
struct class_wait {
	_Atomic int64_t since_ms, failed_ms; /* its first and latest failure */
	_Atomic uint32_t lapses;
};

/* Whether every release must be announced at once. */
bool shortage_lasts(const struct view *view);
/* Has every waiter look again. */
void shortage_wake(const struct view *view);
/* The same, for a release. */
void shortage_relieve(const struct view *view);

/* For a waiter that has found nothing. Returns whether it must look again within TURN_RENEWAL_MS.
 */
bool turn_request(const struct view *view, uint32_t class, struct class_wait *wait);
/* For one that has been served. */
void turn_end(const struct view *view, uint32_t class, struct class_wait *wait);
bool turn_is_anothers(const struct view *view, uint32_t class);
