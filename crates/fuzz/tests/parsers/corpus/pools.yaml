name: spot
labels: {disk: ssd, rack: 007}
files: {/opt/app/: ./app, /etc//app.conf: app.conf}
prepare:
  - {name: mount, run: "ls /mnt/data/READY || { umount -l /mnt/data; mount /mnt/data; }", timeout: 90s}
  - true
checks:
  - {name: data, run: test -e /mnt/data/READY, every: 1m, timeout: 1.5s}
  - run: |
      a
      b
    every:
images: [registry.example.com/team/train:1.4]
mirrors: backup.example.com/
---
name: spot
provider:
  type: azure
  subscription: 00000000-0000-0000-0000-000000000000
  resource_group: batch
  region: westeurope
  machine_types: [Standard_D16s_v5, Standard_D16as_v5]
  image: Canonical:ubuntu-24_04-lts:server:latest
  subnet: batch-net/default
  ssh_key: ssh-ed25519 AAAAC3Nza... you@example.org
node: {cpus: 16, spot: true}
max: 50
---
name: spot
provider:
  type: ec2
  region: eu-west-1
  zones: [eu-west-1a, eu-west-1b]
  machine_types: [m7i.4xlarge, m6i.4xlarge]
  image: resolve:ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64
  disk: 100GiB
node: {cpus: 16, spot: true}
max: 50
---
name: spot
provider:
  type: gce
  project: my-project
  zones: [europe-west4-a, europe-west4-b]
  machine_types: [n2-standard-16, n2d-standard-16]
  image: debian-cloud/debian-12
  disk: 100GiB
node: {cpus: 16, spot: true}
max: 50
---
name: pods
provider:
  type: kubernetes
  namespace: muster
  image: python:3.13
  machine_types: [m7i.4xlarge, m6i.4xlarge]
  disk: 50GiB
node: {cpus: 8, memory: 32GiB}
max: 50
---
name: spot
labels: {disk: ssd}
files: {/opt/app: ./app}
prepare:
  - {name: mount, run: "ls /mnt/data/READY || { umount -l /mnt/data; mount /mnt/data; }", timeout: 10m}
checks:
  - {name: data, run: "test -e /mnt/data/READY", every: 30s, timeout: 10s}
images: [registry.example.com/team/train:1.4]
mirrors: [backup.example.com]
---
name: spot
provider: {type: command, program: ./my-cloud}
shapes:
  - {name: spot, cpus: 4, memory: 16GiB, spot: true, price: 0.05}
  - {name: on-demand, cpus: 4, memory: 16GiB, price: 0.17, max: 20}
max: 500
---
name: mixed
provider: {type: ec2, region: eu-west-1, image: ami-0abc, zones: [eu-west-1a, eu-west-1b]}
shapes:
  - {name: cheap, machine_types: [m7i.large, m6i.large], spot: true, max: 40}
  - {name: steady, machine_types: [m7i.large], disk: 200GiB, max: 5}
max: 40
---
name: here
provider: {type: local}
node: {cpus: 2, memory: 4GiB}
max: 4
---
name: lab
provider: {type: ssh, hosts: ["node[01-64]", ubuntu@big], options: [-i, /home/ubuntu/.ssh/lab]}
---
name: boxes
provider: {type: docker, image: "debian:12", volumes: ["/data:/data:ro"]}
node: {cpus: 2, memory: 4GiB}
max: 4
---
name: spot
provider: {type: command, program: /opt/my-cloud}
node: {cpus: 4, memory: 16GiB}
max: 500
---
name: demo
labels: {tools: greet}
files:
  /tmp/muster-demo/tools: ./tools
prepare:
  - name: greeting
    run: echo "hello from pool $MUSTER_POOL" > /tmp/muster-demo/greeting
    timeout: 1m
checks:
  - name: greeting
    run: test -s /tmp/muster-demo/greeting
    every: 10s
---
name: example
provider: {type: command, program: ./cloud, poll: 1s}
node: {cpus: 2, memory: 1GiB}
max: 3
idle_timeout: 5s
---
name: requests
provider:
  type: ec2
  region: r
  image: i
  machine_types: big
  request:
    Placement: {GroupName: close}
    BlockDeviceMappings: [&disk {Ebs: {VolumeSize: 500, Encrypted: true, Iops: 1.10}}, *disk]
shapes: [{name: a, gpus: 1, labels: {a: b}, zones: [c]}]
agent: ./muster
join_timeout: 10m
price: 0.29
min: 1
max: 9
---
name: racks
provider: {type: ssh, hosts: ['n[08-10]', 'ada@r[1-2,7]x[1].lab'], timeout: 1m}
node: {cpus: 2}
