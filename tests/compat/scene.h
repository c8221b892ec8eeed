/* What scene.c and upgrade.c agree on. */
#pragma once

#define SCENE_OBJECT_SIZE 16384
#define SCENE_LIMIT 128
#define SCENE_HELD 20
/* The work queue's 256 cells then hold the end of one lap and the start of the next. */
#define SCENE_FIRST_SEQUENCE 510

/* The numbers that it prints, in order. A 0 ends them. */
enum {
	SCENE_ID,
	SCENE_PEER,
	SCENE_HELD_OBJECT,
	SCENE_OFFERED_TO_ANYONE,
	SCENE_OFFERED_TO_ITSELF,
	SCENE_PERSISTENT,
	SCENE_PUBLISHED,
	SCENE_OVERRUN,
	SCENE_SIZES,
};
