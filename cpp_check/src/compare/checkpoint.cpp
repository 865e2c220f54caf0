#include "compare/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "bounds.h"

namespace voxrecipe {
namespace {

namespace fs = std::filesystem;

constexpr char kWeights[] = "model.safetensors", kIndex[] = "model.safetensors.index.json";
constexpr char kPickleAdvice[] =
    "a PyTorch pickle, which only the Python command reads. Use `voxrecipe verify`, or save the "
    "checkpoint as safetensors";

std::optional<ggml_type> type_named(const std::string& dtype) {
  // Masks and flags are all that checkpoints keep unsigned, and those read the same as signed.
  static const std::map<std::string, ggml_type> types = {
      {"F64", GGML_TYPE_F64},   {"F32", GGML_TYPE_F32}, {"F16", GGML_TYPE_F16},
      {"BF16", GGML_TYPE_BF16}, {"I64", GGML_TYPE_I64}, {"I32", GGML_TYPE_I32},
      {"I16", GGML_TYPE_I16},   {"I8", GGML_TYPE_I8},   {"U8", GGML_TYPE_I8},
      {"BOOL", GGML_TYPE_I8}};
  const auto found = types.find(dtype);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Stops at the first fault: with a shard unread, every later finding would mislead.
class Reader {
 public:
  Reader(Checkpoint& checkpoint, Findings& findings)
      : checkpoint_(checkpoint), findings_(findings) {}

  bool read(const fs::path& path) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(path, ignored);
    root_ = is_folder ? path : path.parent_path();
    if (is_folder) {
      if (!read_folder(path, "")) return false;
      const fs::path codec = path / kCodecFolder;
      const bool has_codec = is_present(codec / kWeights) || is_present(codec / kIndex);
      if (has_codec && !read_folder(codec, kCodecFolder)) return false;
    } else if (!read_file(path)) {
      return false;
    }
    if (checkpoint_.tensors.empty()) return refuse(path, "holds no tensors");
    read_settings("config.json", checkpoint_.config);
    read_settings("generation_config.json", checkpoint_.generation_config);
    read_settings("tokenizer_config.json", checkpoint_.tokenizer_config);
    return true;
  }

 private:
  template <class... Parts>
  bool refuse(const fs::path& path, const Parts&... message) {
    const fs::path name = path == root_ ? path : path.lexically_relative(root_);
    findings_.fail("checkpoint.read", (name.empty() ? path : name).string(), message...);
    return false;
  }

  // A shard stands for all that its index lists, and config.json for its folder.
  bool read_file(const fs::path& path) {
    if (ends_with(path.string(), ".index.json")) return read_index(path, "");
    if (path.extension() == ".json") return read_folder(root_.empty() ? "." : root_, "");
    const Json index = read_json(root_ / kIndex).value;
    for (const Json& entry : index["weight_map"].items) {
      if (entry.text == path.filename().string()) return read_index(root_ / kIndex, "");
    }
    return read_shard(path, "", 1);
  }

  bool read_folder(const fs::path& folder, const std::string& prefix) {
    if (is_present(folder / kIndex)) return read_index(folder / kIndex, prefix);
    if (is_present(folder / kWeights)) return read_shard(folder / kWeights, prefix, 1);
    std::vector<fs::path> found, pickles;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      const fs::path suffix = entry->path().extension();
      if (starts_with(entry->path().filename().string(), ".")) continue;
      if (suffix == ".safetensors") found.push_back(*entry);
      for (const char* pickled : {".bin", ".pt", ".pth", ".ckpt"}) {
        if (suffix == pickled) pickles.push_back(*entry);
      }
    }
    if (found.size() == 1) return read_shard(found.front(), prefix, 1);
    if (found.empty() && !pickles.empty()) return refuse(pickles.front(), kPickleAdvice);
    return refuse(folder, "holds no ", kWeights, " and no ", kIndex,
                  ". Give the path of the weights file");
  }

  Result<FileBytes> open(const fs::path& path, size_t files) {
    Findings faults;
    const auto bytes = FileBytes::open(path.string(), faults, files);
    if (!bytes) return {{}, faults.checks().front().message};
    return {*bytes, is_lfs_pointer(bytes->view()) ? kLfsAdvice : ""};
  }

  Result<Json> read_json(const fs::path& path) {
    const auto bytes = open(path, 1);
    if (!bytes) return {{}, bytes.error};
    if (bytes.value.view().size() <= bounds::kJsonBytes) return Json::parse(bytes.value.view());
    return {{}, cat("is over the limit of ", bounds::kJsonBytes, " bytes")};
  }

  void read_settings(const char* name, Json& settings) {
    if (!is_present(root_ / name)) return;
    Result<Json> json = read_json(root_ / name);
    if (!json) findings_.warn("checkpoint.read", name, json.error, ". Its settings went unchecked");
    settings = std::move(json.value);
  }

