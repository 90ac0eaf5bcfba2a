cluster_name: old
min_workers: 1
max_workers: 3
docker: {image: "example.com/team/ray:2", container_name: ray}
provider: {type: gcp, region: us-west1, availability_zone: us-west1-a, project_id: null}
head_node: {machineType: n1-standard-2}
worker_nodes:
  machineType: n1-standard-8
  disks:
    - {boot: true, initializeParams: {diskSizeGb: 50, sourceImage: projects/p/global/images/family/f}}
  scheduling:
    - preemptible: true
  guestAccelerators: [{acceleratorType: projects/p/zones/z/acceleratorTypes/nvidia-tesla-t4, acceleratorCount: 1}]
initialization_commands: [mkdir -p cache]
setup_commands: [pip install numpy]
