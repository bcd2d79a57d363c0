## The settings of buildagent-ml. Each line that starts with one # shows a default.
## `buildagent-ml join` adds `server` and `name` here, and keeps your other keys and comments.
## After a change: systemctl restart buildml-agent. Builds go on meanwhile.
## agents.md and hosts.md, in /usr/share/doc/buildml-client/manual, have every key.

## Workspaces, caches and the agent's identity. It is also the agent's home, where Podman keeps its
## images, so mount a large disk here.
state_dir: /var/lib/buildml-agent

## By default Podman if it is installed, and otherwise Docker. Docker needs the user buildml-agent to
## be in the group docker, which is as good as root.
## engine: docker

## Jobs with no image run as the user buildml-agent, with no isolation from each other.
#allow_host_jobs: false

## The TCP ports of this host that containers of branches and forks may reach, such as a proxy's.
#open_host_ports: []

## The paths of this host that containers may mount, as in [/srv/models, "/srv/scratch:rw"].
#volumes: []

## What the host offers. By default, all that it has.
## cpus: 48
## memory: 200GiB

## For `runs_on.labels`, as in {network: infiniband}.
#labels: {}

## For pulled images, caches, mirrors, artifacts and compiled objects together. By default, half of
## each disk that they are on.
## disk_budget: 500GiB
#artifact_cache_size: 20GiB
## Recent entries of the compiler cache.
#compile_cache_size: 10GiB
#cache_retention: 30d
## With less free than this, the host takes no jobs. On the engine's disk, no container jobs.
#min_free_disk: 1GiB

## From SIGTERM to SIGKILL, when a job is cancelled or out of time.
#stop_grace: 10s
#finally_timeout: 5m

## On a spot instance: aws, gcp or azure. The agent then hands its jobs back at the cloud's notice.
#cloud_notices: none

## Or json.
#log_format: text
