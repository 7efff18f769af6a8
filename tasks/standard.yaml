name: standard
version: 1
description: 500 prompts and 7-8B models, for results to publish. Needs a GPU.

model: facebook/opt-1.3b
rewriter: meta-llama/Llama-3.1-8B-Instruct  # gated: accept its licence on the hub first
judge: Qwen/Qwen2.5-7B-Instruct

samples: 500
tokens: 200
negatives: {kind: human, calibration: 500, held_out: 500}
stand_ins: {dipper: null}

set:
  dipper: {order: [0, 40]}
  bira: {attempts: 20}
  bira-adaptive: {attempts: 20}
  de-mark: {candidates: 20, queries: 100000, words: 20, rounds: 5}
  judge: {rubric: scale}
  writing: {rubric: scale}
  perplexity: {model: Qwen/Qwen2.5-7B}
