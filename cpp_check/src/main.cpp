// voxrecipe-check: the checks of `voxrecipe verify` that need no checkpoint, as a native program.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "findings.h"

namespace {

using namespace voxrecipe;

constexpr char kUsage[] =
    "usage: voxrecipe-check [--json] [--strict] [--max-error E] [--encoder-only] [--] "
    "MODEL.gguf...\n"
    "\n"
    "Checks Qwen3-TTS speaker encoders, by themselves or inside a port's file, and runs them\n"
    "against the probe stored in them.\n"
    "\n"
    "  --json          print every check as JSON\n"
    "  --strict        fail on warnings too\n"
    "  --max-error E   fail if the embedding's relative L2 error is above E\n"
    "  --encoder-only  do not scan the other tensors of a port's file\n"
    "\n"
    "Exit status: 0 passed, 1 a check failed, 2 a bad command line or a missing file.\n";

// Leaves UTF-8 as it is, and spells out the control characters, as JSON does.
std::string without_controls(std::string_view text, std::string_view also = "") {
  std::string safe;
  for (const char c : text) {
    char code[8];
    std::snprintf(code, sizeof code, "\\u%04x", static_cast<unsigned char>(c));
    const bool plain = static_cast<unsigned char>(c) >= ' ' && also.find(c) == also.npos;
    safe += plain ? std::string(1, c) : code;
  }
  return safe;
}

std::string json(std::string_view text) { return '"' + without_controls(text, "\"\\") + '"'; }

template <class Items, class Render>
std::string json_list(const Items& items, Render render) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + render(item);
  return "[" + text + "]";
}

std::string json_file(const std::pair<std::string, Report>& file) {
  const auto check = [](const Check& c) {
    return cat("{\"id\": ", json(c.id), ", \"status\": ", json(to_string(c.status)),
               ", \"subject\": ", json(c.subject), ", \"message\": ", json(c.message), "}");
  };
  const auto layer = [](const LayerError& l) {
    return cat("{\"layer\": ", json(l.layer),
               ", \"error\": ", std::isfinite(l.error) ? cat(l.error) : "null",
               ", \"tolerance\": ", l.tolerance, "}");
  };
  const auto& [path, report] = file;
  return cat("{\"path\": ", json(path), ", \"ok\": ", std::boolalpha, report.ok,
             ", \"checks\": ", json_list(report.checks, check),
             ", \"evidence\": ", json(to_string(report.evidence)),
             ", \"layers\": ", json_list(report.layers, layer),
             ", \"layout\": ", report.layout.empty() ? "null" : json(report.layout), "}");
}

int usage_error(const std::string& message) {
  std::fprintf(stderr, "voxrecipe-check: %s. See --help.\n", without_controls(message).c_str());
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  bool as_json = false, only_paths = false;
  std::vector<std::pair<std::string, Report>> files;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (only_paths || !starts_with(argument, "-")) {
      std::error_code ignored;
      if (!std::filesystem::exists(argument, ignored)) return usage_error(argument + ": not found");
      files.push_back({argument, {}});
    } else if (argument == "--") {
      only_paths = true;
    } else if (argument == "--json") {
      as_json = true;
    } else if (argument == "--strict") {
      options.strict = true;
    } else if (argument == "--encoder-only") {
      options.encoder_only = true;
    } else if (argument == "--max-error") {
      char* rest = nullptr;
      options.max_error = std::strtod(++i < argc ? argv[i] : "", &rest);
      if (*rest || !(options.max_error > 0))
        return usage_error("--max-error takes a number above 0");
    } else if (argument == "--help" || argument == "-h") {
      std::fputs(kUsage, stdout);
      return 0;
    } else {
      return usage_error("unknown option " + argument);
    }
  }
  if (files.empty()) return usage_error("name at least one GGUF file");

  bool ok = true;
  for (auto& [path, report] : files) {
    report = check_file(path, options).report;
    ok &= report.ok;
    if (!as_json) std::printf("%s\n%s", without_controls(path).c_str(), to_text(report).c_str());
  }
  if (as_json) {
    std::puts(cat("{\"version\": 1, \"ok\": ", std::boolalpha, ok,
                  ", \"files\": ", json_list(files, json_file), "}")
                  .c_str());
  }
  return ok ? 0 : 1;
}
