name: quick
version: 1
description: Small models and few samples, for a first look in minutes on a CPU.

model: HuggingFaceTB/SmolLM2-135M-Instruct
rewriter: HuggingFaceTB/SmolLM2-360M-Instruct
judge: google/flan-t5-base

prompts: builtin
samples: 8
tokens: 120
# Without the ban on repeated 4-grams, small models loop.
sampling: {temperature: 1.0, top_k: 50, no_repeat_ngram: 4}
negatives: {kind: human, calibration: 100, held_out: 100}

watermarks: [all]
attacks: [vanilla, bira, wash]
metrics: [asr, tpr, best-f1, auroc, self-bleu, perplexity, similarity, judge]
# DIPPER has 11B parameters.
stand_ins: {dipper: dipper-standin}

set:
  # The paper allows 20 attempts; on a CPU, each further round is a nearly empty batch.
  bira: {attempts: 4}
  bira-adaptive: {attempts: 4}
  de-mark: {candidates: 3, queries: 800, words: 6, rounds: 2}
  judge: {rubric: yes-no}
  writing: {rubric: yes-no}
  perplexity: {model: distilbert/distilgpt2}
