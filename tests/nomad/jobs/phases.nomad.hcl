job "phases" {
  group "lifecycle" {
    ephemeral_disk { size = 1200 }

    dynamic "task" {
      for_each = {
        init    = { hook = "prestart", sidecar = false, cpu = 1000, memory = 64 }
        logs    = { hook = "prestart", sidecar = true, cpu = 100, memory = 32 }
        warm    = { hook = "poststart", sidecar = false, cpu = 50, memory = 100 }
        cleanup = { hook = "poststop", sidecar = false, cpu = 200, memory = 16 }
      }
      labels = [task.key]
      content {
        driver = "exec"
        lifecycle {
          hook    = task.value.hook
          sidecar = task.value.sidecar
        }
        resources {
          cpu    = task.value.cpu
          memory = task.value.memory
        }
      }
    }

    task "main" {
      driver = "exec"
      resources {
        cpu     = 500
        secrets = 8
      }
    }
  }

  group "mesh" {
    scaling {
      min = 2
      max = 5
    }
    network { mode = "bridge" }
    service {
      name = "plain"
      port = "81"
      connect {
        sidecar_service {}
      }
    }
    service {
      name = "sized"
      port = "82"
      connect {
        sidecar_service {}
        sidecar_task {
          resources { cpu = 33 }
        }
      }
    }
    service {
      name = "unsized"
      port = "83"
      connect {
        sidecar_service {}
        sidecar_task { user = "envoy" }
      }
    }
    task "app" { driver = "docker" }
  }

  group "pinned" {
    task "main" {
      driver = "exec"
      resources { cores = 2 }
    }
    task "after" {
      driver = "exec"
      lifecycle { hook = "poststop" }
      resources { cores = 1 }
    }
    task "helper" { driver = "exec" }
  }

  task "loose" {
    driver = "raw_exec"
    resources {
      network {
        port "admin" { static = "8081" }
        port "http" {}
      }
    }
  }
}
