# lm-eval's gsm8k with its flexible extraction. The examples are other test questions.
task: gsm8k_local
dataset_path: json
dataset_kwargs:
  data_files: {test: gsm8k-test.jsonl}
test_split: test
fewshot_split: test
num_fewshot: 5
output_type: generate_until
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: "{{answer}}"
generation_kwargs: {until: ["Question:", "</s>", "<|im_end|>"], do_sample: false}
filter_list:
  - name: flexible-extract
    filter:
      - {function: regex, group_select: -1, regex_pattern: "(-?[$0-9.,]{2,})|(-?[0-9]+)"}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    regexes_to_ignore: [",", "\\$", "(?s).*#### ", "\\.$"]
