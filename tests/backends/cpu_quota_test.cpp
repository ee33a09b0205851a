#include <spool/backends/cpu/cpu_quota.h>

#include "support/files.h"

namespace spool::test {
namespace {

class CpuQuota : public FileTest {
 protected:
  void set(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((folder / name).parent_path());
    write(text + "\n", name);
  }
  std::optional<double> quota() const { return detail::cpu::cpu_quota(folder); }
};

TEST_F(CpuQuota, IsTheLeastOfAGroupAndThoseAbove) {
  EXPECT_EQ(quota(), std::nullopt);
  set("proc/self/mountinfo", "1 0 8:1 / / rw - ext4 disk rw\n2 1 0:9 / /groups rw shared:4 - cgroup2 cgroup2 rw");
  set("proc/self/cgroup", "0::/pod/box");
  set("groups/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(quota(), std::nullopt);
  set("groups/pod/box/cpu.max", "400000 100000");
  EXPECT_EQ(quota(), 4);
  set("groups/pod/cpu.max", "75000 50000");
  EXPECT_EQ(quota(), 1.5);
  set("proc/self/cgroup", "0::/");
  set("groups/cpu.max", "300000 100000");
  EXPECT_EQ(quota(), 3);
}

TEST_F(CpuQuota, IsFoundInVersionOneWhereOnlyTheContainersGroupIsMounted) {
  set("proc/self/mountinfo",
      "2 1 0:8 /box /sets ro - cgroup cgroup rw,cpuset\n3 1 0:9 /box /time ro - cgroup cgroup rw,cpu,cpuacct");
  set("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box/job\n0::/");
  for (const std::string group : {"time/", "time/job/"}) {
    set(group + "cpu.cfs_quota_us", "-1");
    set(group + "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(quota(), std::nullopt);
  set("time/cpu.cfs_quota_us", "250000");
  EXPECT_EQ(quota(), 2.5);
  set("time/job/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(quota(), 0.5);
}

}  // namespace
}  // namespace spool::test
