name: wash-small
version: 1
description: The figures of Wu et al. (2026) on small models, for a CPU.

samples: 32
tokens: 200
negatives: {kind: unwatermarked, calibration: 100, held_out: 100}

watermarks: [kgw]
attacks:
  - wash  # one model, N keys
  - wash: {group: 2}
  - wash: {models: [openai-community/gpt2, HuggingFaceTB/SmolLM2-360M-Instruct]}
  # One watermark needs one tokenizer.
  - wash: {models: [HuggingFaceTB/SmolLM2-360M-Instruct], group: all}
metrics: [asr, tpr, auroc, perplexity, tokens-to-detect, mixture-gap, water-probe]

set:
  wash: {providers: [2, 3, 5, 8]}  # one provider is the control
  de-mark: {candidates: 4, queries: 2400}
