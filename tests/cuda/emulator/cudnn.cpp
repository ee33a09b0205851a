// Stands in for the convolutions of cuDNN's graph API, with its checks of the arguments.
//
// Its heuristics rank first the engines that Spool must turn down, and running one of those ends the process. For a
// stride above 2 there are no others, so the tests cover the way without cuDNN too.
#include <spool/core/dtype.h>

#include "emulator.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <vector>

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using spool::Dtype;
using Name = cudnnBackendAttributeName_t;
using Numbers = std::vector<int64_t>;

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  bool is_fit = false;
  int64_t workspace = 0;
  bool is_supported = true;  // which shows only when its plan is finalized
};

const std::vector<Engine> kEngines{
    {{CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
    {{CUDNN_NUMERICAL_NOTE_FFT}},
    {{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4}},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
    {.notes = {}, .workspace = int64_t{1} << 30},
    {.notes = {}, .is_supported = false},
    {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}, true, 1 << 16},
    {{}, true}};

/// Each value of an attribute is kept in 64 bits, and a descriptor that is given as one is copied.
struct Descriptor {
  cudnnBackendDescriptorType_t type;
  bool is_final = false;
  std::map<Name, std::pair<cudnnBackendAttributeType_t, Numbers>> values{};
  std::map<Name, std::vector<Descriptor>> parts{};
  const Engine* engine = nullptr;

  const Numbers& get(Name name, cudnnBackendAttributeType_t wanted = CUDNN_TYPE_INT64) const {
    const auto found = values.find(name);
    if (found == values.end() || found->second.first != wanted)
      emulator::halt("cuDNN's attribute " + std::to_string(name) + " is missing, or has the wrong type");
    return found->second.second;
  }

  const Descriptor& part(Name name) const {
    if (!parts.contains(name)) emulator::halt("cuDNN's attribute " + std::to_string(name) + " is missing");
    return parts.at(name).at(0);
  }
};

Descriptor& descriptor_of(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

struct Operand {
  Dtype dtype;
  Numbers sizes, strides;
  int64_t id, alignment;
  void* data = nullptr;

  explicit Operand(const Descriptor& tensor)
      : dtype(std::map<int64_t, Dtype>{{CUDNN_DATA_HALF, spool::kFloat16},
                                       {CUDNN_DATA_BFLOAT16, spool::kBFloat16},
                                       {CUDNN_DATA_FLOAT, spool::kFloat32},
                                       {CUDNN_DATA_DOUBLE, spool::kFloat64}}
                  .at(tensor.get(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE).at(0))),
        sizes(tensor.get(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.get(CUDNN_ATTR_TENSOR_STRIDES)),
        id(tensor.get(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0)),
        alignment(tensor.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).at(0)) {}

  int64_t at(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
  }
  int64_t extent() const { return at(sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1) + 1; }

  std::vector<double> read(bool as_tf32) const {
    std::vector<double> all(extent());
    spool::detail::visit_dtype(dtype, [&]<class T>(T) {
      std::transform(static_cast<const T*>(data), static_cast<const T*>(data) + extent(), all.begin(),
                     [](T value) { return spool::detail::convert<double>(value); });
    });
    for (double& value : all) {
      if (as_tf32)
        value = std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000U) & ~0x1fffU);
    }
    return all;
  }

  void write(const std::vector<double>& all) const {
    spool::detail::visit_dtype(dtype, [&]<class T>(T) {
      std::ranges::transform(all, static_cast<T*>(data), [](double value) { return spool::detail::convert<T>(value); });
    });
  }
};

enum Role { kX, kW, kY };

/// The attributes of an operation. The first three of each kind, which follow one another, are its alpha, its beta
/// and its convolution.
struct Kind {
  Name alpha;
  std::array<Name, 3> tensors;
  Role result;
};

const std::map<cudnnBackendDescriptorType_t, Kind> kKinds{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
      kY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
      kX}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
      kW}}};

struct Convolution {
  Role result;
  std::vector<Operand> operands;
  Numbers stride, padding, dilation;

