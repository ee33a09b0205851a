// cuDNN's graph API: describe one operation, have its heuristics rank the engines that can do it, and make a plan of
// the first that is fit. Nothing is timed, so every run makes the same choice.
#include <spool/backends/cuda/cudnn.h>
#include <spool/core/error.h>

#if __has_include(<cudnn_graph.h>)

#include <spool/backends/cuda/dense.h>
#include <spool/backends/cuda/library.h>
#include <spool/core/cuda.h>
#include <spool/core/log.h>
#include <spool/core/window.h>

#include <cudnn_graph.h>

#include <map>
#include <optional>

namespace spool::detail::gpu {
namespace {

constexpr const char* kOp = "conv";

struct Library : SharedLibrary {
  Library() : SharedLibrary(kOp, concat("libcudnn.so.", CUDNN_MAJOR)) {}

  SPOOL_FIND(create, cudnnCreate);
  SPOOL_FIND(set_stream, cudnnSetStream);
  SPOOL_FIND(describe, cudnnGetErrorString);
  SPOOL_FIND(create_descriptor, cudnnBackendCreateDescriptor);
  SPOOL_FIND(destroy_descriptor, cudnnBackendDestroyDescriptor);
  SPOOL_FIND(set_attribute, cudnnBackendSetAttribute);
  SPOOL_FIND(get_attribute, cudnnBackendGetAttribute);
  SPOOL_FIND(finalize, cudnnBackendFinalize);
  SPOOL_FIND(execute, cudnnBackendExecute);

  void check(cudnnStatus_t status, const char* doing) const {
    if (status != CUDNN_STATUS_SUCCESS) fail(kOp, doing, " failed in cuDNN: ", describe(status));
  }

  /// False if cuDNN cannot do that. A lack of memory may pass, so it is an error and not an answer.
  bool can(cudnnStatus_t status, const char* doing) const {
    if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
      check(status, doing);
    return status == CUDNN_STATUS_SUCCESS;
  }
};

/// Null if it is not installed.
const Library* library() {
  static const Library* const loaded = []() -> const Library* {
    try {
      static const Library found;
      return &found;
    } catch (const Error& error) {
      write_log(LogLevel::kInfo, "convolutions do without cuDNN, after ", error.what());
      return nullptr;
    }
  }();
  return loaded;
}

/// Every object of the graph API is one of these: its attributes are set, and then it is finalized.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    library()->check(library()->create_descriptor(type, &made), "making a descriptor");
    owner_.reset(made, library()->destroy_descriptor);
  }

  cudnnBackendDescriptor_t handle() const { return owner_.get(); }

  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::initializer_list<T> values) {
    library()->check(library()->set_attribute(handle(), name, type, std::ssize(values), values.begin()),
                     "setting an attribute");
  }
  void set(cudnnBackendAttributeName_t name, std::initializer_list<int64_t> values) {
    set(name, CUDNN_TYPE_INT64, values);
  }
  /// The part then lives as long as this does.
  void set_part(cudnnBackendAttributeName_t name, const Descriptor& part) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part.handle()});
    parts_.push_back(part);
  }

  /// Returns how many values there are. For descriptors, `values` holds those that are to be filled in.
  template <class T>
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T* values, int64_t room) const {
    int64_t count = 0;
    library()->check(library()->get_attribute(handle(), name, type, room, &count, values), "reading an attribute");
    return count;
  }

  bool try_finalize() const { return library()->can(library()->finalize(handle()), "planning"); }
  void finalize() const { library()->check(library()->finalize(handle()), "finalizing a descriptor"); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> owner_;
};

/// The three kernels all relate an input x, a weight w and a result y. They differ in which of those they compute.
struct Direction {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t alpha, beta, convolution;
  std::array<cudnnBackendAttributeName_t, 3> tensors;  // x, w and y
  std::array<size_t, 3> operands;                      // where the call has those, counted from its output
};

constexpr Direction kForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
                             {1, 2, 0}};
constexpr Direction kByInput{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
                             {0, 2, 1}};
constexpr Direction kByWeight{
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
    {1, 0, 2}};

const Direction& direction_of(KernelId id) {
  if (id == KernelId::kConv) return kForward;
  return id == KernelId::kConvInputGrad ? kByInput : kByWeight;
}

/// All that decides a plan on one GPU.
struct Problem {
  KernelId id;
  Dtype dtype;
  bool may_use_tensor_cores;
  std::array<std::array<int64_t, 4>, 3> sizes{};  // of x, w and y
  std::array<int64_t, 2> stride{}, padding{}, dilation{};

