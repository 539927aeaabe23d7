class: !function aps_dspy.harness_tasks.functions.FreshRequestsTask
custom_dataset: !function aps_dspy.harness_tasks.functions.dataset
output_type: generate_until
training_split: train
fewshot_split: train
test_split: test
doc_to_text: !function aps_dspy.harness_tasks.functions.request
doc_to_target: answer
target_delimiter: "\n"
generation_kwargs:
  until: []  # Any stop string would cut some reasoning short.
  max_gen_toks: 1000
  do_sample: false
  temperature: 0.0
filter_list:
  - name: stated-answer
    filter:
      - function: custom
        filter_fn: !function aps_dspy.harness_tasks.functions.stated_answers
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
metadata:
  version: 1.0
