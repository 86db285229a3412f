// Compresses messages with LZ4. Output and stacks repeat themselves, and compressing them takes less time than storing
// or encrypting the whole would.
#pragma once

#include <string>
#include <string_view>

namespace rankwatch {

// Appends the message in a form that `expanded` reads. It is compressed if it is long, and if that halves it.
void append_compressed(std::string& bytes, std::string_view message);
// Throws Error if the bytes are damaged.
std::string expanded(std::string_view bytes);

}  // namespace rankwatch
