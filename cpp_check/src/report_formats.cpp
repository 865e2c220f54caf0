#include "report_formats.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace voxrecipe {
namespace {

std::string json(std::string_view text) { return '"' + without_controls(text, "\"\\") + '"'; }

template <class Items, class Render>
std::string json_list(const Items& items, Render render) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + render(item);
  return "[" + text + "]";
}

std::string json_number(double number) { return std::isfinite(number) ? cat(number) : "null"; }

std::string json_check(const Check& c) {
  return cat("{\"id\": ", json(c.id), ", \"status\": ", json(to_string(c.status)),
             ", \"subject\": ", json(c.subject), ", \"message\": ", json(c.message), "}");
}

std::string json_layer(const LayerError& l) {
  return cat("{\"layer\": ", json(l.layer), ", \"error\": ", json_number(l.error),
             ", \"tolerance\": ", l.tolerance, "}");
}

std::string json_tensor(const TensorError& t) {
  return cat("{\"tensor\": ", json(t.tensor), ", \"source\": ", json(t.source),
             ", \"type\": ", json(t.type), ", \"error\": ", json_number(t.error),
             ", \"tolerance\": ", json_number(t.tolerance), ", \"proved\": ", std::boolalpha,
             t.proved, "}");
}

std::string json_coverage(const Coverage& c) {
  return cat("{\"proved\": ", c.proved, ", \"wrong\": ", c.wrong,
             ", \"unexplained\": ", c.unexplained, ", \"missing\": ", c.missing,
             ", \"absent_parts\": ", json_list(c.absent_parts, json), "}");
}

std::string json_file(const Files::value_type& file) {
  const auto& [path, report] = file;
  return cat("{\"path\": ", json(path), ", \"ok\": ", std::boolalpha, report.ok,
             ", \"checks\": ", json_list(report.checks, json_check),
             ", \"evidence\": ", json(to_string(report.evidence)),
             ", \"layers\": ", json_list(report.layers, json_layer),
             ", \"layout\": ", report.layout.empty() ? "null" : json(report.layout),
             ", \"coverage\": ", report.coverage ? json_coverage(*report.coverage) : "null",
             ", \"tensors\": ", json_list(report.tensors, json_tensor), "}");
}

// A path may be any bytes, and XML takes only some. So all but printable ASCII is spelt out.
std::string xml(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_markup = c == '&' || c == '<' || c == '>' || c == '"';
    safe += is_markup ? cat("&#", int{c}, ";") : escaped({&c, 1});
  }
  return safe;
}

}  // namespace

std::string without_controls(std::string_view text, std::string_view also) {
  std::string safe;
  for (const char c : text) {
    char code[8];
    std::snprintf(code, sizeof code, "\\u%04x", static_cast<unsigned char>(c));
    const bool plain = static_cast<unsigned char>(c) >= ' ' && also.find(c) == also.npos;
    safe += plain ? std::string(1, c) : code;
  }
  return safe;
}

std::string to_json(const Files& files) {
  const bool ok = std::all_of(files.begin(), files.end(), [](auto& f) { return f.second.ok; });
  return cat("{\"version\": 1, \"ok\": ", std::boolalpha, ok,
             ", \"files\": ", json_list(files, json_file), "}\n");
}

std::string to_junit(const Files& files, bool strict) {
  const auto fails = [&](const Check& check) {
    return check.status == Status::fail || (strict && check.status == Status::warn);
  };
  std::ostringstream out;
  out << kJunitStart << "verify\">\n";
  for (const auto& [path, report] : files) {
    const std::vector<Check>& checks = report.checks;
    out << "  <testsuite name=\"" << xml(path) << "\" tests=\"" << checks.size() << "\" failures=\""
        << std::count_if(checks.begin(), checks.end(), fails) << "\">\n";
    for (const Check& check : checks) {
      out << "    <testcase classname=\"" << xml(path) << "\" name=\"" << check.id
          << (check.subject.empty() ? "" : " ") << xml(check.subject) << "\">\n";
      if (fails(check)) {
        out << "      <failure type=\"" << check.id << "\" message=\"" << xml(check.message)
            << "\" />\n";
      }
      out << "      <system-out>" << to_string(check.status) << ": " << xml(check.message)
          << "</system-out>\n    </testcase>\n";
    }
    out << "  </testsuite>\n";
  }
  return out.str() + "</testsuites>\n";
}

}  // namespace voxrecipe
