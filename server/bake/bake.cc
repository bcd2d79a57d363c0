#include "server/bake/bake.h"
