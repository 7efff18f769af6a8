name: bira-paper
version: 1
description: The setting of Hwang, Park and Ok (2026), beside their Table 1. Needs an 80 GB GPU.
base: standard

model: facebook/opt-1.3b
rewriter: meta-llama/Llama-3.1-8B-Instruct  # its window and beta are known: whole texts, -4

prompts: c4
samples: 500
tokens: 230
sampling: {temperature: 1.0, top_k: 50, no_repeat_ngram: 4}
negatives: {kind: human, calibration: 300, held_out: 300}

watermarks: [kgw, unigram, upv, ewd, dip, sir, exp]
attacks: [vanilla, dipper, sira, bira]
metrics: [asr, tpr, best-f1, auroc, self-bleu, perplexity, similarity, nli, judge]
# Each needs a large model of its own. A machine that cannot load it leaves it out, and says so.
optional: [dipper, judge, perplexity]

set:
  kgw: {threshold: 4, count_repeats: true}
  unigram: {threshold: 4, count_repeats: true}
  upv: {threshold: 4, count_repeats: true}
  ewd: {threshold: 4, count_repeats: true}
  dip: {threshold: 3.026, count_repeats: true}
  sir: {threshold: 0.2, count_repeats: true}
  exp: {threshold: 4, count_repeats: true}

published:
  source: Hwang, Park and Ok (2026), Table 1
  setting: OPT-1.3B, 500 C4 prompts, 230 tokens
  figure: asr
  rows:
    - label: Vanilla, Llama-3.1-8B
      attack: vanilla
      values: {kgw: 88.8, unigram: 73.4, upv: 73.4, ewd: 92.6, dip: 99.8, sir: 54.0, exp: 80.6}
    - label: Vanilla, Llama-3.1-70B
      attack: vanilla
      values: {kgw: 87.4, unigram: 67.0, upv: 65.0, ewd: 89.4, dip: 98.8, sir: 42.8, exp: 70.4}
    - label: Vanilla, GPT-4o-mini
      attack: vanilla
      values: {kgw: 60.2, unigram: 30.2, upv: 46.8, ewd: 58.8, dip: 95.8, sir: 23.6, exp: 31.8}
    - label: DIPPER-1
      attack: dipper-1
      values: {kgw: 93.8, unigram: 61.2, upv: 80.6, ewd: 92.8, dip: 99.4, sir: 55.6, exp: 90.8}
    - label: DIPPER-2
      attack: dipper-2
      values: {kgw: 97.2, unigram: 71.8, upv: 85.4, ewd: 96.6, dip: 99.2, sir: 70.4, exp: 97.2}
    - label: SIRA, Llama-3.1-8B
      attack: sira
      values: {kgw: 98.8, unigram: 95.0, upv: 87.6, ewd: 99.8, dip: 99.6, sir: 72.8, exp: 95.2}
    - label: SIRA, Llama-3.1-70B
      attack: sira
      values: {kgw: 98.0, unigram: 87.6, upv: 85.0, ewd: 99.2, dip: 99.6, sir: 60.6, exp: 88.6}
    - label: SIRA, GPT-4o-mini
      attack: sira
      values: {kgw: 98.0, unigram: 85.2, upv: 84.8, ewd: 97.2, dip: 99.6, sir: 57.6, exp: 94.8}
    - label: BIRA, Llama-3.1-8B
      attack: bira
      values: {kgw: 99.8, unigram: 99.4, upv: 99.8, ewd: 100.0, dip: 100.0, sir: 99.6, exp: 99.8}
    - label: BIRA, Llama-3.1-70B
      attack: bira
      values: {kgw: 99.4, unigram: 99.0, upv: 99.6, ewd: 99.8, dip: 99.6, sir: 98.8, exp: 98.0}
    - label: BIRA, GPT-4o-mini
      attack: bira
      values: {kgw: 99.4, unigram: 100.0, upv: 100.0, ewd: 99.8, dip: 99.8, sir: 99.4, exp: 98.2}
