#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "voxrecipe.h"

namespace py = pybind11;
using namespace voxrecipe;

namespace {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;

std::vector<float> to_vector(const Floats& array) {
  return {array.data(), array.data() + array.size()};
}

Layers to_arrays(py::object mapping) {
  Layers arrays;
  for (const auto& [name, array] : py::dict(mapping).cast<std::map<std::string, Floats>>()) {
    arrays[name] = {{array.shape(), array.shape() + array.ndim()}, to_vector(array)};
  }
  return arrays;
}

// From the dataclass in reference.py.
Reference to_reference(py::handle from) {
  const auto integer = [&](const char* name) { return from.attr(name).cast<int64_t>(); };
  Reference reference{
      {integer("sample_rate"), integer("n_fft"), integer("hop_size"), integer("win_size"),
       from.attr("fmin").cast<float>(), from.attr("fmax").cast<float>(),
       from.attr("dilations").cast<std::vector<int64_t>>(),
       from.attr("architecture").cast<std::string>(), from.attr("features").cast<std::string>()},
      to_arrays(from.attr("tensors")),
      from.attr("sha256").cast<std::string>(),
      {}};
  for (const py::handle probe : from.attr("probes")) {
    reference.probes.push_back({probe.attr("name").cast<std::string>(),
                                to_vector(probe.attr("audio").cast<Floats>()),
                                to_arrays(probe.attr("layers"))});
  }
  return reference;
}

template <class T>
T call(Result<T> (Encoder::*method)(const float*, size_t, int) const, const Encoder& encoder,
       const Floats& pcm, int threads) {
  const py::gil_scoped_release released;
  Result<T> result = (encoder.*method)(pcm.data(), pcm.size(), threads);
  if (!result) throw py::value_error(result.error);
  return std::move(result.value);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::class_<Check>(module, "Check")
      .def_readonly("id", &Check::id)
      .def_property_readonly("status", [](const Check& check) { return to_string(check.status); })
      .def_readonly("subject", &Check::subject)
      .def_readonly("message", &Check::message);

  py::class_<LayerError>(module, "LayerError")
      .def_readonly("layer", &LayerError::layer)
      .def_readonly("error", &LayerError::error)
      .def_readonly("tolerance", &LayerError::tolerance);

  py::class_<TensorError>(module, "TensorError")
      .def_readonly("tensor", &TensorError::tensor)
      .def_readonly("source", &TensorError::source)
      .def_readonly("type", &TensorError::type)
      .def_readonly("error", &TensorError::error)
      .def_readonly("tolerance", &TensorError::tolerance)
      .def_readonly("proved", &TensorError::proved);

  py::class_<Coverage>(module, "Coverage")
      .def_readonly("proved", &Coverage::proved)
      .def_readonly("wrong", &Coverage::wrong)
      .def_readonly("unexplained", &Coverage::unexplained)
      .def_readonly("missing", &Coverage::missing)
      .def_readonly("absent_parts", &Coverage::absent_parts);

  py::class_<Report>(module, "Report")
      .def_readonly("ok", &Report::ok)
      .def_property_readonly("evidence", [](const Report& r) { return to_string(r.evidence); })
      .def_readonly("checks", &Report::checks)
      .def_readonly("layers", &Report::layers)
      .def_readonly("layout", &Report::layout)
      .def_readonly("coverage", &Report::coverage)
      .def_readonly("tensors", &Report::tensors)
      .def_property_readonly("text", &to_text);

  py::class_<Encoder>(module, "Encoder")
      .def_property_readonly("sample_rate", &Encoder::sample_rate)
      .def_property_readonly("embedding_dim", &Encoder::embedding_dim)
      .def_property_readonly("min_samples", &Encoder::min_samples)
      .def_property_readonly("max_samples", &Encoder::max_samples)
      .def("embed",
           [](const Encoder& encoder, const Floats& pcm, int threads) {
             const std::vector<float> embedding = call(&Encoder::embed, encoder, pcm, threads);
             return Floats(embedding.size(), embedding.data());
           })
      .def("trace", [](const Encoder& encoder, const Floats& pcm, int threads, bool in_f32) {
        const auto trace = in_f32 ? &Encoder::trace_in_f32 : &Encoder::trace;
        std::map<std::string, Floats> layers;
        for (const auto& [name, array] : call(trace, encoder, pcm, threads)) {
          layers[name] = Floats(array.shape, array.values.data());
        }
        return layers;
      });

  py::class_<Checked>(module, "Checked")
      .def_readonly("report", &Checked::report)
      .def_readonly("encoder", &Checked::encoder);

  module.def("check_files", [](const std::vector<std::string>& paths, bool strict,
                               std::optional<double> max_error, py::handle given, bool encoder_only,
                               const std::string& checkpoint, bool complete) {
    const Reference reference = given.is_none() ? Reference{} : to_reference(given);
    const Options options{strict,       max_error,  given.is_none() ? nullptr : &reference,
                          encoder_only, checkpoint, complete};
    const py::gil_scoped_release released;
    return check_files(paths, options);
  });

  module.def("load_encoder", [](const std::string& path) {
    Options options;
    options.encoder_only = true;
    const py::gil_scoped_release released;
    return check_file(path, options);
  });

  module.def("build_info", [] {
    const BuildInfo info = build_info();
    return std::pair(info.ggml_version, info.cpu_features);
  });
}
