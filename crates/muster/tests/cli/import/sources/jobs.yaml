job_specifications:
- id: flow
  max_task_retries: 2
  shared_data_volumes: [data]
  environment_variables: {PLACE: café, DB_PASSWORD: hush-11}
  tasks:
  - id: sweep
    docker_image: example.com/tool:1
    max_wall_time: 1.02:30:00
    task_factory:
      parametric_sweep:
        product: [{start: 0, stop: 4, step: 2}, {start: 5, stop: 2, step: -1}]
    command: tool {0} {1} ${{PLACE}}
    resource_files:
    - {file_path: model.bin, blob_source: "https://store.blob.core.windows.net/models/m.bin?sig=hush-12"}
    output_data:
      azure_storage: [{remote_path: results/sweep, include: ["*.csv"]}]
  - id: pairs
    docker_image: example.com/tool:1
    task_factory:
      parametric_sweep:
        combinations: {iterable: ABC, length: 2}
    command: tool {} {}
  - id: train
    docker_image: example.com/tool:1
    depends_on: [sweep]
    multi_instance: {num_instances: pool_current_dedicated}
    command: train
