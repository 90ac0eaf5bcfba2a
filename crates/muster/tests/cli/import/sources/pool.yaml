pool_specification:
  id: yard
  vm_size: STANDARD_F4
  vm_count: {dedicated: 2, low_priority: 3}
  max_tasks_per_node: 2
  vm_configuration:
    platform_image: {publisher: Pub, offer: off, sku: sku}
  autoscale:
    scenario: {name: active_tasks, maximum_vm_count: {dedicated: 2, low_priority: 10}}
  rdp: {password: hush-8}
  additional_node_prep:
    commands: {post: [echo $WHO]}
    environment_variables: {WHO: me, INSIGHTS_KEY: hush-9}
