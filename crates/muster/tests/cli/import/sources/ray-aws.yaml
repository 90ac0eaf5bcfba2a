cluster_name: Vision Lab
max_workers: 6
idle_timeout_minutes: 2.5
upscaling_speed: 1.0
novel: {a: 1, b: [2, 3]}
provider:
  type: aws
  region: eu-west-1
  availability_zone: eu-west-1a, eu-west-1b
  aws_credentials: {aws_secret_access_key: hush-1}
auth: {ssh_user: ec2-user}
head_node_type: head
available_node_types:
  head:
    node_config: {InstanceType: m5.large}
  cheap:
    max_workers: 4
    resources: {CPU: 8, GPU: 1, disk: 2}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: ami-0abc
      InstanceMarketOptions: {MarketType: spot, SpotOptions: {MaxPrice: 0.5}}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 80, Encrypted: True}}
      Novel: true
  steady:
    min_workers: 1
    max_workers: 2
    node_config: {InstanceType: m5.xlarge, ImageId: ami-0abc}
file_mounts:
  ~/notes: ./ray-gcp.yaml
  ~/.aws/credentials: ~/.aws/credentials
setup_commands:
  - "echo 'it''s: #1' >> ~/.bashrc"
  - export HF_TOKEN=hush-2 && pip install café
worker_start_ray_commands: [ray start --redis-password hush-3]
