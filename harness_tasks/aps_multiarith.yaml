include: _common.yaml
task: aps_multiarith
dataset_kwargs:
  benchmark: multiarith
