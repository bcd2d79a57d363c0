# No target names a cache: `bake.cache` in the pipeline gives each its ladder.

variable "TAG" { default = "" }

group "base-and-dependencies" { targets = ["dependency", "base"] }
group "ci" { targets = ["compiled", "image", "smoke", "wheel"] }

target "dependency" {
  name     = "dependency-${stage}"
  matrix   = { stage = ["transport", "allocator"] }
  inherits = ["_base"]
  target   = stage
  output   = ["type=cacheonly"]
}

# Later jobs get it by digest, so it needs no tag.
target "base" {
  tags   = []
  output = ["type=registry,name=${REGISTRY}/miniserve/base,push-by-digest=true"]
}

target "compiled" {
  name     = stage
  matrix   = { stage = ["native", "rust"] }
  inherits = ["_app"]
  target   = stage
  output   = ["type=cacheonly"]
}

target "image" {
  inherits = ["_app"]
  target   = "image"
  tags     = ["${REGISTRY}/miniserve/test:${TAG}"]
  output   = ["type=registry"]
}

target "smoke" {
  inherits = ["_app"]
  target   = "smoke"
  output   = ["type=local,dest=smoke"]
}
