// Graphs as values.
#pragma once

#include <spool/autograd/functional.h>

#include <iosfwd>
#include <memory>
#include <string>

namespace spool {
namespace detail {
struct Recorded;
}

/// The ops that a function called. It is what that function would be had it captured everything by value: it holds
/// numbers as they were, and tensors by handle, so it reads their present elements and gives them gradients.
/// Copies are cheap, and many threads may call one at once.
class Graph {
 public:
  /// The arguments must have the shapes, dtypes and devices of the examples.
  Tensors operator()(const Tensors& arguments) const;

  /// How many ops a call runs.
  size_t size() const;

  /// A line for each op.
  friend std::ostream& operator<<(std::ostream& out, const Graph& graph);
  friend std::string to_dot(const Graph& graph);

 private:
  friend Graph record(const ManyToManyFunction& f, const Tensors& examples);
  explicit Graph(std::shared_ptr<const detail::Recorded> recorded) : recorded_(std::move(recorded)) {}

  std::shared_ptr<const detail::Recorded> recorded_;
};

/// Calls `f` once, on copies of the examples. Its writes to tensors from outside are left for the calls of the graph.
/// It is an error if `f` reads a value on the host, has a shape that depends on data, or calls `backward`.
Graph record(const ManyToManyFunction& f, const Tensors& examples);
Graph record(const ManyToOneFunction& f, const Tensors& examples);

/// In Graphviz's DOT language.
std::string to_dot(const Graph& graph);

}  // namespace spool
