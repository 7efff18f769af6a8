# One subject of MMLU-Redux, asked as lm-eval's mmlu_generative asks.
task: mmlu_redux_local
dataset_path: csv
dataset_kwargs:
  data_files: {test: mmlu-redux/astronomy.csv}
  delimiter: ";"
test_split: test
fewshot_split: test
output_type: generate_until
description: "The following are multiple choice questions (with answers) about astronomy.\n\n"
doc_to_text: !function mmlu_redux.prompt
doc_to_target: "{{'ABCD'[answer]}}"
generation_kwargs: {until: ["\n"], max_gen_toks: 8}
filter_list:
  - name: letter
    filter:
      - {function: regex, regex_pattern: "^\\s*([A-D])\\b"}
      - {function: take_first}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
