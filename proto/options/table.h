/*
 * Every option of a cache, and below them those of a queue. To add one, add a row at the end of
 * its table, and its member or flag to the public struct in slabd.h. The rest follows from the
 * row: the JSON field, the slabctl flag, the config key, the Python keyword, the interface file
 * and the man page.
 *
 * Live caches are stored with their options in this order, so never move or remove a row. A cache
 * that was made before an option existed gets the option's default.
 *
 *	NUMBER(name, flag, kind, min, max, default, when, help)
 *	SWITCH(name, flag, public flag, when, help)
 *
 *	name	the JSON field, and the member of struct options and of struct slabd_cache_options
 *	flag	the slabctl flag and config key, or "" if only a program can set the option
 *	kind	how the value is written: an enum value_kind without its prefix
 *	default	COMPUTED if it depends on other options or on the caller
 *	when	FIXED at creation, or CHANGEABLE on a live cache
 */
#pragma once

/* clang-format off */
#define CACHE_OPTIONS(NUMBER, SWITCH) \
	NUMBER(object_size, "size", SIZE, 1, OBJECT_SIZE_MAX, COMPUTED, FIXED, \
	       "bytes in an object, up to 16 GiB") \
	NUMBER(align, "align", SIZE, 1, ALIGN_MAX, COMPUTED, FIXED, \
	       "a power of two, up to 2 MiB (default 64, or less for smaller objects)") \
	NUMBER(prewarm, "prewarm", COUNT, 0, OBJECTS_MAX, 0, CHANGEABLE, \
	       "objects to make at once") \
	NUMBER(reserve, "reserve", COUNT, 0, OBJECTS_MAX, 0, CHANGEABLE, \
	       "objects that are never reaped") \
	NUMBER(limit, "limit", COUNT, 1, OBJECTS_MAX, COMPUTED, FIXED, \
	       "objects at most (default: what fits in 4 GiB, from 16 to 2^24)") \
	NUMBER(prototype_size, "", SIZE, 0, OBJECT_SIZE_MAX, 0, FIXED, \
	       "bytes that are copied over the start of an object at every acquire") \
	NUMBER(max_readers, "max-readers", COUNT, 1, READERS_MAX, 16, FIXED, \
	       "borrows of one object at a time, up to 1024 (default 16)") \
	NUMBER(offer_timeout_ms, "offer-timeout", DURATION, 1, YEAR_MS, 5 * MINUTE_MS, FIXED, \
	       "when untaken offers expire: up to a year, or never (default 5min)") \
	NUMBER(owner, "owner", USER, 0, ID_MAX, COMPUTED, CHANGEABLE, \
	       "the owner (default: the creator)") \
	NUMBER(group, "group", GROUP, 0, ID_MAX, COMPUTED, CHANGEABLE, \
	       "the group (default: the creator's)") \
	NUMBER(mode, "mode", MODE, 0, 0777, 0600, CHANGEABLE, \
	       "who may attach; that takes both r and w (default 0600)") \
	SWITCH(zero, "zero", SLABD_CACHE_ZERO, FIXED, \
	       "clear an object at every acquire") \
	SWITCH(no_reap, "no-reap", SLABD_CACHE_NO_REAP, FIXED, \
	       "never give memory back, for pages that a device pins") \
	SWITCH(poison, "poison", SLABD_CACHE_POISON, FIXED, \
	       "debug: catch a write after release, at the next acquire") \
	SWITCH(red_zone, "red-zone", SLABD_CACHE_RED_ZONE, FIXED, \
	       "debug: catch an overrun, at release") \
	SWITCH(track, "track", SLABD_CACHE_TRACK, FIXED, \
	       "debug: record who last acquired and released, and where") \
	NUMBER(min_object_size, "min-size", SIZE, 0, OBJECT_SIZE_MAX, 0, FIXED, \
	       "give the cache size classes, from this size up to --size") \
	NUMBER(limit_bytes, "limit-bytes", SIZE, 0, LIMIT_BYTES_MAX, 0, FIXED, \
	       "bytes of objects at most, up to 2 TiB (default with size classes: 4 GiB)") \
	SWITCH(temporary, "temporary", SLABD_CACHE_TEMPORARY, FIXED, \
	       "destroy the cache, with all in it, once nobody is attached") \
	NUMBER(max_meta_size, "max-meta-size", SIZE, 1, 4096, 64, FIXED, \
	       "bytes of metadata that a message may have, up to 4 KiB (default 64)") \
	/* New cache options go above this line. */

/* These are stored in order too. Their public struct is slabd_queue_options. */
#define QUEUE_OPTIONS(NUMBER, SWITCH) \
	SWITCH(broadcast, "broadcast", SLABD_QUEUE_BROADCAST, FIXED, \
	       "every subscriber borrows each message, and not one receiver") \
	NUMBER(depth, "depth", COUNT, 1, 1 << 20, 256, FIXED, \
	       "messages waiting at most, up to 2^20 (default 256)") \
	NUMBER(max_deliveries, "max-deliveries", COUNT, 1, 63, 1, FIXED, \
	       "deliveries before an unfinished message has failed, up to 63 (default 1)") \
	NUMBER(retain, "retain", COUNT, 0, 1 << 20, 0, FIXED, \
	       "a new subscriber starts with this many of the latest, up to the depth") \
	NUMBER(spin_us, "spin-us", COUNT, 0, UINT32_MAX, 0, FIXED, \
	       "microseconds that a call spins before it sleeps") \
	SWITCH(keep_failed, "keep-failed", SLABD_QUEUE_KEEP_FAILED, FIXED, \
	       "failed messages stay even when their memory is needed") \
	/* New queue options go above this line. */
/* clang-format on */
