include: _common.yaml
task: aps_gsm8k
dataset_kwargs:
  benchmark: gsm8k
fewshot_config:
  doc_to_target: solution
filter_list:
  - name: stated-answer
    filter:
      - function: custom
        filter_fn: !function aps_dspy.harness_tasks.functions.stated_answers
      - function: take_first
  # The stock gsm8k task's filter and clean-up, so that scores compare with published ones.
  - name: flexible-extract
    filter:
      - function: regex
        group_select: -1
        regex_pattern: "(-?[$0-9.,]{2,})|(-?[0-9]+)"
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    regexes_to_ignore: [",", "\\$", "\\.$"]
