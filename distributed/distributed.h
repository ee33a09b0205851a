// Data-parallel training under mpirun or Slurm. Link spool::distributed; docs/distributed.md is the manual.
#pragma once

#include <spool/distributed/data_parallel.h>
#include <spool/distributed/sampler.h>
#include <spool/distributed/world.h>
