/* How to tell what this process has made from what it has inherited. */
#pragma once

#include <stdint.h>

/* Differs between a process and its forked child. */
uint64_t process_identity(void);
/* For the child's handler. */
void process_count_fork(void);
