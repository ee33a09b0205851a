#include <spool/distributed/distributed.h>
#include <spool/spool.h>

int main() {  // NOLINT(bugprone-exception-escape)
  const spool::distributed::World world;
  return world.all_reduce(spool::ones({})).item<int>() == world.size() ? 0 : 1;
}
