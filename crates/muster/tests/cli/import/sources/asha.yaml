name: Tune it
description: café
entrypoint: python3 -m determined.launch.torch_distributed python3 train.py --epochs 3
resources: {slots_per_trial: 2, max_slots: 8, priority: 40}
environment:
  image: {cpu: "example.com/cpu:1", cuda: "example.com/cuda:1"}
  environment_variables: [MODE=007, WANDB_API_KEY=hush-4, "DB=postgres://ada:hush-5@db.example.com/x"]
  registry_auth: {username: ada, password: hush-6}
bind_mounts:
  - {host_path: /mnt/data, container_path: /data, read_only: true}
checkpoint_storage: {type: s3, bucket: runs, prefix: tune, secret_key: hush-7}
hyperparameters:
  batch: 64
  optimizer:
    lr: {type: log, base: 10, minval: -4, maxval: -1}
    kind: {type: categorical, vals: [adam, sgd]}
  seed: {type: int, minval: 1, maxval: 9}
searcher: {name: adaptive_asha, metric: accuracy, smaller_is_better: false, max_trials: 20, max_length: {batches: 640}}