  Problem(KernelId kernel, const KernelCall& call, bool allow_tf32)
      : id(kernel), dtype(call.output().dtype), may_use_tensor_cores(dtype != kFloat32 || allow_tf32) {
    const std::array operands{call.outputs[0], call.inputs[0], call.inputs[1]};
    for (size_t k = 0; k < 3; ++k)
      std::copy_n(operands[direction_of(id).operands[k]]->sizes.begin(), 4, sizes[k].data());
    const Window window = Window::of(call.attributes);
    for (const size_t axis : {0, 1}) {
      const Slide& slide = axis == 0 ? window.down : window.across;
      // A window with only one place comes with a stride of 1, but cuDNN checks the size of y against the stride.
      const int64_t room = sizes[0][2 + axis] + 2 * slide.padding - (slide.size - 1) * slide.dilation - 1;
      stride[axis] = sizes[2][2 + axis] == 1 ? room + 1 : slide.stride;
      padding[axis] = slide.padding;
      dilation[axis] = slide.size == 1 ? 1 : slide.dilation;
    }
  }

  auto operator<=>(const Problem&) const = default;

  int64_t numel(size_t k) const { return sizes[k][0] * sizes[k][1] * sizes[k][2] * sizes[k][3]; }

  /// Most engines index in 32 bits.
  bool fits_32_bits() const {
    const int64_t padded = std::max(sizes[0][2] + 2 * padding[0], sizes[0][3] + 2 * padding[1]);
    return std::max({numel(0), numel(1), numel(2), padded}) <= INT32_MAX;
  }

  /// Enough for copies of the operands with their channels last and padded, which the tensor cores need.
  int64_t most_workspace() const {
    return 2 * (numel(0) + numel(1) + numel(2)) * element_size(dtype) + (int64_t{128} << 20);
  }
};

cudnnDataType_t data_type(Dtype dtype) {
  if (is_half(dtype)) return dtype == kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return dtype == kFloat32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// The tensors are numbered as the call's operands are. The number of groups follows from their shapes.
Descriptor operation_of(const Problem& problem) {
  const Direction& direction = direction_of(problem.id);
  Descriptor operation(direction.operation);
  for (size_t k = 0; k < 3; ++k) {
    const auto [count, channels, height, width] = problem.sizes[k];
    Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, {data_type(problem.dtype)});
    tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, {count, channels, height, width});
    tensor.set(CUDNN_ATTR_TENSOR_STRIDES, {channels * height * width, height * width, width, 1});
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {static_cast<int64_t>(direction.operands[k]) + 1});
    tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kLoadAlignment});
    tensor.finalize();
    operation.set_part(direction.tensors[k], tensor);
  }

  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, {data_type(compute_dtype(problem.dtype))});
  convolution.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, {CUDNN_CROSS_CORRELATION});
  convolution.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2});
  convolution.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {problem.padding[0], problem.padding[1]});
  convolution.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {problem.padding[0], problem.padding[1]});
  convolution.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {problem.dilation[0], problem.dilation[1]});
  convolution.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {problem.stride[0], problem.stride[1]});
  convolution.finalize();
  operation.set_part(direction.convolution, convolution);

  if (problem.dtype == kFloat64) {
    operation.set(direction.alpha, CUDNN_TYPE_DOUBLE, {1.0});
    operation.set(direction.beta, CUDNN_TYPE_DOUBLE, {0.0});
  } else {
    operation.set(direction.alpha, CUDNN_TYPE_FLOAT, {1.0F});
    operation.set(direction.beta, CUDNN_TYPE_FLOAT, {0.0F});
  }
  return operation;
}

/// Engines with their settings, the likely fastest first.
std::vector<Descriptor> ranked_configurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set_part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, {mode});
  if (!heuristics.try_finalize()) return {};
  const auto results = [&](cudnnBackendDescriptor_t* into, int64_t room) {
    return heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, into, room);
  };
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> handles(results(nullptr, 0));
  for (auto& handle : handles) handle = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle();
  const int64_t count =
      handles.empty() ? 0 : std::min(results(handles.data(), std::ssize(handles)), std::ssize(handles));
  return {configurations.begin(), configurations.begin() + count};
}

/// The transforms of FFT and Winograd mix pixels that share no window: they spread an infinity, and lose small values
/// that lie beside large ones.
bool keeps_the_rules(const Descriptor& configuration, const Problem& problem) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.handle();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &handle, 1);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const int64_t count =
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(), std::ssize(notes));
  return std::ranges::all_of(std::span(notes).first(std::min(count, std::ssize(notes))), [&](auto note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && problem.may_use_tensor_cores);
  });
}

