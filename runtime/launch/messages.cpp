#include "runtime/launch/messages.hpp"

#include <tuple>

namespace gputrain {
namespace {

// Each message's fields, once for both directions. They travel as an array, since both ends are one build.
auto fields(nn::Shape& s) { return std::tie(s.n, s.h, s.w, s.c); }
auto fields(nn::DataLayout& l) {
  return std::tie(l.input, l.target, l.output, l.input_type, l.target_type, l.train_samples, l.val_samples);
}
auto fields(Moments& m) { return std::tie(m.mean, m.std); }
auto fields(DataDescription& d) {
  return std::tie(d.layout, d.input_moments, d.target_moments, d.class_weights);
}
auto fields(GpuAssignment& g) { return std::tie(g.uuid, g.numa_node, g.free_mib_before, g.memory_limit_mib); }
auto fields(Job& j) {
  return std::tie(j.rank, j.batches, j.purpose, j.config, j.folder, j.precision, j.data, j.gpu, j.threads);
}
auto fields(Progress& p) { return std::tie(p.step, p.epoch, p.loss, p.lr, p.samples_per_s, p.logged); }
auto fields(Validation& v) {
  return std::tie(v.step, v.epoch, v.loss, v.accuracy, v.balanced_accuracy, v.samples, v.best);
}
auto fields(FirstStepDone& /*empty*/) { return std::tie(); }
auto fields(StepSplit& s) { return std::tie(s.compute, s.data, s.ranks, s.host); }
auto fields(PcieLink& l) { return std::tie(l.generation, l.width); }
auto fields(GpuConditions& c) {
  return std::tie(c.mean_processes, c.part_slowed_by_heat, c.part_slowed_by_power, c.mean_clock_mhz, c.pcie);
}
auto fields(Outcome& o) {
  return std::tie(o.steps, o.skipped_steps, o.stopped_early, o.step_ms, o.split, o.ops_per_step, o.conditions,
                  o.hardware, o.peak_device_mib, o.weights_fingerprint);
}
auto fields(Failure& f) { return std::tie(f.message, f.follows_another); }

template <class T>
Json pack(T value) {
  if constexpr (requires { fields(value); }) {
    Json array = Json::array();
    std::apply([&](auto&... field) { (array.push_back(pack(field)), ...); }, fields(value));
    return array;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? pack(*value) : Json();
  } else {
    return value;
  }
}

template <class T>
void unpack(const Json& json, T& value) {
  if constexpr (requires { fields(value); }) {
    [[maybe_unused]] std::size_t next = 0;
    std::apply([&](auto&... field) { (unpack(json.at(next++), field), ...); }, fields(value));
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) unpack(json, value.emplace());
  } else {
    json.get_to(value);
  }
}

template <std::size_t... Kinds>
Report report_of_kind(std::size_t kind, std::index_sequence<Kinds...> /*all*/) {
  return std::array{Report(std::in_place_index<Kinds>)...}.at(kind);
}

}  // namespace

Json encode(const Job& job) { return pack(job); }

Json encode(const Report& report) {
  return Json::array({report.index(), std::visit([](const auto& body) { return pack(body); }, report)});
}

Job decode_job(const Json& message) {
  Job job;
  unpack(message, job);
  return job;
}

Report decode_report(const Json& message) {
  Report report = report_of_kind(message.at(0), std::make_index_sequence<std::variant_size_v<Report>>());
  std::visit([&](auto& body) { unpack(message.at(1), body); }, report);
  return report;
}

}  // namespace gputrain
