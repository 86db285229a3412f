// A job of several roles, described in JSON. docs/roles.md gives the form.
#pragma once

#include <string>
#include <string_view>

#include "launcher/hosts/layout.h"

namespace rankwatch {

struct JobFile {
  Layout layout;
  Dialect dialect = Dialect::plain;
};

// `name` is for messages. Throws Error.
JobFile parse_job_file(std::string_view bytes, const std::string& name);

}  // namespace rankwatch
