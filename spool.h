// The whole public API.
#pragma once

#include <spool/autograd/anomaly.h>
#include <spool/autograd/checkpoint.h>
#include <spool/autograd/dot.h>
#include <spool/autograd/functional.h>
#include <spool/autograd/grad.h>
#include <spool/autograd/gradcheck.h>
#include <spool/autograd/profiler.h>
#include <spool/autograd/user_kernel.h>
#include <spool/autograd/user_op.h>
#include <spool/core/cpu.h>
#include <spool/core/cuda.h>
#include <spool/core/error.h>
#include <spool/core/grad_mode.h>
#include <spool/core/memory.h>
#include <spool/core/tensor.h>
#include <spool/io/idx.h>
#include <spool/nn/distributions.h>
#include <spool/nn/linear.h>
#include <spool/nn/losses.h>
#include <spool/nn/optimizers.h>
#include <spool/ops/ops.h>
