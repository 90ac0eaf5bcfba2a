# DistributedDataParallel on three nodes, each of which has PyTorch. This folder travels with the job.
#
#   muster run -f examples/pytorch/job.yaml
#   muster fetch JOB results                    # results/0/model.pt
#
# If the nodes' host names resolve to loopback addresses, name their interface: --env GLOO_SOCKET_IFNAME=eth0
name: pytorch
nodes: 3
upload: .
command: [torchrun, train.py]
outputs: [model.pt]