  bool read_index(const fs::path& path, const std::string& prefix) {
    const Result<Json> index = read_json(path);
    if (!index) return refuse(path, index.error);
    const std::vector<Json>& entries = index.value["weight_map"].items;
    if (entries.empty()) return refuse(path, "has no weight_map. Give the checkpoint's folder");
    std::set<std::string> shards;
    for (const Json& entry : entries) {
      const std::string shard = entry.text.value_or("");
      if (shard.empty() || shard.find('/') != shard.npos) {
        return refuse(path, "puts ", escaped(entry.key), " in no file of its own folder");
      }
      shards.insert(shard);
    }
    for (const std::string& shard : shards) {
      const fs::path file = path.parent_path() / shard;
      if (!is_present(file)) return refuse(file, "absent, though the index lists it. Download it");
      if (!read_shard(file, prefix, shards.size())) return false;
    }
    for (const Json& entry : entries) {
      if (names_.count(prefix + entry.key)) continue;
      return refuse(path.parent_path() / *entry.text, "lacks ", escaped(entry.key),
                    ", which the index puts there. Are the shards of two revisions?");
    }
    return true;
  }

  bool read_shard(const fs::path& path, const std::string& prefix, size_t shards) {
    const auto bytes = open(path, shards);
    if (!bytes) return refuse(path, bytes.error);
    const std::string_view file = bytes.value.view();
    uint64_t length = 0;
    if (file.size() <= sizeof length)
      return refuse(path, "is cut short, at ", file.size(), " bytes");
    std::memcpy(&length, file.data(), sizeof length);
    if (file[sizeof length] != '{') {
      const bool pickled = starts_with(file, "PK\3\4") || starts_with(file, "\x80");
      return refuse(path, pickled ? kPickleAdvice
                          : starts_with(file, "GGUF")
                              ? "a GGUF file. Give the checkpoint that it was converted from"
                              : "not safetensors. Give the checkpoint's folder or weights file");
    }
    if (length > bounds::kJsonBytes) {
      return refuse(path, "its header claims ", length, " bytes, over the limit of ",
                    bounds::kJsonBytes, ". The file is damaged");
    }
    if (sizeof length + length > file.size()) {
      return refuse(path, "is cut short in its header. Download it again");
    }
    const Result<Json> header = Json::parse(file.substr(sizeof length, length));
    if (!header) return refuse(path, "its header ", header.error);
    for (const Json& entry : header.value.items) {
      if (entry.key == "__metadata__") continue;
      const std::string fault =
          add(prefix + entry.key, entry, file.substr(sizeof length + length), bytes.value);
      if (!fault.empty()) return refuse(path, fault);
    }
    return true;
  }

  // Returns what is wrong with the entry, if anything.
  std::string add(const std::string& name, const Json& entry, std::string_view data,
                  const FileBytes& bytes) {
    const std::string shown = escaped(name), dtype = entry["dtype"].text.value_or("");
    if (!names_.insert(name).second) return shown + " is in the checkpoint twice";
    if (names_.size() > bounds::kCheckpointTensors) {
      return cat("has more tensors than the limit of ", bounds::kCheckpointTensors);
    }
    const auto type = type_named(dtype);
    if (!type) {
      return cat(shown, " has the type \"", escaped(dtype), "\", which cannot be compared. Give ",
                 "a checkpoint in F32, F16 or BF16");
    }
    Shape shape;
    double size = ggml_type_size(*type);  // A double is exact up to any file's size.
    for (const Json& length : entry["shape"].items) {
      if (!length.count()) return shown + " has an invalid shape";
      shape.push_back(*length.count());
      size *= shape.back();
    }
    const std::vector<Json>& offsets = entry["data_offsets"].items;
    if (offsets.size() != 2 || !offsets[0].count() || !offsets[1].count() ||
        *offsets[1].number - *offsets[0].number != size) {
      return cat(shown, " has offsets that do not fit its shape. The file is damaged");
    }
    if (*offsets[1].number > data.size()) {
      return cat("is cut short: ", shown, " ends at byte ", *offsets[1].count(), " of the data, ",
                 "and there are ", data.size(), ". Download it again");
    }
    if (size > 0) {
      checkpoint_.tensors[name] = stored(name, shape, *type, &data[*offsets[0].count()], bytes);
    }
    return "";
  }

  Checkpoint& checkpoint_;
  Findings& findings_;
  fs::path root_;
  std::set<std::string> names_;  // Of the empty tensors too.
};

}  // namespace

std::optional<Checkpoint> Checkpoint::open(const std::string& path, Findings& findings) {
  Checkpoint checkpoint;
  if (!Reader(checkpoint, findings).read(path)) return {};
  return checkpoint;
}

std::optional<std::string> Checkpoint::encoder_prefix() const {
  constexpr std::string_view kLandmark = "asp.tdnn.conv.weight";
  std::vector<std::string> prefixes;
  for (const auto& [name, tensor] : tensors) {
    if (ends_with(name, kLandmark))
      prefixes.push_back(name.substr(0, name.size() - kLandmark.size()));
  }
  return prefixes.size() == 1 ? std::optional(prefixes.front()) : std::nullopt;
}

void Checkpoint::adopt(const Reference& reference) {
  const std::string prefix = encoder_prefix().value_or("");
  for (const auto& [role, array] : reference.tensors) {
    const std::shared_ptr<const std::vector<float>> borrowed(&array.values, [](const void*) {});
    Source source = in_memory(prefix + role, array.shape, borrowed);
    if (source.size() > 0 && source.size() == static_cast<int64_t>(array.values.size())) {
      tensors[prefix + role] = std::move(source);
    }
  }
}

}  // namespace voxrecipe
