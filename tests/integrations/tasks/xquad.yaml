# SQuAD's format, with the prompt of lm-eval's xquad_en. Run it from the data's folder.
task: xquad_local
dataset_path: json
dataset_kwargs:
  data_files: {test: xquad.en.json}
  field: data
test_split: test
fewshot_split: test
process_docs: !function squad.questions
process_results: !function squad.score
output_type: generate_until
doc_to_text: "Context: {{context}}\n\nQuestion: {{question}}\n\nAnswer:"
doc_to_target: "{{answers[0]}}"
generation_kwargs: {until: ["\n"], max_gen_toks: 32}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
  - {metric: f1, aggregation: mean, higher_is_better: true}
