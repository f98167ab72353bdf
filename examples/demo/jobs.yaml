jobs:
  # One copy on every node.
  - id: metrics
    type: system
    user: platform
    resources: {cpu: 250, memory: 256MiB}

  # No two replicas in one rack, and only on fast disks.
  - id: postgres
    user: platform
    priority: 80
    count: 3
    resources: {cpu: 16 cores, memory: 192GiB}
    ports: [{label: sql, static: 5432}]
    constraints:
      - ${meta.disk} = nvme
      - ${meta.rack} distinct_property 1

  # All eight workers start together, in one rack, or none does.
  - id: train
    type: batch
    user: research
    priority: 70
    gang: true
    count: 8
    resources: {cpu: 12 cores, memory: 96GiB, gpu: 1}
    constraints:
      - ${device.model} = A100
      - ${meta.rack} same_property

  # Four copies share each GPU.
  - id: infer
    user: research
    priority: 60
    count: 6
    resources: {cpu: 2 cores, memory: 8GiB, gpu: 0.25}
    constraints:
      - ${device.model} = T4

  # Balanced over the datacenters, and at most three in a rack.
  - id: web
    user: shop
    count: 12
    resources: {cpu: 4 cores, memory: 8GiB}
    ports: [{label: http}]
    spreads: [{attribute: "${node.datacenter}"}]
    constraints:
      - ${meta.rack} distinct_property 3
