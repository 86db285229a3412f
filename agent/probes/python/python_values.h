// Says what one Python object is: a value that can be printed, or something that holds other objects.
#pragma once

#include <functional>
#include <map>

#include "agent/probes/python/python_objects.h"

namespace rankwatch {

struct PythonValue {
  enum class Kind { unread, number, text, array, lock, sequence, dict, instance };

  Kind kind = Kind::unread;
  std::string text;               // as Python would print it; empty if it is too long, or a secret
  std::optional<Address> length;  // of a container, and of a string whose text is too long
};

class PythonValues {
 public:
  // `thread_of` gives the id of the thread that has a pthread_t, or 0.
  PythonValues(const PythonObjects& objects, std::function<int(Address)> thread_of)
      : objects_{objects}, thread_of_{std::move(thread_of)} {}

  PythonValue value_of(Address object);
  [[nodiscard]] std::vector<Address> elements_of(Address sequence, Address most) const;

 private:
  struct Type {
    std::uint64_t flags = 0;
    Strings names;  // its own, then those of its bases; none for what is no type

    [[nodiscard]] bool is_any(Words choices) const;
  };

  const Type& type_of(Address object);
  // It leaves out the text of containers.
  PythonValue own_value_of(Address object);
  [[nodiscard]] PythonValue value_of_instance(Address object, const Type& type) const;
  [[nodiscard]] std::string path_text(Address path) const;
  [[nodiscard]] std::string lock_text(Address lock, bool has_owner) const;

  const PythonObjects& objects_;
  std::function<int(Address)> thread_of_;
  std::map<Address, Type> types_;
};

}  // namespace rankwatch
