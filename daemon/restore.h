/* The first thing that a daemon does: taking over what the service manager has kept for it. */
#pragma once

/*
 * Restores every stored cache, and lists those of an earlier format for migration. One that cannot
 * be restored is logged and left in the store as it was. `ret_listener` is the listening socket, or
 * -1 if none was passed.
 */
int restore_everything(int *ret_listener);
