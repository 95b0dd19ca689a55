// transformer: one block of attention and an MLP. It is made of other layers, and has no op of its own.
#include "nn/layers/sequence_layers.hpp"
#include "nn/layers/table.hpp"

namespace gputrain::nn {

Layer transformer(const Layer& norm, const Layer& attention, const Layer& mlp, float dropout_rate,
                  float drop_path_rate) {
  return {"transformer", [=](Builder& builder, const Value& input) {
            builder.require_sequence(input);
            const auto add_branch = [&](const Value& x, const char* norm_name, const char* name,
                                        const Layer& branch) {
              const Value y = builder.apply(name, branch, builder.apply(norm_name, norm, x));
              return add_residual(
                  builder,
                  drop_path(drop_path_rate).forward(builder, dropout(dropout_rate).forward(builder, y)), x);
            };
            return add_branch(add_branch(input, "norm1", "attn", attention), "norm2", "mlp", mlp);
          }};
}

namespace {

Layer read_transformer(LayerOptions& options) {
  options.allow({"heads", "kv_heads", "causal", "rotary", "dropout", "hidden", "activation", "gated", "bias",
                 "norm", "drop_path"},
                "heads");
  const AttentionOptions attention = read_attention_options(options);
  const MlpOptions mlp = read_mlp_options(options);
  const bool is_rms = options.word("norm", {"layer_norm", "rms_norm"}, "layer_norm") == "rms_norm";
  return transformer(is_rms ? rms_norm(1e-5F) : layer_norm(), self_attention(attention, mlp.bias, mlp.bias),
                     feed_forward(mlp), attention.dropout, options.number("drop_path", rate_range, 0));
}

const Registration transformer_registration([] { register_layer("transformer", read_transformer); });

}  // namespace
}  // namespace gputrain::nn
