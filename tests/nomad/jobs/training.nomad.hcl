job "training" {
  namespace = "research"
  type      = "batch"
  node_pool = "gpus"

  parameterized {}

  constraint { distinct_hosts = true }

  group "train" {
    count = 4

    constraint {
      attribute = "${attr.kernel.version}"
      semver    = ">= 5.4"
    }

    volume "corpus" {
      type      = "host"
      source    = "corpus"
      read_only = true
    }

    dynamic "task" {
      for_each = range(2)
      labels   = [format("rank-%02d", task.value)]
      content {
        driver = "docker"
        constraint {
          attribute = "${node.class}"
          regexp    = "^gpu-\\d+$"
        }
        resources {
          memory     = 4 * 1024
          memory_max = task.key == 0 ? 6144 : 0
          device "nvidia/gpu" {
            count = 2
            constraint {
              attribute = "${device.attr.memory}"
              operator  = ">="
              value     = "16 GiB"
            }
          }
        }
      }
    }
  }
}
