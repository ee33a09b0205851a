// The CPU backend's settings. Declared here and defined in backends/cpu/.
#pragma once

namespace spool {

/// How many threads an op may use, from 1 to 1024. Results are the same bits for any number.
/// The default is SPOOL_NUM_THREADS if that is set, and else the number of CPUs that the process may run on.
void set_num_threads(int count);
int get_num_threads();

/// The kernels in use: "baseline", "avx2" or "avx512". SPOOL_CPU overrides the choice.
const char* cpu_instruction_set();

}  // namespace spool
