include: _common.yaml
task: aps_aqua
dataset_kwargs:
  benchmark: aqua
