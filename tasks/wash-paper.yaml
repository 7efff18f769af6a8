name: wash-paper
version: 1
description: The models and schemes of Wu et al. (2026). Needs a GPU with 140 GB.
base: standard

model: meta-llama/Llama-3.1-8B  # gated: accept its licence on the hub first

prompts: c4
samples: 200
tokens: 256
sampling: {temperature: 1.0, top_k: 10, no_repeat_ngram: null}
negatives: {kind: unwatermarked, calibration: 300, held_out: 300}

watermarks: [kgw, aar, dip, exp-edit, its-edit, water-bag]
attacks:
  - wash  # one model, N keys
  - wash: {group: 2}
  - wash: {models: &others [Qwen/Qwen3-8B, mistralai/Ministral-3-8B-Base-2512]}
  # One watermark needs one tokenizer.
  - wash: {models: [meta-llama/Llama-3.1-8B-Instruct], group: all}
  - toblend: {models: *others}
  - de-mark
metrics: [asr, tpr, auroc, perplexity, writing, tokens-to-detect, mixture-gap, water-probe]
optional: [writing, perplexity]

set:
  wash: {providers: [2, 3, 4, 5, 6, 7, 8]}  # one provider is the control
