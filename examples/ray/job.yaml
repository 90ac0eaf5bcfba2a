# A Ray cluster for the length of one program, on three nodes that each have Ray. This folder travels with the job.
#
#   muster run -f examples/ray/job.yaml
name: ray
nodes: 3
ends_with: leader
cpus: 1
env: {CPUS: 1, GPUS: 0}           # what Ray may use of each node; keep them equal to `cpus` and `gpus`
upload: .
command: [sh, with-ray.sh, python, pi.py]
