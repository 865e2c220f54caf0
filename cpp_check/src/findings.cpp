#include "findings.h"

#include <algorithm>
#include <cstdio>

namespace voxrecipe {

std::string escaped(std::string_view text) {
  constexpr size_t kLongest = 120;
  constexpr char kHex[] = "0123456789abcdef";
  std::string safe;
  for (const unsigned char byte : text.substr(0, kLongest)) {
    if (byte >= ' ' && byte <= '~') {
      safe += static_cast<char>(byte);
    } else {
      safe += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
    }
  }
  return text.size() > kLongest ? safe + "..." : safe;
}

std::string listed(const std::vector<int64_t>& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string scientific(double number) {
  char text[16];
  std::snprintf(text, sizeof text, "%.1e", number);
  return text;
}

void Findings::add(Status status, const char* id, std::string_view subject, std::string message) {
  if (const auto meaning = meanings_.find(subject); meaning != meanings_.end()) {
    message = cat("(", meaning->second, ") ", message);
  }
  const auto disproved = [&](const Check& c) {
    return c.status == Status::pass && c.subject.empty() && c.id == id;
  };
  // Only a check's first finding can have such a pass before it.
  if (checks_.empty() || checks_.back().id != id || disproved(checks_.back())) {
    checks_.erase(std::remove_if(checks_.begin(), checks_.end(), disproved), checks_.end());
  }
  checks_.push_back({id, status, escaped(subject), std::move(message)});
}

void Findings::explain(const std::string& subject, std::string_view meaning) {
  meanings_[subject] = escaped(meaning);
}

bool Findings::mentions(std::string_view id) const {
  return std::any_of(checks_.begin(), checks_.end(), [&](const Check& c) { return c.id == id; });
}

size_t Findings::count(Status status) const {
  return std::count_if(checks_.begin(), checks_.end(),
                       [&](const Check& check) { return check.status == status; });
}

const char* to_string(Status status) {
  return status == Status::pass ? "pass" : status == Status::warn ? "warn" : "fail";
}

const char* to_string(Evidence evidence) {
  if (evidence == Evidence::none) return "none";
  return evidence == Evidence::checkpoint ? "checkpoint" : "stored_probe";
}

std::string to_text(const Report& report) {
  // One slip of a converter fails every layer, which would bury the other findings.
  constexpr int kMostOfOneId = 8;
  std::map<std::string, int> seen;
  std::string text, scope;
  for (const Check& check : report.checks) {
    if (check.id == "scope") scope = check.message;
    if (check.status == Status::pass || ++seen[check.id] > kMostOfOneId) continue;
    text += cat(check.status == Status::fail ? "FAIL " : "WARN ", check.id,
                check.subject.empty() ? "" : " ", check.subject, ": ", check.message, "\n");
  }
  for (const auto& [id, count] : seen) {
    if (count > kMostOfOneId) text += cat("and ", count - kMostOfOneId, " more of ", id, "\n");
  }
  return cat(text, report.ok ? "OK" : "FAILED", scope.empty() ? "" : ": ", scope, "\n");
}

}  // namespace voxrecipe