struct Plan {
  Descriptor graph;  // which the engine may refer to
  Descriptor descriptor;
  int64_t workspace = 0;
};

std::optional<Plan> make_plan(cudnnHandle_t handle, const Problem& problem) {
  if (!problem.fits_32_bits()) return {};
  const Descriptor operation = operation_of(problem);
  if (!operation.try_finalize()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set_part(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, {handle});
  if (!graph.try_finalize()) return {};
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : ranked_configurations(graph, mode)) {
      if (!keeps_the_rules(configuration, problem)) continue;
      Plan plan{graph, Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)};
      plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, {handle});
      plan.descriptor.set_part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.descriptor.try_finalize()) continue;
      plan.descriptor.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &plan.workspace, 1);
      if (plan.workspace <= problem.most_workspace()) return plan;
    }
  }
  write_log(LogLevel::kInfo, "cuDNN has no fit engine for a ", problem.dtype, " convolution of ",
            IntArrayRef(problem.sizes[0]), " with ", IntArrayRef(problem.sizes[1]), ", or for a gradient of it");
  return {};
}

/// One GPU's handle and plans. They are never destroyed, since a CUDA graph may hold their kernels.
struct Planner {
  std::mutex mutex;  // a handle, like a plan, serves one thread at a time
  bool has_started = false;
  cudnnHandle_t handle = nullptr;  // null if cuDNN does not run on this GPU
  std::map<Problem, std::optional<Plan>> plans;

  static Planner& of(Device device) {
    static auto* const all = new std::array<Planner, INT8_MAX + 1>;
    return (*all)[device.index()];
  }

  void start() {
    cudnnHandle_t made = nullptr;
    cudnnStatus_t status = library()->create(&made);
    if (status != CUDNN_STATUS_SUCCESS) {
      cuda::empty_cache();  // it needs memory of its own
      status = library()->create(&made);
    }
    if (library()->can(status, "starting")) {
      handle = made;
    } else {
      write_log(LogLevel::kWarn, "convolutions do without cuDNN, which did not start: ", library()->describe(status));
    }
    has_started = true;
  }

  /// Null if there is none. The GPU must be the current one.
  const Plan* plan_for(const Problem& problem) {
    const std::lock_guard lock(mutex);
    if (!has_started) start();
    if (handle == nullptr) return nullptr;
    auto found = plans.find(problem);
    if (found == plans.end()) found = plans.emplace(problem, make_plan(handle, problem)).first;
    return found->second ? &*found->second : nullptr;
  }
};

/// Take it before any other scratch. A graph keeps that of all its kernels, and they run one after another, so an
/// earlier one's will do: the workspaces of a whole network would add up to gigabytes.
void* workspace_for(Work& work, int64_t bytes) {
  if (bytes == 0) return nullptr;
  if (const GraphInMaking* graph = GraphInMaking::current()) {
    for (const Tensor& earlier : graph->memory) {
      if (earlier.numel() >= bytes) return earlier.data_ptr();
    }
  }
  return work.scratch<std::byte>(bytes);
}

}  // namespace

bool cudnn_takes(KernelId id, const KernelCall& call) {
  if (library() == nullptr) return false;
  const DeviceScope scope(call.output().device);
  // Without TF32, as that plan would serve with it too.
  return Planner::of(call.output().device).plan_for(Problem(id, call, false)) != nullptr;
}

void cudnn_convolve(Work& work, KernelId id, const KernelCall& call) {
  Planner& planner = Planner::of(work.queue().device);
  const Plan* plan = planner.plan_for(Problem(id, call, cuda::allow_tf32()));
  if (plan == nullptr) fail(call.op, "cuDNN has no engine for a result of shape ", call.output().sizes);
  void* const workspace = workspace_for(work, plan->workspace);
  const View first = dense_aligned(work, *call.inputs[0]);
  const View second = dense_aligned(work, *call.inputs[1]);

  Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  addresses.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                {call.output().data, first.data, second.data});
  addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, {1, 2, 3});
  addresses.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace});
  addresses.finalize();

  const std::lock_guard lock(planner.mutex);
  library()->check(library()->set_stream(planner.handle, work.queue().stream), "setting the stream");
  library()->check(library()->execute(planner.handle, plan->descriptor.handle(), addresses.handle()), "a convolution");
}

}  // namespace spool::detail::gpu

#else

namespace spool::detail::gpu {

bool cudnn_takes(KernelId /*id*/, const KernelCall& /*call*/) { return false; }

void cudnn_convolve(Work& /*work*/, KernelId /*id*/, const KernelCall& call) {
  fail(call.op, "Spool was built without cuDNN");
}

}  // namespace spool::detail::gpu

#endif
