// Encodes and decodes the messages between a run's processes as JSON values.
#include "runtime/comm/messages.hpp"

#include <tuple>

namespace gputrain {
namespace {

// Each overload lists a struct's fields for both encoding and decoding. The fields are sent as an array
// without names, since both ends are the same build.
auto fields(nn::Shape& s) { return std::tie(s.n, s.h, s.w, s.c); }
auto fields(nn::DataLayout& l) {
  return std::tie(l.input, l.target, l.output, l.input_type, l.target_type, l.train_samples, l.val_samples,
                  l.mode, l.end_token, l.is_signal);
}
auto fields(Moments& m) { return std::tie(m.mean, m.std); }
auto fields(Levels& l) { return std::tie(l.black, l.white); }
auto fields(ImageRule& r) {
  return std::tie(r.size.h, r.size.w, r.crop_fraction, r.levels, r.is_bicubic, r.rounds_offset_down,
                  r.squashes);
}
auto fields(PixelAugmentation& a) { return std::tie(a.color_jitter, a.trivial); }
auto fields(DateRule& d) { return std::tie(d.order, d.origin); }
auto fields(MaskRule& m) { return std::tie(m.white_is_one); }
auto fields(Column& c) { return std::tie(c.name, c.categories, c.fill, c.dates); }
auto fields(TextRule& t) {
  return std::tie(t.tokenizer, t.end_token, t.chat_format, t.system_prompt, t.chat_template);
}
auto fields(Encoding& e) {
  return std::tie(e.format, e.class_names, e.image, e.channels_last, e.columns, e.target_columns, e.id_column,
                  e.missing, e.decimal_mark, e.delimiter, e.rules, e.ignore_label, e.missing_values,
                  e.text_encoding, e.headerless_columns, e.has_tokens, e.has_examples, e.end_token, e.text,
                  e.is_signal, e.masks, e.image_column, e.label_separator);
}
auto fields(Scaling& s) {
  return std::tie(s.inputs, s.targets, s.inputs_are_bytes, s.encoding, s.has_scaled_targets, s.input,
                  s.output);
}
auto fields(DataRequest& r) { return std::tie(r.use, r.trained_with, r.resumed_config, r.file_list); }
auto fields(IgnoredTargets& i) { return std::tie(i.are_class_labels, i.stated); }
auto fields(Note& n) { return std::tie(n.text); }
auto fields(Mistake& m) { return std::tie(m.sample, m.loss, m.label, m.predicted, m.probability, m.map); }
auto fields(Estimate& e) { return std::tie(e.target, e.truth, e.predicted); }
auto fields(ClassScore& s) { return std::tie(s.samples, s.correct, s.predicted); }
auto fields(RocCurve& c) { return std::tie(c.area, c.points); }
auto fields(ErrorSums& s) { return std::tie(s.count, s.absolute, s.squared, s.targets, s.squared_targets); }
auto fields(Scores& s) { return std::tie(s.classes, s.curves, s.errors); }
auto fields(EvalStats& r) {
  return std::tie(r.samples, r.terms, r.loss_sum, r.in_top_5, r.confusion, r.estimates, r.worst, r.scores,
                  r.own_loss);
}
auto fields(Outputs& o) { return std::tie(o.first, o.values); }
auto fields(DataDescription& d) {
  return std::tie(d.layout, d.input_moments, d.target_moments, d.class_weights, d.encoding, d.storage,
                  d.crops_at_random, d.pixel_augment, d.targets, d.ignored, d.skips_allowed);
}
auto fields(GpuAssignment& g) {
  return std::tie(g.uuid, g.numa_node, g.free_mib_before, g.memory_limit_mib, g.room_mib);
}
auto fields(Emulation& e) { return std::tie(e.link.ranks, e.link.gb_per_s, e.is_instant); }
auto fields(GenerationJob& g) {
  return std::tie(g.prompts, g.endings, g.max_tokens, g.capacity, g.sampler.temperature, g.sampler.top_k,
                  g.sampler.top_p, g.seed);
}
auto fields(GeneratedToken& g) { return std::tie(g.prompt, g.token); }
auto fields(WorkerJob& j) {
  return std::tie(j.rank, j.batches, j.purpose, j.config, j.folder, j.precision, j.data, j.data_properties,
                  j.gpu, j.threads, j.checkpoint, j.is_stopped, j.emulation, j.generation);
}
auto fields(Progress& p) {
  return std::tie(p.step, p.epoch, p.loss, p.lr, p.samples_per_s, p.logged, p.tokens_per_s);
}
auto fields(Validation& v) {
  return std::tie(v.step, v.epoch, v.loss, v.accuracy, v.balanced_accuracy, v.samples, v.best, v.perplexity,
                  v.figures);
}
auto fields(FirstStepDone& /*empty*/) { return std::tie(); }
auto fields(CheckpointStaged& c) { return std::tie(c.step); }
auto fields(Heartbeat& h) {
  return std::tie(h.activity, h.step, h.progress, h.is_waiting_for_peers, h.is_stopping);
}
auto fields(Plateau& p) { return std::tie(p.best, p.validations, p.reductions); }
auto fields(TrainerState& s) {
  return std::tie(s.step, s.logged_loss, s.unlogged_loss, s.unlogged_steps, s.latest, s.best,
                  s.validations_since_best, s.plateau);
}
auto fields(StepSplit& s) { return std::tie(s.compute, s.data, s.ranks, s.host); }
auto fields(PcieLink& l) { return std::tie(l.generation, l.width); }
auto fields(GpuConditions& c) {
  return std::tie(c.mean_processes, c.part_slowed_by_heat, c.part_slowed_by_power, c.mean_clock_mhz, c.pcie);
}
auto fields(WorkerResult& o) {
  return std::tie(o.steps, o.skipped_steps, o.trainer_state, o.stats, o.step_ms, o.split, o.ops_per_step,
                  o.conditions, o.hardware, o.peak_device_mib, o.weights_fingerprint, o.data_error);
}
auto fields(WorkerFailure& f) { return std::tie(f.message, f.kind); }

auto fields(GpuProcess& p) { return std::tie(p.pid, p.name, p.memory_mib, p.graphics); }
auto fields(Gpu& g) {
  return std::tie(g.index, g.cuda_ordinal, g.uuid, g.pci, g.name, g.compute_capability, g.memory_mib,
                  g.free_mib, g.multiprocessors, g.clock_mhz, g.numa_node, g.utilization_percent, g.pcie,
                  g.best_pcie, g.display, g.processes, g.claim, g.error, g.properties, g.reserved_mib);
}
auto fields(UnusedGpu& u) { return std::tie(u.index, u.reason, u.host); }
auto fields(Selection& s) { return std::tie(s.gpus, s.unused, s.warnings, s.is_automatic); }
auto fields(TaskDevices& t) {
  return std::tie(t.host, t.selection, t.cpu_ranks, t.node, t.uuid_scope, t.cpu_set_id, t.core_count,
                  t.accessible_uuids, t.needs_peer_access, t.granted_gpus, t.granted_nodes);
}
auto fields(RankPlan& r) { return std::tie(r.rank, r.host, r.batch, r.gpu, r.task); }
auto fields(WorkerSpec& o) { return std::tie(o.rank, o.job, o.environment, o.default_environment); }
auto fields(KeepAlive& /*empty*/) { return std::tie(); }
auto fields(TaskRegistration& o) { return std::tie(o.devices, o.settings, o.data); }
auto fields(StartWorkers& a) { return std::tie(a.attempt, a.coordinator_host, a.specs); }
auto fields(RankMessage& r) { return std::tie(r.rank, r.message, r.attempt); }
auto fields(TaskResult& r) { return std::tie(r.kind, r.text); }

template <class T>
concept Record = requires(T& value) {
  fields(value);
};
template <class T>
concept RecordList = Record<typename T::value_type> && requires(T& values) {
  values.emplace_back();
};
template <class T>
concept Optional = requires(T& value) {
  value.has_value();
};
template <class T>
concept Variant = requires(T& value) {
  value.valueless_by_exception();
};

template <class T>
Json pack(T& value) {
  Json array = Json::array();
  if constexpr (Record<T>) {
    std::apply([&](auto&... field) { (array.push_back(pack(field)), ...); }, fields(value));
  } else if constexpr (RecordList<T>) {
    for (auto& item : value) array.push_back(pack(item));
  } else if constexpr (Variant<T>) {
    array.push_back(value.index());
    std::visit([&](auto& body) { array.push_back(pack(body)); }, value);
  } else if constexpr (Optional<T>) {
    return value ? pack(*value) : Json();
  } else {
    return value;
  }
  return array;
}

// Returns a variant that holds a default value of the alternative with the given index.
template <class T, std::size_t... Indices>
T make_variant(std::size_t kind, std::index_sequence<Indices...> /*all*/) {
  T value;
  ((kind == Indices ? static_cast<void>(value.template emplace<Indices>()) : void()), ...);
  return value;
}

template <class T>
void unpack(const Json& json, T& value) {
  if constexpr (Record<T>) {
    [[maybe_unused]] std::size_t next = 0;
    std::apply([&](auto&... field) { (unpack(json.at(next++), field), ...); }, fields(value));
  } else if constexpr (RecordList<T>) {
    for (const Json& item : json) unpack(item, value.emplace_back());
  } else if constexpr (Variant<T>) {
    value = make_variant<T>(json.at(0), std::make_index_sequence<std::variant_size_v<T>>());
    std::visit([&](auto& body) { unpack(json.at(1), body); }, value);
  } else if constexpr (Optional<T>) {
    if (!json.is_null()) unpack(json, value.emplace());
  } else {
    json.get_to(value);
  }
}

template <class T>
T unpack_as(const Json& message) {
  T value;
  unpack(message, value);
  return value;
}

}  // namespace

Json encode(WorkerJob job) { return pack(job); }
Json encode(WorkerMessage message) { return pack(message); }
Json encode(TaskMessage message) { return pack(message); }

WorkerJob decode_job(const Json& message) { return unpack_as<WorkerJob>(message); }
WorkerMessage decode_worker_message(const Json& message) { return unpack_as<WorkerMessage>(message); }
TaskMessage decode_task_message(const Json& message) { return unpack_as<TaskMessage>(message); }

}  // namespace gputrain
