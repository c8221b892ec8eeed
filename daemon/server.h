/* The listening socket. */
#pragma once

/* NULL means the default for this user. Refuses to take over from a daemon that is alive. */
int server_listen(const char *path);
/* Removes the socket file, if we made it. */
void server_stop(void);
const char *server_path(void);
