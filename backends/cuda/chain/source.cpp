#include <spool/backends/cuda/chain/source.h>

#include <charconv>
#include <map>
#include <set>
#include <sstream>

extern "C" unsigned char spool_chain_links_ptx[];  // made of links.cu

namespace spool::detail::gpu {
namespace {

using Access = ChainSignature::Access;

/// What every chain's source has. T is the type that it computes in.
constexpr std::string_view kHelpers = R"(
struct Half { unsigned short bits; };
struct Bfloat { unsigned short bits; };

template <class S> T widen(S x) { return static_cast<T>(x); }
T widen(Bfloat x) { return __uint_as_float(unsigned{x.bits} << 16); }
T widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

void narrow(T& to, T x) { to = x; }
void narrow(Half& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
void narrow(Bfloat& to, float x) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

template <class S, int N> struct alignas(N * sizeof(S) < 16 ? N * sizeof(S) : 16) Pack { S of[N]; };

template <class S, int N, class F> Pack<S, N> load_packed(char* data, Index i, F offset) {
  return *reinterpret_cast<Pack<S, N>*>(data + offset(i));
}
template <class S, int N, class F> Pack<S, N> load_scattered(char* data, Index i, F offset) {
  Pack<S, N> pack;
#pragma unroll
  for (int e = 0; e < N; ++e) pack.of[e] = *reinterpret_cast<S*>(data + offset(i + e));
  return pack;
}
template <class S, int N, class F> void store_packed(char* data, Index i, F offset, Pack<S, N> pack) {
  *reinterpret_cast<Pack<S, N>*>(data + offset(i)) = pack;
}
template <class S, int N, class F> void store_scattered(char* data, Index i, F offset, Pack<S, N> pack) {
#pragma unroll
  for (int e = 0; e < N; ++e) *reinterpret_cast<S*>(data + offset(i + e)) = pack.of[e];
}
)";

/// Of a complex number, a chain reads the real part.
const char* stored_type(Dtype dtype) {
  switch (dtype) {
    case kBool:
      return "bool";
    case kUInt8:
      return "unsigned char";
    case kInt32:
      return "int";
    case kInt64:
      return "long long";
    case kFloat16:
      return "Half";
    case kBFloat16:
      return "Bfloat";
    case kFloat32:
    case kComplex64:
      return "float";
    default:
      return "double";
  }
}

/// The body of each chain_link<Id, T> in links.cu, by its id and whether T is double.
std::map<std::pair<KernelId, bool>, std::string_view> index_links() {
  constexpr std::string_view kStem = "chain_linkILi";  // as it is mangled; then come the id, `E`, and `f` or `d`
  const std::string_view text = reinterpret_cast<const char*>(spool_chain_links_ptx);
  std::map<std::pair<KernelId, bool>, std::string_view> bodies;
  for (size_t at = text.find(".entry"); at != std::string_view::npos; at = text.find(".entry", at + 1)) {
    int id = 0;
    const char* const after = std::from_chars(&text[text.find(kStem, at) + kStem.size()], &text.back(), id).ptr;
    const size_t first = text.find("\n{", at) + 2;
    bodies[{static_cast<KernelId>(id), after[1] == 'd'}] = text.substr(first, text.find("\n}", first) - first);
  }
  return bodies;
}

std::string replaced(std::string text, std::string_view old, std::string_view by) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += by.size()) text.replace(at, old.size(), by);
  return text;
}

/// A function whose body is a formula's PTX. Its braces keep the PTX's own names to itself.
void write_link(std::ostream& out, KernelId id, Dtype dtype) {
  const bool is_double = dtype == kFloat64;
  const std::string body = replaced(replaced(std::string(link_ptx(id, dtype)), "%", "%%"), "ret;", "bra done;");
  const std::string function = R"cuda(
T link@ID(T a, T b, T c) {
  T result;
  asm(R"({
    .reg .@TYPE in0, in1, in2, out;
    mov.@TYPE in0, %1; mov.@TYPE in1, %2; mov.@TYPE in2, %3;
    { @BODY }
    done: mov.@TYPE %0, out;
  })" : "=@KIND"(result) : "@KIND"(a), "@KIND"(b), "@KIND"(c));
  return result;
}
)cuda";
  const std::string typed =
      replaced(replaced(function, "@TYPE", is_double ? "f64" : "f32"), "@KIND", is_double ? "d" : "f");
  out << replaced(replaced(typed, "@ID", std::to_string(static_cast<int>(id))), "@BODY", body + '\n');
}

/// A lambda from an element's index to its offset.
void write_offset(std::ostream& out, const ChainSignature::Operand& operand) {
  out << "[](Index k) { Offset at = 0; ";
  for (const auto& [size, stride] : operand.axes) {
    if (size == 0) {
      out << "at += Offset(k) * " << stride << "; ";
    } else {
      out << "at += Offset(k % " << size << ") * " << stride << "; k /= " << size << "; ";
    }
  }
  out << "return at; }";
}

