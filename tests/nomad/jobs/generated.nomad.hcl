variable "tiers" {
  type = map(object({ count = number, memory = number, ports = list(string) }))
  default = {
    api    = { count = 3, memory = "256", ports = ["http", "metrics"] }
    worker = { count = 2, memory = 1024, ports = [] }
  }
}

variable "zones" {
  type    = set(string)
  default = ["b", "a", "b"]
}

variables {
  stage = "prod"
}

locals {
  datacenters = formatlist("%s-%s", local.region, var.zones)
  region      = var.stage == "prod" ? "eu" : "lab"
  kernel      = <<-EOT
    linux
  EOT
}

job "shop" {
  datacenters = local.datacenters
  priority    = "70"

  constraint {
    attribute = attr.kernel.name
    value     = trimspace(local.kernel)
  }

  constraint {
    distinct_property = "${meta.rack}"
    value             = length(var.zones)
  }

  spread {
    attribute = "${node.datacenter}"
    dynamic "target" {
      for_each = var.zones
      labels   = ["${local.region}-${target.key}"]
      content {
        percent = 100 / length(var.zones)
      }
    }
  }

  update {
    max_parallel = 2
  }

  dynamic "group" {
    for_each = var.tiers
    iterator = tier
    labels   = [tier.key]

    content {
      count = tier.value.count

      reschedule {
        attempts  = 3
        interval  = "1h30m"
        unlimited = false
      }

      network {
        dynamic "port" {
          for_each = tier.value.ports
          labels   = [port.value]
          content {
            static = port.key == 1 ? 9100 : 0
          }
        }
      }

      task "main" {
        driver = "docker"
        config {
          image = "shop/${tier.key}:${var.stage}"
          args  = ["--port", "${NOMAD_PORT_http}"]
        }
        affinity {
          attribute        = "${meta.disk}"
          set_contains_any = "ssd,nvme"
          weight           = -20
        }
        resources {
          cpu    = max(100, ceil(tier.value.memory / 3))
          memory = tier.value.memory
        }
      }
    }
  }
}
