# What a developer's own `docker buildx bake` reads. ci.hcl goes on top of it.

variable "REGISTRY" { default = "localhost:5000" }
variable "BASE_IMAGE" { default = "${REGISTRY}/miniserve/base:latest" }
variable "ROCM_ARCHS" { default = "gfx942" }

target "_base" {
  context = "docker/base"
  args    = { TOOLBOX = "${REGISTRY}/toolbox:1" }
}

target "_app" {
  dockerfile = "docker/Dockerfile"
  args = {
    BASE_IMAGE = BASE_IMAGE
    RUST_IMAGE = "${REGISTRY}/rust:1"
    ROCM_ARCHS = ROCM_ARCHS
  }
}

target "base" {
  inherits = ["_base"]
  tags     = ["${REGISTRY}/miniserve/base:latest"]
}

target "wheel" {
  inherits = ["_app"]
  target   = "wheel"
  output   = ["type=local,dest=dist"]
}
