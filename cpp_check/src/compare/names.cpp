#include "compare/names.h"

#include <algorithm>
#include <tuple>

namespace voxrecipe {
namespace {

size_t leading_digits(std::string_view text) {
  constexpr size_t kMost = 9;
  return std::min({text.find_first_not_of("0123456789"), text.size(), kMost});
}

}  // namespace

Numbered::Numbered(std::string_view name) {
  while (!name.empty()) {
    const size_t digits = leading_digits(name);
    // The digit of "fc1" or "conv2" tells a role, and that of "layers.1" or "/h1/" a place.
    const bool is_place = digits > 0 && (pattern.empty() || ends_with(pattern, ".") ||
                                         ends_with(pattern, "/") || ends_with(pattern, "/h"));
    if (is_place) numbers.push_back(std::stoll(std::string(name.substr(0, digits))));
    pattern += is_place ? '#' : name.front();
    name.remove_prefix(is_place ? digits : 1);
  }
}

Numbered::Numbered(std::string pattern, std::vector<int64_t> numbers)
    : pattern(std::move(pattern)), numbers(std::move(numbers)) {}

std::string Numbered::name() const {
  std::string text;
  auto next = numbers.begin();
  for (const char c : pattern) {
    text += c == '#' && next != numbers.end() ? std::to_string(*next++) : std::string(1, c);
  }
  return text;
}

bool in_natural_order(std::string_view first, std::string_view second) {
  const Numbered a(first), b(second);
  return std::tie(a.numbers, a.pattern) < std::tie(b.numbers, b.pattern);
}

std::optional<std::string> renamed(std::string_view name, std::string_view from,
                                   std::string_view to) {
  std::vector<std::string_view> numbers;
  std::string_view rest;
  for (const char sign : from) {
    const size_t length = sign == '*'   ? name.size()
                          : sign == '#' ? leading_digits(name)
                                        : !name.empty() && name.front() == sign;
    if (length == 0) return {};
    if (sign == '#') numbers.push_back(name.substr(0, length));
    if (sign == '*') rest = name;
    name.remove_prefix(length);
  }
  if (!name.empty()) return {};
  std::string result;
  auto number = numbers.begin();
  for (const char& sign : to) {
    result += sign == '*' ? rest : sign == '#' ? *number++ : std::string_view(&sign, 1);
  }
  return result;
}

std::string_view unwrapped(std::string_view name) {
  for (const std::string_view wrapper : {"module.", "_orig_mod.", "model.", "language_model.",
                                         "model.", "transformer.", "gpt_neox.", "bert."}) {
    if (starts_with(name, wrapper)) name.remove_prefix(wrapper.size());
  }
  return name;
}

}  // namespace voxrecipe
