## The settings of buildd-ml. Each line that starts with one # shows a default.
## After a change: systemctl reload buildml-server. Builds go on meanwhile.
## The addresses to listen on are in /etc/default/buildml-server, and the manual is in
## /usr/share/doc/buildml-client/manual. Keep passwords in files that only the group buildml may read.

## Where others reach the HTTP port, for the links in commit statuses and jobs' BUILDML_CACHE_URL.
## public_url: https://build.example.org:7421

## Off loopback the server speaks TLS, with a certificate that it makes unless you name one.
## See security.md.
## tls:
##   certificate_file: /etc/buildml/fullchain.pem
##   key_file: /etc/buildml/key.pem

#limits:
#  pipeline_size: 1MiB      # of a pipeline file, with its aliases expanded
#  jobs_per_run: 10000
#  planning_time: 10s       # CPU time for planning one submission
#  artifact_size: 64GiB     # of one output
#  log_size: 1GiB           # a longer log keeps its start and its end
#  webhook_size: 25MiB
#  hold_time: 4h            # the longest pause for a shell

## See scheduling.md.
#scheduling:
#  agent_lease: 2m          # how long an agent may be away before its builds count as lost
#  queue_deadline: 24h      # how long a job waits while no host fits it
#  max_warm_wait: 10m       # how long a job waits for a busy host that has its caches
#  preemption: true         # urgent jobs may stop those that are safe to repeat
#  faults_to_suspend: 3     # host faults in a row, with proof, that suspend an agent

## Set max_size well under the size of the disk that holds /var/lib/buildml.
#retention:
#  max_age: 30d             # since a build was made or last used; 0: no limit
#  max_size: 0              # of all artifacts and logs; 0: no limit
#  history: 90d             # of runs; after an upgrade, no limit until it is set
#  audit: 365d              # of the audit log; the same

## See storage.md. It does not count towards retention.max_size.
#compile_cache:
#  max_size: 50GiB          # least recently used out first

## For git remotes and image registries that are failing.
#remotes:
#  tries: 4
#  retry_delay: 1s

## See triggers.md.
#triggers:
#  keep_deliveries: 30d

## Credentials for image registries. See images.md.
## registries:
##   - prefix: registry.example.org/ml
##     username: ci
##     password_file: /etc/buildml/registry.password

## `publishing` names outside package repositories and buckets; see publishing.md.
## `notifications` lists who is told of failures and releases; see notifications.md.
## `storage` keeps artifacts in an S3 bucket; see storage.md.