/// `run<N>` does N elements from the i-th on. All of its loads come first, so that they are under way together.
void write_run(std::ostream& out, const ChainSignature& chain, const std::string& parameters) {
  const size_t outputs = chain.outputs.size();
  const size_t inputs = chain.operands.size() - outputs;
  out << "template <int N> __forceinline__ void run(Index i" << parameters << ") {\n";
  for (size_t k = outputs; k < chain.operands.size(); ++k) {
    const ChainSignature::Operand& operand = chain.operands[k];
    if (operand.access == Access::kNumber) continue;
    out << "  const auto x" << k << " = load_" << (operand.access == Access::kPacked ? "packed<" : "scattered<")
        << stored_type(operand.dtype) << (operand.access == Access::kRepeated ? ", 1>(p" : ", N>(p") << k << ", i, ";
    write_offset(out, operand);
    out << ");\n";
  }
  for (size_t k = 0; k < outputs; ++k) out << "  Pack<Result, N> y" << k << ";\n";

  out << "#pragma unroll\n  for (int e = 0; e < N; ++e) {\n    Result r[" << chain.links.size() << "];\n";
  for (size_t k = outputs; k < chain.operands.size(); ++k) {
    const Access access = chain.operands[k].access;
    out << "    const T v" << k - outputs << " = ";
    if (access == Access::kNumber) {
      out << "p" << k << ";\n";
    } else {
      out << "widen(x" << k << (access == Access::kRepeated ? ".of[0]);\n" : ".of[e]);\n");
    }
  }
  // Each result is rounded to the chain's dtype, as if it had been stored.
  for (size_t k = 0; k < chain.links.size(); ++k) {
    const auto [a, b, c] = chain.links[k].inputs;
    out << "    narrow(r[" << k << "], link" << static_cast<int>(chain.links[k].id) << "(v" << int{a} << ", v" << int{b}
        << ", v" << int{c} << "));\n    const T v" << inputs + k << " = widen(r[" << k << "]);\n";
  }
  for (size_t k = 0; k < outputs; ++k) out << "    y" << k << ".of[e] = r[" << chain.outputs[k] - inputs << "];\n";
  out << "  }\n";

  for (size_t k = 0; k < outputs; ++k) {
    out << "  store_" << (chain.operands[k].access == Access::kPacked ? "packed(p" : "scattered(p") << k << ", i, ";
    write_offset(out, chain.operands[k]);
    out << ", y" << k << ");\n";
  }
  out << "}\n";
}

}  // namespace

std::string_view link_ptx(KernelId id, Dtype dtype) {
  static const auto* const bodies = new auto(index_links());
  const auto found = bodies->find({id, dtype == kFloat64});
  return found != bodies->end() ? found->second : std::string_view();
}

std::string chain_source(const ChainSignature& signature) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // a user's locale might put commas in numbers
  out << "using T = " << stored_type(compute_dtype(signature.dtype)) << ";\n"
      << "using Offset = " << (signature.fits_32_bits ? "int" : "long long") << ";\n"
      << "using Index = unsigned " << (signature.fits_32_bits ? "int" : "long long") << ";\n"
      << kHelpers << "using Result = " << stored_type(signature.dtype) << ";\n";
  std::set<KernelId> written;
  for (const ChainSignature::Link& link : signature.links) {
    if (written.insert(link.id).second) write_link(out, link.id, signature.dtype);
  }

  std::string parameters;
  std::string arguments;
  for (size_t k = 0; k < signature.operands.size(); ++k) {
    parameters += (signature.operands[k].access == Access::kNumber ? ", T p" : ", char* p") + std::to_string(k);
    arguments += ", p" + std::to_string(k);
  }
  write_run(out, signature, parameters);

  out << "extern \"C\" __global__ __launch_bounds__(" << kChainBlock << ") void " << kChainKernelName
      << "(long long count" << parameters << ") {\n"
      << "  constexpr int kWidth = " << signature.width << ";\n"
      << "  const Index packs = Index(count) / kWidth;\n"
      << "  const Index first = Index(blockIdx.x) * blockDim.x + threadIdx.x;\n"
      << "#pragma unroll 1\n"
      << "  for (Index p = first; p < packs; p += Index(gridDim.x) * blockDim.x) run<kWidth>(p * kWidth" << arguments
      << ");\n";
  if (signature.has_remainder) {
    out << "  if (first < Index(count) % kWidth) run<1>(packs * kWidth + first" << arguments << ");\n";
  }
  out << "}\n";
  return out.str();
}

}  // namespace spool::detail::gpu
