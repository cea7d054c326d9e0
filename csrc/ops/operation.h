/* What every operation is built from. */
#pragma once

#include "../runtime/memory.h"
#include "../runtime/team.h"
#include "ops.h"
#include "staging.h"
#include "tuning.h"
#include "view.h"
