#include "common/wire/messages.h"

#include "common/base/json.h"

namespace rankwatch {

std::string encode(const Bootstrap& bootstrap) { return json::text_of(json::store(bootstrap)) + "\n"; }
std::string encode(const Order& order) { return json::to_bytes(order); }
std::string encode(const Reply& reply) { return json::to_bytes(reply); }

Bootstrap decode_bootstrap(std::string_view line) {
  try {
    return json::from_text<Bootstrap>(line);
  } catch (const Error&) {
    throw Error{"the launcher's first line is malformed"};  // the parser's own message would quote the keys
  }
}

Order decode_order(std::string_view bytes) { return json::from_bytes<Order>(bytes); }
Reply decode_reply(std::string_view bytes) { return json::from_bytes<Reply>(bytes); }

}  // namespace rankwatch
