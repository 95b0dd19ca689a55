#include "runtime/comm/messages.hpp"

#include "runtime/devices/inventory_json.hpp"
#include "runtime/run/summary.hpp"

namespace gputrain {

// A variant is the index of its alternative, and that alternative unless it has no fields.
template <class... Alternatives>
struct JsonSerializer<std::variant<Alternatives...>> {
  using Variant = std::variant<Alternatives...>;

  static void to_json(Json& json, const Variant& variant) {
    json = Json::array({variant.index()});
    std::visit(
        [&]<class Body>(const Body& body) {
          if constexpr (!std::is_empty_v<Body>) json.push_back(body);
        },
        variant);
  }

  static void from_json(const Json& json, Variant& variant) {
    variant = std::array{Variant(Alternatives())...}.at(json.at(0).get<std::size_t>());
    std::visit(
        [&]<class Body>(Body& body) {
          if constexpr (!std::is_empty_v<Body>) json.at(1).get_to(body);
        },
        variant);
  }
};

GPUTRAIN_JSON_FIELDS(nn::Shape, n, h, w, c)
GPUTRAIN_JSON_FIELDS(nn::DataLayout, input, target, output, input_type, target_type, train_samples,
                     val_samples, mode, end_token, is_signal, mean_documents, most_documents)
GPUTRAIN_JSON_FIELDS(nn::Savings, recompute, shard_optimizer, shard_weights, offload)
GPUTRAIN_JSON_FIELDS(nn::Link, ranks, gb_per_s)
GPUTRAIN_JSON_FIELDS(nn::TokenSampler, temperature, top_k, top_p)
GPUTRAIN_JSON_FIELDS(Preprocessing, layout, inputs, targets, has_scaled_targets, schema)
GPUTRAIN_JSON_FIELDS(DataRequest, use, trained_with, resumed_config, file_list)
GPUTRAIN_JSON_FIELDS(IgnoredTargets, are_class_labels, stated)
GPUTRAIN_JSON_FIELDS(Note, text)
GPUTRAIN_JSON_FIELDS(SlowWork, text)
GPUTRAIN_JSON_FIELDS(Mistake, sample, loss, label, predicted, probability, map)
GPUTRAIN_JSON_FIELDS(Estimate, target, truth, predicted)
GPUTRAIN_JSON_FIELDS(ClassScore, samples, correct, predicted)
GPUTRAIN_JSON_FIELDS(RocCurve, area, points)
GPUTRAIN_JSON_FIELDS(ErrorSums, count, absolute, squared, targets, squared_targets)
GPUTRAIN_JSON_FIELDS(Scores, classes, curves, errors)
GPUTRAIN_JSON_FIELDS(EvalStats, samples, terms, loss_sum, in_top_5, confusion, estimates, worst, scores,
                     own_loss)
GPUTRAIN_JSON_FIELDS(Outputs, first)
GPUTRAIN_JSON_FIELDS(DataDescription, layout, targets, ignored, input_normalization, target_normalization,
                     class_weights, schema, storage, reader_state, edits_samples, sample_noun, skips_allowed)
GPUTRAIN_JSON_FIELDS(GpuAssignment, uuid, numa_node, free_mib_before, memory_limit_mib, room_mib)
GPUTRAIN_JSON_FIELDS(Emulation, link, is_instant)
GPUTRAIN_JSON_FIELDS(GenerationJob, prompts, endings, max_tokens, capacity, sampler, seed)
GPUTRAIN_JSON_FIELDS(GeneratedToken, prompt, token)
GPUTRAIN_JSON_FIELDS(TensorScan, checksum, is_finite)
GPUTRAIN_JSON_FIELDS(WorkerJob, rank, batches, purpose, config, folder, precision, data, data_properties, gpu,
                     threads, host_memory_mib, checkpoint, is_stopped, emulation, generation, scans,
                     is_on_one_node, tunes, savings)
GPUTRAIN_JSON_FIELDS(Progress, step, epoch, loss, lr, samples_per_s, logged, tokens_per_s)
GPUTRAIN_JSON_FIELDS(CheckpointStaged, step)
GPUTRAIN_JSON_FIELDS(Heartbeat, activity, step, progress, is_waiting_for_peers, is_stopping)
GPUTRAIN_JSON_FIELDS(GpuConditions, mean_processes, part_slowed_by_heat, part_slowed_by_power, mean_clock_mhz,
                     pcie)
GPUTRAIN_JSON_FIELDS(WorkerResult, steps, skipped_steps, trainer_state, stats, step_ms, split, ops_per_step,
                     conditions, hardware, peak_device_mib, weights_fingerprint, data_error, exchange)
GPUTRAIN_JSON_FIELDS(WorkerFailure, message, kind, activity, suspects)
GPUTRAIN_JSON_FIELDS(Recheck, timeout_s, distrusted, fewest)
GPUTRAIN_JSON_FIELDS(UnusedGpu, index, reason, host)
GPUTRAIN_JSON_FIELDS(Selection, gpus, unused, warnings, is_automatic)
GPUTRAIN_JSON_FIELDS(TaskDevices, host, selection, cpu_ranks, node, uuid_scope, cpu_set_id, core_count,
                     accessible_uuids, needs_peer_access, granted_gpus, granted_nodes, host_memory_mib)
GPUTRAIN_JSON_FIELDS(RankPlan, rank, host, batch, gpu, task)
GPUTRAIN_JSON_FIELDS(WorkerSpec, rank, job, environment, default_environment)
GPUTRAIN_JSON_FIELDS(TaskRegistration, devices, settings, data)
GPUTRAIN_JSON_FIELDS(StartWorkers, attempt, coordinator_host, specs)
GPUTRAIN_JSON_FIELDS(RankMessage, rank, message, attempt)
GPUTRAIN_JSON_FIELDS(TaskResult, kind, text)

Json encode(const WorkerJob& job) { return job; }

Json encode(const TaskMessage& message) { return message; }

WorkerJob decode_job(const Json& message) { return message.get<WorkerJob>(); }

TaskMessage decode_task_message(const Json& message) { return message.get<TaskMessage>(); }

// A model's outputs follow their message as raw bytes, since encoding them would take longer than computing
// them.
void send_worker_message(const Channel& channel, const WorkerMessage& message) {
  channel.send(message);
  const auto* outputs = std::get_if<Outputs>(&message);
  if (outputs == nullptr) return;
  channel.send(outputs->values.size());
  channel.send_bytes(std::as_bytes(std::span(outputs->values)));
}

WorkerMessage receive_worker_message(const Channel& channel) {
  auto message = channel.receive().get<WorkerMessage>();
  if (auto* outputs = std::get_if<Outputs>(&message)) {
    outputs->values.resize(channel.receive().get<std::size_t>());
    channel.receive_bytes(std::as_writable_bytes(std::span(outputs->values)));
  }
  return message;
}

}  // namespace gputrain
