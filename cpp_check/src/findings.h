// Collects the checks of one file, and words their messages.
#pragma once

#include <sstream>
#include <string_view>

#include "voxrecipe.h"

namespace voxrecipe {

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Text from a file, cut short and made safe for any terminal, JSON or XML.
std::string escaped(std::string_view text);
std::string listed(const std::vector<int64_t>& numbers);
std::string scientific(double number);

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool ends_with(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

class Findings {
 public:
  void add(Status status, const char* id, std::string_view subject, std::string message);

  template <class... Parts>
  void warn(const char* id, std::string_view subject, const Parts&... message) {
    add(Status::warn, id, subject, cat(message...));
  }

  template <class... Parts>
  void fail(const char* id, std::string_view subject, const Parts&... message) {
    add(Status::fail, id, subject, cat(message...));
  }

  // Records that the check `id` ran and passed, unless it reports something, before or after.
  template <class... Parts>
  void otherwise_pass(const char* id, const Parts&... message) {
    if (!mentions(id)) add(Status::pass, id, "", cat(message...));
  }

  // Findings about `subject`, a name that says nothing, will give `meaning` too.
  void explain(const std::string& subject, std::string_view meaning);

  bool mentions(std::string_view id) const;
  size_t count(Status status) const;
  const std::vector<Check>& checks() const { return checks_; }

 private:
  std::vector<Check> checks_;
  std::map<std::string, std::string, std::less<>> meanings_;
};

}  // namespace voxrecipe
