#include "diagnostics/reports/html/markup.h"

#include "common/base/text.h"

namespace rankwatch {

extern const char* const kPageStyle;
extern const char* const kPageScript;

std::string Html::escaped(std::string_view text) {
  std::string result;
  for (const char one : printable(text)) {
    if (one == '<' || one == '>' || one == '&' || one == '"' || one == '\'') {
      result += strf("&#{};", static_cast<int>(one));
    } else {
      result += one;
    }
  }
  return result;
}

std::string page_of(const std::string& title, const Html& body) {
  return strf(
      "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport "
      "content='width=device-width,initial-scale=1'>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; script-src "
      "'unsafe-inline'\">\n"
      "{}\n<style>\n{}</style>\n<main>\n{}</main>\n<script>\n{}</script>\n</html>\n",
      Html{}.add("<title>{}</title>", title).text(), kPageStyle, body.text(), kPageScript);
}

}  // namespace rankwatch
