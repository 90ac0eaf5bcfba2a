name: nightly run
command: [echo, 007, no, ~, '']
array: 0-99:10
cpus: 0.5
memory: 1.5GB
pool: spot
labels: {disk: ssd}
priority: -3
max_parallel: 4
env: {VERSION: 1.10, EMPTY: }
base_env: {'BASH_FUNC_f%%': '() { :; }'}
workdir: /data/{{index}}
outputs: out/{{index}}/*.txt
retries: 2
timeout: 1h30m
grace: 0
ok_codes: 3, 0
after: 12
lost_after: never
on_node_fault: fail
image: localhost:5000/team/train:1.4
volumes: [/mnt/data/, /a:ro, /b:/c:ro]
brake: false
---
each: s3://photos/2024/
inputs:
  photo.jpg: "{{url}}"
  model: gs://models/resize-v3/
command: model/resize photo.jpg small.jpg
outputs: small.jpg
output_to: s3://photos/small/{{name}}
---
nodes: 4
gpus: 8
upload: .
command: [torchrun, train.py]
---
name: resize
each: photos.csv
command: convert {{file}} -resize {{width}} small.jpg
upload: photos
outputs: small.jpg
memory: 512MiB
timeout: 5m
retries: 2
---
image: registry.example.com/team/train:1.4
command: [python, train.py]
volumes: [/mnt/data:/data:ro, /scratch]
---
command: python train.py --lr {{lr}} --layers {{layers}}
grid:
  layers: [2, 4]
random:
  samples: 16
  lr: {log_uniform: [0.0001, 0.1]}
early_stopping: {metric: loss, step: epoch, max_step: 40}
---
name: square
array: 1-10
command: echo $(($MUSTER_TASK_INDEX * $MUSTER_TASK_INDEX)) > {{index}}.square
---
name: sum
command: |
  sum=0
  for file in *.square; do sum=$((sum + $(cat "$file"))); done
  echo "the squares add up to $sum"
---
name: pytorch
nodes: 3
upload: .
command: [torchrun, train.py]
outputs: [model.pt]
---
name: ray
nodes: 3
ends_with: leader
cpus: 1
env: {CPUS: 1, GPUS: 0}
upload: .
command: [sh, with-ray.sh, python, pi.py]
---
name: retries
array: 1-3
retries: 2
timeout: 2s
command: |
  case {{index}}.$MUSTER_ATTEMPT in
    2.1) echo "a passing fault" >&2; exit 1 ;;
    3.1) sleep 600 ;;
  esac
  echo "task {{index}} worked in attempt $MUSTER_ATTEMPT"
---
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
---
name: word-count
each: texts.csv
upload: .
command: [sh, count.sh, "texts/{{file}}", "{{top}}"]
outputs: [top.txt]
---
command: 'echo "{{a}}" $(( {{b}} + 1 ))'
each:
  - &first {a: x, b: 1, c: [1, {d: "2"}]}
  - {<<: *first, a: y}
notify: https://hooks.example.com/a?b=c
checkpoint_to: s3://bucket/checkpoints
gpus: 0.5
gpu_model: A100
preemptible: true
image: debian
volumes: {/a: /b}
---
name: &name lines
command: [echo, *name, "{{line}}"]
each: [one, "two words", 007]
after: [1, 2]
ok_codes: [0, 3]
lost_after: 10m
---
command: train {{x}} {{y}} {{z}}
grid: {x: [0.10, no, "a b", [1, 2]]}
random: {samples: 3, y: {integer: [-5, 5]}, z: {uniform: [-1e9, 1e9]}}
