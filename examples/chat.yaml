# Teaches a small chat model a few answers about gputrain, with an adapter. It takes minutes on two CPU cores.
#   gputrain --config examples/chat.yaml --cpu 1 --output runs/chat
#   gputrain generate runs/chat --chat --prompt "My run was killed. How can I go on?" --cpu 1
model:
  from: hf:HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}

data:
  format: text
  train: chat.jsonl    # a conversation on each line
  context: 128         # raise it to fit your longest conversation
  system_prompt: You help with gputrain.

train: {epochs: 5, batch_size: 2}
optimizer: {lr: 0.001, clip_norm: 1}
schedule: {name: cosine, warmup_steps: 4}
