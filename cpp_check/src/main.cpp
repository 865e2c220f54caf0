// voxrecipe-check: `voxrecipe verify` for GGUF files, as a native program.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "report_formats.h"

namespace {

using namespace voxrecipe;
namespace fs = std::filesystem;

constexpr char kUsage[] =
    "usage: voxrecipe-check [OPTION]... [--] MODEL.gguf...\n"
    "\n"
    "Checks GGUF files for damage, compares every tensor with the checkpoint, and runs a\n"
    "Qwen3-TTS speaker encoder if there is one. Files given together are one model.\n"
    "\n"
    "  --checkpoint PATH  what the files were converted from: a safetensors file, or its folder\n"
    "  --complete         fail on any tensor of either side that has no counterpart\n"
    "  --strict           fail on warnings too\n"
    "  --max-error E      fail if the speaker embedding's relative L2 error is above E\n"
    "  --encoder-only     read only the speaker encoder's tensors\n"
    "  --json             print every check as JSON\n"
    "  --junit FILE       also write JUnit XML\n"
    "\n"
    "Exit status: 0 passed, 1 a check failed, 2 a bad command line or a missing file.\n";

struct CommandLine {
  Options options;
  std::vector<std::string> paths;
  std::string junit;
  bool as_json = false, help = false;
  std::string mistake;  // The first. The rest is still read, for it may name the JUnit file.

  void refuse(const std::string& message) {
    if (mistake.empty()) mistake = message;
  }

  void require_path(const std::string& path) {
    std::error_code ignored;
    if (!fs::exists(path, ignored)) refuse(path + ": not found");
  }
};

CommandLine parse(const std::vector<std::string>& arguments) {
  CommandLine line;
  Options& options = line.options;
  const std::map<std::string, bool*> flags = {{"--json", &line.as_json},
                                              {"--help", &line.help},
                                              {"-h", &line.help},
                                              {"--strict", &options.strict},
                                              {"--complete", &options.complete},
                                              {"--encoder-only", &options.encoder_only}};
  bool only_paths = false;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    const std::string name = argument.substr(0, argument.find('='));
    const auto value = [&]() -> std::string {
      if (name != argument) return argument.substr(name.size() + 1);
      return next == arguments.end() || starts_with(*next, "--") ? "" : *next++;
    };
    if (only_paths || !starts_with(argument, "-")) {
      line.require_path(line.paths.emplace_back(argument));
    } else if (argument == "--") {
      only_paths = true;
    } else if (flags.count(argument)) {
      *flags.at(argument) = true;
    } else if (name == "--checkpoint") {
      // An unset variable in a CI script must not turn a proof into a weaker check that passes.
      if ((options.checkpoint = value()).empty()) line.refuse("--checkpoint takes a path");
      line.require_path(options.checkpoint);
    } else if (name == "--junit") {
      // `--junit *.gguf` would take the first model for the report, and overwrite it.
      line.junit = value();
      if (line.junit.empty() || ends_with(line.junit, ".gguf") ||
          ends_with(line.junit, ".safetensors")) {
        line.refuse("--junit names the report to write, such as verify.xml");
        line.junit.clear();
      }
    } else if (name == "--max-error") {
      const std::string number = value();
      char* rest = nullptr;
      options.max_error = std::strtod(number.c_str(), &rest);
      if (*rest || !(options.max_error > 0)) line.refuse("--max-error takes a number above 0");
    } else {
      line.refuse("unknown option " + argument);
    }
  }
  if (line.paths.empty()) line.refuse("name at least one GGUF file");
  if (options.complete && (options.checkpoint.empty() || options.encoder_only)) {
    line.refuse("--complete needs --checkpoint, and does not go with --encoder-only");
  }
  return line;
}

int usage_error(const std::string& message) {
  std::fprintf(stderr, "voxrecipe-check: %s. See --help.\n", without_controls(message).c_str());
  return 2;
}

// However this run ends, an earlier run's report must not speak for it. Only our own report is
// deleted, so a mistyped path costs nothing.
bool discard(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return true;
  std::string start(kJunitStart.size(), 0);
  std::ifstream(path).read(start.data(), start.size());
  return start != kJunitStart || fs::remove(path, error);
}

bool write(const fs::path& path, const std::string& document) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  return static_cast<bool>(std::ofstream(path) << document << std::flush);
}

}  // namespace

int main(int argc, char** argv) {
  const CommandLine line = parse({argv + 1, argv + argc});
  if (line.help) return std::fputs(kUsage, stdout) < 0;
  if (!discard(line.junit)) return usage_error(line.junit + ": cannot replace the JUnit report");
  if (!line.mistake.empty()) return usage_error(line.mistake);

  bool ok = true;
  Files files;
  for (Report& report : check_files(line.paths, line.options)) {
    const std::string& path = line.paths[files.size()];
    ok &= report.ok;
    if (!line.as_json)
      std::printf("%s\n%s", without_controls(path).c_str(), to_text(report).c_str());
    files.emplace_back(path, std::move(report));
  }
  if (line.as_json) std::fputs(to_json(files).c_str(), stdout);
  if (!line.junit.empty() && !write(line.junit, to_junit(files, line.options.strict))) {
    return usage_error(line.junit + ": cannot write the JUnit report: " + std::strerror(errno));
  }
  return ok ? 0 : 1;
}
