// Every public op.
#pragma once

#include <spool/ops/activation.h>
#include <spool/ops/arithmetic.h>
#include <spool/ops/compare.h>
#include <spool/ops/complex.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementary.h>
#include <spool/ops/gamma.h>
#include <spool/ops/in_place.h>
#include <spool/ops/index.h>
#include <spool/ops/join.h>
#include <spool/ops/lerp.h>
#include <spool/ops/matmul.h>
#include <spool/ops/random.h>
#include <spool/ops/reduce.h>
#include <spool/ops/regions.h>
#include <spool/ops/scan.h>
#include <spool/ops/shapes.h>
#include <spool/ops/softmax.h>
#include <spool/ops/special.h>
#include <spool/ops/views.h>
