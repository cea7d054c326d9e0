/* Every format. */
#pragma once

#include "q4_0.h"
#include "q4_k.h"
#include "q5_0.h"
#include "q6_k.h"
#include "q8_0.h"
