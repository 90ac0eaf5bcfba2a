entrypoint: [sh, -c, 'echo "$HPARAM_RATE $HPARAM_DEPTH $HPARAM_SIZES"']
resources: {slots_per_trial: 0}
hyperparameters:
  rate: {type: double, minval: 0.1, maxval: 0.5, count: 3}
  depth: {type: int, minval: 1, maxval: 2, count: 9}
  sizes: {type: const, val: [1, 2]}
searcher: {name: grid, metric: loss}
