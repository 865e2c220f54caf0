#include "compare/json.h"

#include <cmath>

#ifdef VOXRECIPE_SIMDJSON
#include <simdjson.h>
#endif

namespace voxrecipe {

#ifdef VOXRECIPE_SIMDJSON
namespace {

Json copy_of(simdjson::dom::element element, std::string_view key = "") {
  Json json;
  json.key = key;
  if (element.is_number()) json.number = double(element);
  if (element.is_string()) json.text = std::string_view(element);
  if (element.is_array()) {
    for (const auto item : simdjson::dom::array(element)) json.items.push_back(copy_of(item));
  }
  if (element.is_object()) {
    for (const auto member : simdjson::dom::object(element)) {
      json.items.push_back(copy_of(member.value, member.key));
    }
  }
  return json;
}

// transformers writes "no limit" as an integer of 31 digits. An older simdjson has no such switch.
template <class Parser>
auto allow_big_integers(Parser& parser, int) -> decltype(parser.number_as_string(true)) {
  parser.number_as_string(true);
}
template <class Parser>
void allow_big_integers(Parser&, long) {}

}  // namespace

Result<Json> Json::parse(std::string_view document) {
  constexpr size_t kDeepest = 64;
  simdjson::dom::parser parser;
  allow_big_integers(parser, 0);
  simdjson::dom::element root;
  auto error = parser.allocate(document.size(), kDeepest);
  if (!error) error = parser.parse(document.data(), document.size()).get(root);
  if (error) return {{}, cat("is not valid JSON (", escaped(simdjson::error_message(error)), ")")};
  if (!root.is_object()) return {{}, "is not a JSON object"};
  return {copy_of(root), ""};
}
#else
Result<Json> Json::parse(std::string_view) {
  return {{}, "cannot be read by a build without simdjson. Set VOXRECIPE_PINNED_SIMDJSON=ON"};
}
#endif

const Json& Json::operator[](std::string_view name) const {
  static const Json absent;
  for (const Json& item : items) {
    if (item.key == name) return item;
  }
  return absent;
}

std::optional<int64_t> Json::count() const {
  if (!number || *number < 0 || *number > 0x1p53 || *number != std::floor(*number)) return {};
  return static_cast<int64_t>(*number);
}

}  // namespace voxrecipe
