#pragma once

#include <spool/core/error.h>

#include <utility>
#include <vector>

namespace spool {
namespace detail {

template <class Key, class Value>
struct DictItem : std::pair<Key, Value> {
  using std::pair<Key, Value>::pair;
  DictItem(std::pair<Key, Value> both) : std::pair<Key, Value>(std::move(both)) {}

  const Key& key() const { return this->first; }
  Value& value() { return this->second; }
  const Value& value() const { return this->second; }
  const Value& operator*() const { return this->second; }
  const Value* operator->() const { return &this->second; }
};

}  // namespace detail

/// A vector of pairs, which can also be searched by key, as LibTorch's can. A search goes through them in order.
template <class Key, class Value>
struct OrderedDict : std::vector<detail::DictItem<Key, Value>> {
  using Item = detail::DictItem<Key, Value>;
  using std::vector<Item>::vector;
  using std::vector<Item>::operator[];

  operator std::vector<std::pair<Key, Value>>() const { return {this->begin(), this->end()}; }

  /// Null if there is none.
  const Value* find(const Key& key) const {
    for (const Item& item : *this) {
      if (item.first == key) return &item.second;
    }
    return nullptr;
  }
  Value* find(const Key& key) { return const_cast<Value*>(std::as_const(*this).find(key)); }
  bool contains(const Key& key) const { return find(key) != nullptr; }

  const Value& operator[](const Key& key) const {
    const Value* found = find(key);
    if (found == nullptr) detail::fail("OrderedDict", "there is no '", key, "'");
    return *found;
  }
  Value& operator[](const Key& key) { return const_cast<Value&>(std::as_const(*this)[key]); }

  std::vector<Key> keys() const { return column(&Item::first); }
  std::vector<Value> values() const { return column(&Item::second); }

 private:
  template <class Part>
  std::vector<Part> column(Part std::pair<Key, Value>::*part) const {
    std::vector<Part> all;
    all.reserve(this->size());
    for (const Item& item : *this) all.push_back(item.*part);
    return all;
  }
};

}  // namespace spool
