# Every night, a GPU check and a health check of whichever nodes of an existing cluster are idle.
# A node that fails is labelled. With dryRun: false it is also tainted.
config:
  fabricbench:existingCluster:
    context: your-cluster
  fabricbench:pools:
    ultra: # The node pool's name.
      machineType: a3-ultragpu-8g
      nodes: 4
  fabricbench:runs:
    - name: gpus
      kind: gpu
      pool: ultra
      schedule: "0 3 * * *"
      idleOnly: true
      optIn: false
    - name: health
      kind: health
      pool: ultra
      schedule: "15 3 * * *"
      idleOnly: true
      optIn: false
