cluster_name: blue
max_workers: 2
provider: {type: azure, location: westeurope, resource_group: lab}
worker_nodes:
  azure_arm_parameters:
    {vmSize: Standard_D4s_v5, imagePublisher: Pub, imageOffer: off, imageSku: sku, priority: Spot, billingProfile: {maxPrice: -1}}