  /// Ends the process if the operation is not a valid one that overwrites its result.
  explicit Convolution(const Descriptor& operation) : result(kKinds.at(operation.type).result) {
    const Kind& kind = kKinds.at(operation.type);
    for (const Name name : kind.tensors) operands.emplace_back(operation.part(name));
    const Descriptor& settings = operation.part(static_cast<Name>(kind.alpha + 2));
    stride = settings.get(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    padding = settings.get(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    dilation = settings.get(CUDNN_ATTR_CONVOLUTION_DILATIONS);

    const Operand &x = operands[kX], &w = operands[kW], &y = operands[kY];
    const bool is_double = x.dtype == spool::kFloat64;
    const auto factor = [&](int name) {
      const int64_t bits =
          operation.get(static_cast<Name>(name), is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT).at(0);
      return is_double ? std::bit_cast<double>(bits) : std::bit_cast<float>(static_cast<int32_t>(bits));
    };
    bool is_valid =
        factor(kind.alpha) == 1 && factor(kind.alpha + 1) == 0 && w.dtype == x.dtype && y.dtype == x.dtype &&
        settings.get(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE).at(0) ==
            (is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) &&
        settings.get(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE).at(0) == CUDNN_CROSS_CORRELATION &&
        settings.get(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS).at(0) == 2 && x.sizes.at(0) == y.sizes.at(0) &&
        w.sizes.at(0) == y.sizes.at(1) && x.sizes[1] % w.sizes[1] == 0 && w.sizes[0] % (x.sizes[1] / w.sizes[1]) == 0;
    for (const size_t axis : {0, 1}) {
      const int64_t padded =
          x.sizes.at(2 + axis) + padding.at(axis) + settings.get(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS).at(axis);
      const int64_t span = (w.sizes.at(2 + axis) - 1) * dilation.at(axis) + 1;
      is_valid = is_valid && y.sizes.at(2 + axis) == (padded - span) / stride.at(axis) + 1;
    }
    if (!is_valid) emulator::halt("cuDNN was given a convolution whose parts do not agree");
  }

  /// Each term x w y of the sum that all three operations are derivatives of adds two of its factors to the third.
  void run(bool as_tf32) const {
    const Operand &x = operands[kX], &w = operands[kW], &y = operands[kY];
    std::array<std::vector<double>, 3> values;
    for (const Role role : {kX, kW, kY})
      values[role] = role == result ? std::vector<double>(operands[role].extent()) : operands[role].read(as_tf32);
    const int64_t filters_of_group = w.sizes[0] / (x.sizes[1] / w.sizes[1]);
    const int a = (result + 1) % 3;
    const int b = (result + 2) % 3;
    for (int64_t plane = 0; plane < y.sizes[0] * y.sizes[1]; ++plane) {
      const auto [image, filter] = std::div(plane, y.sizes[1]);
      for (int64_t tap = 0; tap < w.sizes[1] * w.sizes[2] * w.sizes[3]; ++tap) {
        const auto [line, j] = std::div(tap, w.sizes[3]);
        const auto [channel, i] = std::div(line, w.sizes[2]);
        for (int64_t place = 0; place < y.sizes[2] * y.sizes[3]; ++place) {
          const auto [down, across] = std::div(place, y.sizes[3]);
          const int64_t row = down * stride[0] + i * dilation[0] - padding[0];
          const int64_t column = across * stride[1] + j * dilation[1] - padding[1];
          if (row < 0 || row >= x.sizes[2] || column < 0 || column >= x.sizes[3]) continue;
          const std::array at{x.at(image, filter / filters_of_group * w.sizes[1] + channel, row, column),
                              w.at(filter, channel, i, j), y.at(image, filter, down, across)};
          values[result][at[result]] += values[a][at[a]] * values[b][at[b]];
        }
      }
    }
    operands[result].write(values[result]);
  }
};

Convolution convolution_of(const Descriptor& graph) { return Convolution(graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS)); }

/// Fills in the configurations that are given, and returns how many there are in all.
int64_t rank_engines(const Descriptor& heuristics, int64_t room, cudnnBackendDescriptor_t* configurations) {
  const Descriptor& graph = heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const bool has_fit_engines = std::ranges::max(convolution_of(graph).stride) <= 2;
  int64_t count = 0;
  for (const Engine& engine : kEngines) {
    if (engine.is_fit && !has_fit_engines) continue;
    if (count < room) {
      descriptor_of(configurations[count]) = {.type = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                              .is_final = true,
                                              .parts = {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {graph}}},
                                              .engine = &engine};
    }
    ++count;
  }
  return count;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "an emulated error"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (!emulator::has_context()) return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  *handle = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &descriptor_of(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name, cudnnBackendAttributeType_t type,
                                       int64_t count, const void* values) {
  Descriptor& descriptor = descriptor_of(handle);
  if (descriptor.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  for (int64_t k = 0; k < count; ++k) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const Descriptor& part = descriptor_of(static_cast<const cudnnBackendDescriptor_t*>(values)[k]);
      if (!part.is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
      descriptor.parts[name].push_back(part);
    } else {
      const size_t bytes = is_wide ? 8 : 4;
      descriptor.values[name].first = type;
      std::memcpy(&descriptor.values[name].second.emplace_back(), static_cast<const char*>(values) + k * bytes, bytes);
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = descriptor_of(handle);
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.engine = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
    if (!descriptor.engine->is_supported) return CUDNN_STATUS_NOT_SUPPORTED;
  }
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name, cudnnBackendAttributeType_t type,
                                       int64_t room, int64_t* count, void* values) {
  const Descriptor& descriptor = descriptor_of(handle);
  if (!descriptor.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  auto* const descriptors = static_cast<cudnnBackendDescriptor_t*>(values);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    *count = rank_engines(descriptor, room, descriptors);
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE && type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    descriptor_of(*descriptors) = {
        .type = CUDNN_BACKEND_ENGINE_DESCRIPTOR, .is_final = true, .engine = descriptor.engine};
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && type == CUDNN_TYPE_NUMERICAL_NOTE) {
    *count = std::min(room, std::ssize(descriptor.engine->notes));
    std::copy_n(descriptor.engine->notes.begin(), *count, static_cast<cudnnBackendNumericalNote_t*>(values));
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64) {
    *static_cast<int64_t*>(values) = descriptor.engine->workspace;
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
  const Descriptor& plan = descriptor_of(plan_handle);
  const Descriptor& pack = descriptor_of(pack_handle);
  if (!plan.is_final || !pack.is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  const Engine& engine = *plan.engine;
  if (!engine.is_fit) emulator::halt("an engine of cuDNN was run that is inexact, unrepeatable or too greedy");
  const auto pointer = [&](Name name, size_t k) {
    return std::bit_cast<void*>(pack.get(name, CUDNN_TYPE_VOID_PTR).at(k));
  };
  if (engine.workspace > 0 &&
      !emulator::is_device_memory(pointer(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 0), engine.workspace))
    return CUDNN_STATUS_BAD_PARAM;

  Convolution convolution =
      convolution_of(plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH));
  const Numbers& ids = pack.get(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (Operand& operand : convolution.operands) {
    operand.data = pointer(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, std::ranges::find(ids, operand.id) - ids.begin());
    if (std::bit_cast<int64_t>(operand.data) % operand.alignment != 0) return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
    if (!emulator::is_device_memory(operand.data, operand.extent() * spool::detail::element_size(operand.dtype)))
      return CUDNN_STATUS_BAD_PARAM_OUT_OF_BOUND;
  }
  const bool as_tf32 = convolution.operands[kX].dtype == spool::kFloat32 &&
                       std::ranges::count(engine.notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  return emulator::enqueue(handle->stream, [=] { convolution.run(as_tf32); }) == cudaSuccess
             ? CUDNN_STATUS_SUCCESS
             : CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
