group: aps_math
task: [aps_gsm8k, aps_multiarith, aps_aqua]
aggregate_metric_list:
  - metric: exact_match
    filter_list: stated-answer
    weight_by_size: false
metadata:
  version: 1.0
