# The cheapest run with two GPUs.
config:
  gcp:zone: us-central1-b
  fabricbench:ttl: 2h
  fabricbench:pools:
    g4:
      machineType: g4-standard-96
      nodes: 1
      capacity: spot
  fabricbench:runs:
    - name: sweep
      kind: nccl
      pool: g4
      collectives: [all_reduce]
