// Models, layers and losses.
#pragma once

#include <spool/nn/attention.h>
#include <spool/nn/functional.h>
#include <spool/nn/init.h>
#include <spool/nn/layers.h>
#include <spool/nn/linear.h>
#include <spool/nn/losses.h>
#include <spool/nn/norms.h>
#include <spool/nn/recurrent.h>
#include <spool/nn/sequential.h>
#include <spool/nn/serialize.h>
#include <spool/nn/utils.h>
