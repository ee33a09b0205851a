#include <spool/autograd/inspect.h>
#include <spool/core/cuda.h>
#include <spool/core/log.h>
#include <spool/core/observer.h>
#include <spool/core/tape.h>
#include <spool/core/text.h>

#include <chrono>
#include <fstream>
#include <iomanip>
#include <map>

namespace spool {

using namespace detail;

namespace {

using Clock = std::chrono::steady_clock;

/// Elements that a broadcast repeats count once.
int64_t bytes_of(Views views) {
  int64_t total = 0;
  for (const View* view : views) {
    if (view == nullptr) continue;
    int64_t bytes = element_size(view->dtype);
    for (int64_t axis = 0; axis < view->sizes.rank(); ++axis) bytes *= view->strides[axis] == 0 ? 1 : view->sizes[axis];
    total += bytes;
  }
  return total;
}

}  // namespace

class Profiler::Recorder : public Observer {
 public:
  static constexpr size_t kMostEvents = 1000000;

  struct Event {
    const char* name;
    bool is_backward;
    std::chrono::duration<double> start, length;
    int64_t bytes;
  };

  using Observer::stop_observing;

  std::vector<Event> events;
  std::map<std::pair<std::string_view, bool>, Row> rows;

 private:
  void time(const char* name, bool is_backward, const Proceed& proceed) {
    const bool is_outermost = !is_inside_;
    const ScopedValue inside(is_inside_, true);
    const int64_t bytes_before = bytes_;
    const size_t place = events.size();  // taken first, so that events are in the order of their starts
    if (place < kMostEvents) events.push_back({name, is_backward, Clock::now() - origin_, {}, 0});
    const Clock::time_point start = Clock::now();
    proceed();
    const Event event{name, is_backward, start - origin_, Clock::now() - start, bytes_ - bytes_before};
    if (place < kMostEvents) events[place] = event;
    if (!is_outermost) return;
    Row& row = rows[{name, is_backward}];
    row.calls += 1;
    row.seconds += event.length.count();
    row.bytes += event.bytes;
  }

  void on_op(const Call& call, const Tensors& /*outputs*/, const Proceed& proceed) override {
    const bool is_plumbing = call.op.kind >= Kind::kSource;  // "full" says less than "zeros" does
    time(is_plumbing ? blamed_op(call.op.name) : call.op.name, false, proceed);
  }

  void on_gradient(Entry& entry, std::span<Tensor> /*arrived*/, Gradients& /*results*/,
                   const Proceed& proceed) override {
    time(entry.op().name, true, proceed);
  }

  void on_kernel(const KernelCall& call, const Proceed& proceed) override {
    const auto run = [&] {
      proceed();
      bytes_ += bytes_of(call.outputs) + bytes_of(call.inputs);
      if (const Device device = call.output().device; device.is_cuda()) cuda::current_stream(device).synchronize();
    };
    is_inside_ ? run() : time(blamed_op(call.op), false, run);
  }

  Clock::time_point origin_ = Clock::now();
  int64_t bytes_ = 0;
  bool is_inside_ = false;
};

Profiler::Profiler() : recorder_(std::make_unique<Recorder>()) {}
Profiler::~Profiler() = default;

void Profiler::stop() { recorder_->stop_observing(); }

std::vector<Profiler::Row> Profiler::rows() const {
  std::vector<Row> all;
  for (const auto& [key, row] : recorder_->rows)
    all.push_back({std::string(key.first), key.second, row.calls, row.seconds, row.bytes});
  std::stable_sort(all.begin(), all.end(), [](const Row& a, const Row& b) { return a.seconds > b.seconds; });
  return all;
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  const std::vector<Profiler::Row> rows = profiler.rows();
  double total = 0;
  for (const Profiler::Row& row : rows) total += row.seconds;
  const auto line = [&](const auto& milliseconds, const auto& share, const auto& calls, const auto& bytes,
                        const auto& op) {
    out << concat(std::fixed, std::setprecision(3), std::setw(11), milliseconds, std::setprecision(1), std::setw(7),
                  share, std::setw(9), calls, std::setw(11), bytes, "  ", op, "\n");
  };
  line("ms", "%", "calls", "bytes", "op");
  for (const Profiler::Row& row : rows) {
    line(1e3 * row.seconds, total > 0 ? 100 * row.seconds / total : 0, row.calls,
         readable_bytes(static_cast<double>(row.bytes)), row.op + (row.is_backward ? " (backward)" : ""));
  }
  return out;
}

void Profiler::save_trace(const std::string& path) const {
  std::ofstream file(path);
  file.imbue(std::locale::classic());
  file << std::fixed << std::setprecision(3) << "{\"traceEvents\": [\n";
  for (const Recorder::Event& event : recorder_->events) {
    file << (&event == recorder_->events.data() ? "" : ",\n")
         << "{\"name\": " << json_string(concat(event.name, event.is_backward ? " (backward)" : ""))
         << R"(, "ph": "X", "pid": 1, "tid": 1, "ts": )" << 1e6 * event.start.count()
         << ", \"dur\": " << 1e6 * event.length.count() << R"(, "args": {"bytes": )" << event.bytes << "}}";
  }
  file << "\n]}\n";
  file.close();
  if (!file) fail("save_trace", path, " cannot be written: ", std::generic_category().message(errno));
  if (recorder_->events.size() == Recorder::kMostEvents)
    write_log(LogLevel::kWarn, path, " has only the first ", Recorder::kMostEvents, " events");
}

}  // namespace spool
