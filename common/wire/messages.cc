#include "common/wire/messages.h"

#include "common/base/json.h"
#include "common/base/packing.h"

namespace rankwatch {

std::string encode(const Bootstrap& bootstrap) { return json::stored(bootstrap) + "\n"; }
std::string encode(const Order& order) { return packed(order); }
std::string encode(const Reply& reply) { return packed(reply); }

Bootstrap decode_bootstrap(std::string_view line) {
  try {
    return json::from_text<Bootstrap>(line);
  } catch (const Error&) {
    throw Error{"the launcher's first line is malformed"};  // the parser's own message would quote the keys
  }
}

Order decode_order(std::string_view bytes) { return unpacked<Order>(bytes); }
Reply decode_reply(std::string_view bytes) { return unpacked<Reply>(bytes); }

}  // namespace rankwatch
