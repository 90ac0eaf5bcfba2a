# 32 trials of a small network, on nodes that have PyTorch. This folder travels with the job.
#
#   muster run -f examples/sweep/job.yaml
#   muster job results JOB
name: sweep
upload: .
command: python train.py --lr {{lr}} --momentum {{momentum}} --width {{width}} --activation {{activation}}
random:
  samples: 32
  seed: 1
  lr: {log_uniform: [0.001, 1]}
  momentum: {uniform: [0, 0.95]}
  width: {integer: [8, 64]}
  activation: {choice: [relu, tanh]}
early_stopping:
  metric: accuracy
  goal: max
  step: epoch
  first_rung: 2
  max_step: 40
