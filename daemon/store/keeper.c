#include "daemon/store/keeper.h"

const struct keeper *keeper;
